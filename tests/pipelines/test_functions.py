"""The jobs as Python functions, and their agreement with the command line and the docs."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import tokenbeam
from tests.environments import REPOSITORY
from tests.servers.hub import TOKEN
from tests.support import (
    TEXTS,
    build,
    documents,
    make_texts,
    reference,
    small_tokenizer,
    token_files,
    write,
    write_jsonl,
)
from tokenbeam import TokenbeamError, UsageError
from tokenbeam.core.manifest import read_manifest
from tokenbeam.core.options import Encoding, Layout, Reading, Selection
from tokenbeam.errors import EngineMismatch
from tokenbeam.pipelines.cli.arguments import parser_of
from tokenbeam.pipelines.keywords import JOBS, keywords_of
from tokenbeam.pipelines.wording import with_flags
from tokenbeam.pipelines.writing import Run


@pytest.fixture
def here():
    return {"tokenizer": small_tokenizer(), "workers": 1}


def test_tokenize_count_and_verify(cli, corpus, tmp_path, out, here, caplog):
    held_out = write_jsonl(tmp_path / "held-out.jsonl", ["held out"])
    write(corpus / "photo.png", "not text")
    options = {"val_inputs": held_out, "shuffle": False, "num_shards": np.int64(2)} | here
    preview = tokenbeam.tokenize([corpus], out, dry_run=True, **options)
    assert preview.splits == ["train", "val"] and not out.exists()
    manifest = tokenbeam.tokenize(corpus, out, **options)
    assert manifest == read_manifest(str(out)) and documents(out) == reference(TEXTS)
    flags = ["--val-input", held_out, "--no-shuffle", "--num-shards", 2]
    assert "Nothing to do" in cli("tokenize", corpus, "--output", out, *flags).out
    caplog.clear()
    counts = tokenbeam.count(corpus, val_inputs=[held_out], **here)
    assert "photo.png" in caplog.text
    assert counts.splits["train"].tokens == sum(map(len, reference(TEXTS)))
    assert counts.total.tokens == tokenbeam.verify(out, workers=1).tokens
    shard = out / "shard_train_000000.npy"
    shard.write_bytes(shard.read_bytes()[:-2] + b"\7\0")
    with pytest.raises(TokenbeamError, match="not whole"):
        tokenbeam.verify(out, workers=1)


def test_mix_convert_and_publish(cli, hub, corpus, tmp_path, out, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    a, b, mixed = tmp_path / "a", tmp_path / "b", tmp_path / "mixed"
    build(corpus, a)
    build(write_jsonl(tmp_path / "b.jsonl", make_texts(100, 1)), b)
    tokenbeam.mix({a: 0.7, str(b): 0.3}, mixed, max_epochs=1.1, workers=1)
    words = ["mix", f"{a}=0.7", f"{b}=0.3", "--output", mixed, "--max-epochs", "1.1"]
    assert "Nothing to do" in cli(*words).out
    assert tokenbeam.convert(mixed, out, format="megatron", workers=1).format == "megatron"
    assert sorted(documents(out)) == sorted(documents(mixed))
    assert tokenbeam.publish(out, "me/tokens").endswith("/me/tokens")


def test_a_mismatch_starts_over_with_the_reference(corpus, out, here, monkeypatch):
    real = Run.write

    def write(self, *args):
        monkeypatch.setattr(Run, "write", real)
        raise EngineMismatch("They differ.")

    monkeypatch.setattr(Run, "write", write)
    assert tokenbeam.tokenize(corpus, out, **here).tokenizer.engine == "tokenizers"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard_token": 5}, "Did you mean `shard_tokens`"),
        ({"no_shuffle": True}, "Did you mean `shuffle`"),
        ({"runner": "DataflowRunner"}, "go in `beam_args`"),
        ({"max_tokens": "100M"}, "`max_tokens` must be an int"),
        ({"seed": True}, "`seed` must be an int"),
        ({"shuffle": "no"}, "True or False"),
        ({"shuffle": None}, "True or False"),
        ({"workers": 0}, "`workers` must be above zero"),
        ({"format": "numpy"}, "`format` must be one of npy"),
        ({"beam_args": "--runner X"}, "a str for each word"),
        ({"val_inputs": [5]}, "must be a path"),
        ({"packing": "best-fit"}, '`packing="best-fit"` needs `seq_len`.'),
        ({"wait": False}, "`wait=False` applies"),
    ],
)
def test_wrong_keywords(corpus, out, options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        tokenbeam.tokenize(corpus, out, **options)
    assert not out.exists()


@pytest.mark.parametrize("datasets", [{}, {"a": 0}, {"a": "1"}, {"a": float("nan")}])
def test_wrong_weights(datasets, out):
    with pytest.raises(UsageError, match="weight"):
        tokenbeam.mix(datasets, out)


def test_a_workers_error_names_keywords(corpus, out, here):
    write(corpus / "z --seed 1.jsonl", '{"text": "a"}\n{oops}\n')
    with pytest.raises(TokenbeamError) as caught:
        tokenbeam.tokenize(corpus, out, **here | {"workers": 2})
    assert "z --seed 1.jsonl, line 2" in str(caught.value)
    assert str(caught.value).endswith('pass `on_bad_record="skip"`.')


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Pass --overwrite to replace it.", "Pass `overwrite=True` to replace it."),
        ("so --no-shuffle cannot apply", "so `shuffle=False` cannot apply"),
        ("--val-fraction or --val-input.", "`val_fraction` or `val_inputs`."),
        ("--split train, or --split-rule none", '`split="train"`, or `split_rule="none"`'),
        ("one row of --seq-len 16,000.", "one row of `seq_len=16_000`."),
        ("with --max-epochs 2.5, or", "with `max_epochs=2.5`, or"),
        ("give --separator '<|end|>'. If", 'give `separator="<|end|>"`. If'),
        ("--separator is empty.", "`separator` is empty."),
        ("the text 'use --seed 3 here' of /a/--seed and --name.jsonl", None),
        ("/runs/old --overwrite copy/a.jsonl needs --temp_location", None),
    ],
)
def test_wording(flags, keywords):
    error = pickle.loads(pickle.dumps(UsageError(flags)))
    assert (error.message, str(error)) == (flags, keywords or flags)
    assert with_flags(str(error)) == with_flags(flags) == flags


@pytest.mark.parametrize("job", JOBS)
def test_flags_keywords_and_docs_agree(job):
    flags = {flag for action in parser_of(job)._actions for flag in action.option_strings}
    keywords = keywords_of(job).values()
    assert flags - {"-h", "--help", "--json", "--output"} == {
        k.flag_name for k in keywords if k.flag
    }
    commands, python = ((REPOSITORY / "docs" / n).read_text() for n in ("commands.md", "python.md"))
    assert f"tokenbeam.{job}(" in python
    for keyword in keywords:
        if keyword.flag:
            assert f"`{keyword.flag_name}`" in commands
        if not keyword.flag or keyword.flag.name:
            assert f"`{keyword.name}" in python


def test_every_field_of_the_options_has_a_keyword():
    fields = {
        name for kind in (Selection, Reading, Encoding, Layout) for name in kind.__struct_fields__
    }
    assert fields - keywords_of("tokenize").keys() == {"keep_fields"}


def test_a_script_needs_no_guard_and_the_import_loads_no_job(corpus, tmp_path, out):
    script = f"""
import sys, tokenbeam
assert not [name for name in sys.modules if "apache_beam" in name or ".pipelines" in name]
options = dict(tokenizer={small_tokenizer()!r}, workers=2)
print(tokenbeam.tokenize({str(corpus)!r}, {str(out)!r}, **options).format)
"""
    done = subprocess.run(
        [sys.executable, write(tmp_path / "script.py", script)], capture_output=True, text=True
    )
    assert done.stdout == "npy\n", done.stderr
    build(corpus, tmp_path / "here")
    assert token_files(out) == token_files(tmp_path / "here")
