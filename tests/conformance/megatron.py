"""Has megatron-core build its datasets from the flags that a job prints, and checks the tokens."""

import json
import os
import shlex
import socket
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from tests import assets
from tests.environments import environment_from_pypi
from tests.support import command, make_texts, reference, write_jsonl

# Its release for Python 3.11 needs torch.jit.script.
REQUIREMENTS = ["megatron-core", "torch<2.15", "transformers"]
TEXTS = make_texts(400)


def printed_flags(*words):
    done = subprocess.run(command(*words), check=True, capture_output=True, text=True)
    return shlex.split(done.stdout.partition("To train with Megatron:\n")[2].replace("\\\n", ""))


def build(python, flags):
    script = Path(__file__).with_name("megatron_datasets.py")
    # -P keeps this file from being imported as `megatron`.
    words = [python, "-P", "-W", "ignore", script, *flags]
    # The first interface is the loopback.
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    printed = subprocess.run(words, stdout=subprocess.PIPE, env=offline, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def check_streams(streams, expected, eos):
    """Each shard's samples, end to end, are the split's documents. Only the last may be cut."""
    found = Counter()
    for stream in streams:
        ends = [at + 1 for at, id in enumerate(stream) if id == eos]
        found.update(tuple(stream[a:b]) for a, b in zip([0, *ends], ends))
        tail = stream[ends[-1] :]
        assert any(ids[: len(tail)] == tail for ids in expected)
    assert found.keys() == set(map(tuple, expected))


def check(python, name, eos, has_val, scratch):
    tokenizer = str(assets.ROOT / name)
    texts = {"train": TEXTS[:300]}
    words = ["tokenize", write_jsonl(scratch / "in.jsonl", texts["train"]), "--num-shards", 3]
    if has_val:
        texts["valid"] = TEXTS[300:]
        words += ["--val-input", write_jsonl(scratch / "held.jsonl", texts["valid"])]
    options = ["--format", "megatron", "--markers", "eos", "--tokenizer", tokenizer]
    built = build(python, printed_flags(*words, *options, "--output", scratch / "it's here"))
    assert built["eod"] == eos
    assert built["splits"].keys() == texts.keys()
    for split, streams in built["splits"].items():
        check_streams(streams, reference(texts[split], tokenizer, after=[eos]), eos)
    return " and ".join(texts)


def main():
    python = environment_from_pypi(assets.ROOT.parent / "conformance/megatron-core", REQUIREMENTS)
    for name, eos, has_val in (("gpt2", 50256, True), ("xlm-roberta", 2, False)):
        with tempfile.TemporaryDirectory() as scratch:
            splits = check(python, name, eos, has_val, Path(scratch))
        print(f"megatron-core builds {splits} of {name} from the printed flags", flush=True)


if __name__ == "__main__":
    main()
