"""The commands that are timed: ours, users' programs and the peers."""

import functools
import hashlib
import subprocess
import sys
from pathlib import Path

from benchmarks.inputs import ROOT
from benchmarks.measure import ENVIRONMENT, OUT, TOKENBEAM, Case
from tests import assets
from tests.environments import environment_from_pypi

PEER_PACKAGES = [
    "gigatoken",
    "awkward",
    "tiktoken",
    "sentencepiece",
    "datatrove[processing]",
    "tokenizers<1",
    "orjson",
]
GPT2 = assets.ROOT / "gpt2"


@functools.cache
def _peers_python() -> Path:
    return environment_from_pypi(ROOT / "peers", PEER_PACKAGES)


def peer_case(peer: str, tokenizer: object, text: Path, is_slow: bool = False) -> Case:
    script = Path(__file__).with_name("peers.py")
    return Case(peer, [_peers_python(), script, peer, tokenizer, text, OUT], text, is_slow)


def ranks_file(encoding: str) -> Path:
    """gigatoken knows an encoding's pattern by its file's name."""
    url = f"https://openaipublic.blob.core.windows.net/encodings/{encoding}.tiktoken"
    path = ROOT / f"{encoding}.tiktoken"
    path.write_bytes((assets.TIKTOKEN_CACHE / hashlib.sha1(url.encode()).hexdigest()).read_bytes())
    return path


def tokenize_case(
    name: str, text: Path, *options: object, source: Path | None = None, tokenizer: object = GPT2
) -> Case:
    words = ["tokenize", source or text, "--tokenizer", tokenizer, "--markers", "eos", *options]
    return Case(name, [TOKENBEAM, *words, "--output", OUT, "--json"], text, agrees=not options)


def program_case(name: str, text: Path, *words: object, is_slow: bool = False) -> Case:
    return Case(name, [sys.executable, "-m", "benchmarks.programs", *words], text, is_slow)


def make_dataset(source: Path, folder: Path, *options: str) -> Path:
    command = [
        TOKENBEAM,
        "tokenize",
        source,
        "--tokenizer",
        GPT2,
        "--output",
        folder,
        "--overwrite",
        *options,
    ]
    subprocess.run(command, check=True, capture_output=True, env=ENVIRONMENT)
    return folder
