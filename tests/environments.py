"""Clean Python environments: linked to what is installed here, or else installed from PyPI."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

REPOSITORY = Path(__file__).resolve().parent.parent
DEPENDENCIES = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]


def _closure(requirements):
    found, seen, waiting = {}, set(), [(Requirement(text), "") for text in requirements]
    while waiting:
        wanted, extra = waiting.pop()
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        installed = importlib.metadata.distribution(wanted.name)
        assert wanted.specifier.contains(installed.version, prereleases=True), wanted
        found[installed.name] = installed
        for extra in {"", *wanted.extras}:
            if (installed.name, extra) not in seen:
                seen.add((installed.name, extra))
                waiting += [(Requirement(text), extra) for text in installed.requires or ()]
    return found.values()


def make_environment(folder, requirements):
    """Returns an interpreter that has these packages, what they require, and nothing else."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    links = {}
    for installed in _closure(requirements):
        for file in (file for file in installed.files if file.parts[0] != ".."):
            links[packages / file] = file.locate()
            if file.suffix == ".py":
                compiled = importlib.util.cache_from_source
                links[Path(compiled(packages / file))] = Path(compiled(file.locate()))
    for parent in {link.parent for link in links}:
        parent.mkdir(parents=True, exist_ok=True)
    for link, target in links.items():
        if target.exists():
            link.symlink_to(target)
    return str(folder / "bin" / "python")


def environment_from_pypi(folder, requirements):
    """Returns its interpreter. This uses the network, so it is not for `make test`."""
    uv = Path(sys.executable).with_name("uv")
    create = [uv, "venv", "-q", "--allow-existing", "--python", sys.executable, folder]
    subprocess.run(create, check=True)
    add = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", folder]
    subprocess.run([*add, *requirements], check=True)
    return folder / "bin" / "python"


def install(python, package):
    pip = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check", "--python", python]
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run([*pip, "install", *options, package], check=True)


def copy_of_source(folder):
    """What a clone would hold, so that building leaves nothing in the checkout."""
    ignored = shutil.ignore_patterns(".*", "build", "dist", "out", "*.egg-info", "__pycache__")
    return Path(shutil.copytree(REPOSITORY, folder, symlinks=True, ignore=ignored))


def build_package(folder, kind):
    """Builds a `wheel` or an `sdist`."""
    source = copy_of_source(folder / "source")
    command = [sys.executable, "-m", "build", "--no-isolation", f"--{kind}", source]
    subprocess.run(command, check=True, capture_output=True)
    return next((source / "dist").iterdir())
