"""Follows docs/extending.md in a copy of the package, and runs what it adds."""

import gzip
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support import manifest_of, reference, small_tokenizer, spawn, write

ROOT = Path(__file__).parents[2]
NEW_MODULE = re.compile(r"Save it as `(\S+)`:\n\n```python\n(.*?)```", re.DOTALL)
CHANGE = re.compile(r"Import it in `(\S+)`[^`]*```diff\n(.*?)```", re.DOTALL)


def apply(diff, path):
    text = path.read_text()
    for hunk in diff.split("...\n"):
        lines = hunk.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if not line.startswith("+"))
        assert text.count(old) == 1
        text = text.replace(old, "".join(line[1:] for line in lines))
    path.write_text(text)


def test_a_step_a_file_type_and_a_format_are_each_a_module_and_a_list(tmp_path):
    copy, page = tmp_path / "copy", (ROOT / "docs/extending.md").read_text()
    shutil.copytree(ROOT / "tokenbeam", copy / "tokenbeam")
    (copy / "transforms").symlink_to(copy / "tokenbeam/transforms")
    for path, code in NEW_MODULE.findall(page):
        (copy / path).write_text(code)
    for path, diff in CHANGE.findall(page):
        apply(diff, copy / path)
    search = os.pathsep.join([str(copy), os.environ.get("PYTHONPATH", "")])
    in_copy = {"cwd": copy, "env": os.environ | {"PYTHONPATH": search}}

    write(tmp_path / "in/a.toml", 'text = "The first one."')
    write(tmp_path / "in/b.toml.gz", gzip.compress(b'text = "And another."'))
    write(tmp_path / "in/c.toml", "text =")
    out = tmp_path / "out"
    options = ["--format", "counted", "--no-shuffle", "--on-bad-record", "skip"]
    result = spawn("tokenize", tmp_path / "in", "--output", out, *options, **in_copy)
    assert result.status == 0, result.err

    expected = np.concatenate(reference(["The first one.", "And another."])).astype("<u2")
    header = struct.pack("<4sQ", b"TOKS", len(expected))
    assert (out / "shard_train_000000.tok").read_bytes() == header + expected.tobytes()
    assert manifest_of(out)["skipped"] == {"invalid_toml": 1}

    write(tmp_path / "more.jsonl", '{"text": "words"}\n{"text": "12345"}\n')
    script = f"""
import apache_beam as beam
from tokenbeam.transforms import *
with beam.Pipeline("FnApiRunner") as p:
    texts = p | ReadDocuments("{tmp_path}/more.jsonl") | DropNumbers()
    texts | Tokenize("{small_tokenizer()}") | WriteTokenShards("{tmp_path}/stepped")
"""
    subprocess.run([sys.executable, "-c", script], check=True, **in_copy)
    assert manifest_of(tmp_path / "stepped")["skipped"] == {"numbers": 1}
    result = spawn("verify", out, **in_copy)
    assert result.status == 0, result.err
