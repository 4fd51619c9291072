"""Installs each trainer's reader from PyPI, and has it read our output in 16 and in 32 bits.

Then it runs the trainers themselves. Arguments choose among `PACKAGES` and `TRAINERS`. Most of them
bring PyTorch, a download of several gigabytes. `minio` runs the store tests on a real server.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tokenbeam
from tests import assets
from tests.environments import environment_from_pypi
from tests.support import command, documents, make_texts, reference, write_jsonl

ROW = 64
# What to install, and then each check's reader, format and row length.
PACKAGES = {
    # Its release for Python 3.11 needs torch.jit.script.
    "megatron-core": (["torch<2.15"], [("megatron", "megatron", 0), ("megatron", "megatron", ROW)]),
    "datatrove": (
        ["torch", "regex", "tokenizers"],
        [("datatrove_documents", "datatrove", 0), ("datatrove_rows", "datatrove", ROW)],
    ),
    "ai2-olmo-core": ([], [("olmo", "olmo", 0)]),
    "mosaicml-streaming": ([], [("mds", "mds", ROW)]),
    "litdata": ([], [("litdata", "litdata", ROW)]),
    "datasets": ([], [("parquet", "parquet", 0), ("parquet", "parquet", ROW)]),
}
# Modules of this folder, each with a `main`.
TRAINERS = ("huggingface", "megatron", "olmo", "loop")
TEXTS = make_texts(1000)


def environment(package):
    """Returns its interpreter, and the package's version."""
    folder = assets.ROOT.parent / "conformance" / package
    python = environment_from_pypi(folder, [package, *PACKAGES[package][0]])
    script = f"import importlib.metadata as m; print(m.version({package!r}))"
    return python, subprocess.check_output([python, "-c", script], text=True).strip()


def check(python, reader, format, row, tokenizer, scratch):
    source, out = write_jsonl(scratch / "in.jsonl", TEXTS), scratch / "out"
    options = [
        "--format",
        format,
        "--num-shards",
        3,
        "--markers",
        "eos",
        *["--seq-len", row] * bool(row),
    ]
    words = command("tokenize", source, "--tokenizer", tokenizer, "--output", out, *options)
    subprocess.run(words, check=True, capture_output=True)
    dataset = tokenbeam.open(out)
    assert sorted(documents(out)) == sorted(
        reference(TEXTS, tokenizer, after=[dataset.manifest.tokenizer.eos_id])
    )
    script = Path(__file__).with_name("readers.py")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    words = [python, "-W", "ignore", script, reader, out, dataset.dtype.name, str(row)]
    printed = subprocess.run(words, stdout=subprocess.PIPE, env=offline, check=True).stdout
    expected = [ids.tolist() for ids in (dataset.windows() if row else dataset)]
    assert json.loads(printed.splitlines()[-1]) == expected
    return f"{format}, {dataset.dtype}, {len(expected):,} {'rows' if row else 'documents'}"


def check_package(package):
    python, version = environment(package)
    for case in PACKAGES[package][1]:
        for tokenizer in ("gpt2", "xlm-roberta"):
            with tempfile.TemporaryDirectory() as scratch:
                result = check(python, *case, str(assets.ROOT / tokenizer), Path(scratch))
            print(f"{package} {version} reads {result} of {tokenizer}", flush=True)


def check_chat_templates():
    """It runs on this interpreter, and needs only the files of trl."""
    folder = assets.ROOT.parent / "conformance" / "trl-files"
    uv = Path(sys.executable).with_name("uv")
    install = [uv, "pip", "install", "-q", "--python", sys.executable, "--no-deps"]
    subprocess.run([*install, "--target", folder, "trl"], check=True)
    env = os.environ | {"PYTHONPATH": str(folder)}
    subprocess.run([sys.executable, "-m", "tests.conformance.chat_templates"], env=env, check=True)


def main():
    known = ["minio", *PACKAGES, *TRAINERS, "chat_templates"]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No check is named {min(unknown)}. Choose among {', '.join(known)}.")
    for name in sys.argv[1:] or known:
        if name in PACKAGES:
            check_package(name)
        elif name == "chat_templates":
            check_chat_templates()
        else:
            importlib.import_module(f"tests.conformance.{name}").main()


if __name__ == "__main__":
    main()
