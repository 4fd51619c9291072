"""Packs the running tokenbeam as a wheel, for workers. An installed copy has no source to build."""

import base64
import hashlib
import importlib.metadata
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import tokenbeam
import tokenbeam.pipelines
import tokenbeam.transforms
from tokenbeam.version import VERSION
from tokenbeam.writer.job import LIBRARIES

_ALSO_ON_WORKERS = ("huggingface-hub", "google-cloud-storage", "jinja2", "pyyaml", "tqdm")


def pins(s3: bool) -> list[str]:
    """What workers need beside Beam, at this machine's versions."""
    names = [*LIBRARIES, *_ALSO_ON_WORKERS]
    if sys.version_info < (3, 14):
        names.append("backports.zstd")
    if s3:
        names.append("boto3")
    return [f"{name}=={importlib.metadata.version(name)}" for name in names]


def _modules() -> Iterator[tuple[str, bytes]]:
    for package in (tokenbeam, tokenbeam.pipelines, tokenbeam.transforms):
        root = Path(str(package.__file__)).parent
        for path in root.rglob("*.py"):
            name = f"{package.__name__.replace('.', '/')}/{path.relative_to(root).as_posix()}"
            yield name, path.read_bytes()


def rebuild(folder: str, requirements: list[str]) -> str:
    """Writes the wheel into a folder, and returns its path."""
    info = f"tokenbeam-{VERSION}.dist-info"
    metadata = ["Metadata-Version: 2.1", "Name: tokenbeam", f"Version: {VERSION}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    wheel = [
        "Wheel-Version: 1.0",
        "Generator: tokenbeam",
        "Root-Is-Purelib: true",
        "Tag: py3-none-any",
    ]
    files = dict(sorted(_modules()))
    for name, lines in (("METADATA", metadata), ("WHEEL", wheel)):
        files[f"{info}/{name}"] = "\n".join([*lines, ""]).encode()
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    path = f"{folder}/tokenbeam-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path
