"""The command line as a user meets it."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

from tests.environments import REPOSITORY
from tests.support import (
    TEXTS,
    command,
    documents,
    manifest_of,
    reference,
    small_tokenizer,
    snapshot,
    spawn,
    token_files,
    write_jsonl,
)
from tokenbeam.pipelines.cli.arguments import count
from tokenbeam.pipelines.progress import Progress


def test_help_does_not_import_beam():
    for words in (["--help"], ["tokenize", "--help"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "tokenbeam", *words],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "usage: tokenbeam" in done.stdout and "apache_beam" not in done.stderr


def test_a_run_makes_no_noise_and_no_connection(corpus, out, tmp_path):
    script = (
        "import grpc, sys; grpc.server = None\n"
        "import socket; socket.socket.listen = socket.socket.connect = None\n"
        "from tokenbeam.pipelines.cli.main import run; run()"
    )
    words = command(
        "tokenize",
        corpus,
        "--output",
        out,
        "--runner",
        "DirectRunner",
        "--direct_running_mode=multi_processing",
    )[3:]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "300 documents" in done.stdout
    assert sorted(os.listdir(out)) == [
        "index",
        "manifest.json",
        "shard_train_000000.npy",
        "tokenizer",
    ]


def test_workers_that_are_spawned_write_the_same_bytes(cli, corpus, tmp_path, monkeypatch):
    cli("tokenize", corpus, "--output", tmp_path / "forked")
    monkeypatch.setattr("tokenbeam.core.processes.FORKS", False)
    cli("tokenize", corpus, "--output", tmp_path / "spawned")
    assert token_files(tmp_path / "spawned") == token_files(tmp_path / "forked")


@pytest.mark.parametrize("quiet", [False, True])
def test_a_terminal_gets_a_bar(corpus, out, quiet):
    import termios

    main, side = pty.openpty()
    termios.tcsetwinsize(side, (24, 100))
    subprocess.run(
        command("tokenize", corpus, "--output", out, *["--quiet"] * quiet),
        stderr=side,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    os.write(side, b"end")
    assert (b"%|" in os.read(main, 1 << 16)) != quiet


def test_a_log_gets_an_occasional_line(capsys, monkeypatch):
    clock = iter([0, 0, 10, 40, 50])
    monkeypatch.setattr(
        "tokenbeam.pipelines.progress.time", type("T", (), {"monotonic": lambda: next(clock)})
    )
    progress = Progress({"read": ("Tokenizing", 100)}, quiet=False)
    progress.add("read", 25, 80_000_000)
    for _ in range(3):
        progress.show()
    assert capsys.readouterr().err == "Tokenizing: 25%, 80M tokens, 2M tokens/s, 02:00 left\n"


def test_count(cli, corpus, tmp_path):
    write_jsonl(corpus / "validation.jsonl", ["held out", ""])
    result = cli("count", corpus, "--json", "--output", tmp_path / "counts.json").json

    def expected(texts):
        tokens = sum(map(len, reference(texts)))
        return {
            "documents": len(texts),
            "bytes": len("".join(texts).encode()),
            "text_tokens": tokens - len(texts),
            "trained_tokens": tokens,
            "tokens": tokens,
        }

    assert expected([*TEXTS, "held out"]).items() <= result.items()
    assert result["splits"] == {"train": expected(TEXTS), "val": expected(["held out"])}
    assert result["files"]["part-1.jsonl"] == expected(TEXTS[100:200])
    assert (result["training_tokens_count"], result["skipped"]) == (
        expected(TEXTS)["tokens"],
        {"empty": 1},
    )
    assert str(result["tokens"]) in (tmp_path / "counts.json").read_text()
    assert (
        f"{result['tokens']:,} tokens"
        in cli("count", corpus, "--output", tmp_path / "counts.json").out
    )
    assert (
        "holds no counts" in cli("count", corpus, "--output", corpus / "part-0.jsonl", status=1).err
    )


def test_dry_run(cli, corpus, tmp_path, out):
    before = snapshot(tmp_path)
    assert "uint16" in cli("tokenize", corpus, "--output", out, "--dry-run").out
    result = cli(
        "tokenize", corpus, "--output", out, "--dry-run", "--json", "--val-fraction", 0.1
    ).json
    assert snapshot(tmp_path) == before and not out.exists()
    assert (len(result["files"]), result["splits"]) == (3, ["train", "val"])
    assert result["estimated_tokens"] == sum(map(len, reference(TEXTS)))


def test_json_is_the_manifest_and_work_dir_is_left_as_found(cli, corpus, tmp_path, out):
    before = snapshot(corpus)
    result = cli(
        "tokenize", "--seed", 3, corpus, "--output", out, "--json", "--work-dir", corpus
    ).json
    assert result == manifest_of(out) and snapshot(corpus) == before
    assert (
        result["tokenizer"]["engine"] == "fastokens"
        and {"fastokens", "tokenizers"} <= result["versions"].keys()
    )
    assert sorted(documents(out)) == sorted(reference(TEXTS))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--text_field", "x"], "did you mean --text-field"),
        (["--text-field", "title", "--text-field=body"], "given both title and body"),
        (["--nonsense"], "no option --nonsense"),
        (["--num_workers", "many"], "--num_workers"),
        (["--shard-tokens", "0"], "not a count above zero"),
        (["--shard-tokens", "1M", "--num-shards", "2"], "not both"),
        (["--val-fraction", "1.5"], "--val-fraction must be"),
        (["--val-fraction", "nan"], "--val-fraction must be"),
        (["--seed", "-1"], "--seed must be"),
        (["--packing", "best-fit"], "needs --seq-len"),
        (["--eos-token", "<nothing>"], "is not a token"),
        (["--config", "en"], "--config applies"),
        (["--no-wait"], "DataflowRunner"),
        (["--runner", "NoSuchRunner", "--temp_location", "/tmp"], "NoSuchRunner"),
    ],
)
def test_wrong_usage(cli, corpus, out, words, message):
    assert message in cli("tokenize", corpus, "--output", out, *words, status=2).err


def test_a_failure_has_no_traceback(corpus, out):
    (corpus / "part-1.jsonl").write_text('{"text": "a"}\n{oops}\n')
    result = spawn("tokenize", corpus, "--output", out)
    assert result.status == 1 and result.err.count("\n") == 1
    assert result.err.startswith(f"tokenbeam: error: {corpus}/part-1.jsonl, line 2: ")
    assert result.err.endswith("pass --on-bad-record skip.\n")


def test_counts_as_people_write_them():
    assert list(map(count, ["2048", "100M", "1.5B", "1e9", "10k", "1_000", "15T"])) == [
        2048,
        10**8,
        15 * 10**8,
        10**9,
        10**4,
        1000,
        15 * 10**12,
    ]


def test_make_run_replaces_only_the_samples_output(cli, corpus, out, tmp_path):
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    make = ["make", "-f", REPOSITORY / "Makefile", "-o", ".venv/.installed", "run"]

    def run(seed):
        words = f"ARGS=--tokenizer {small_tokenizer()} --seed {seed}"
        return subprocess.run([*make, words], cwd=tmp_path, capture_output=True).returncode

    cli("tokenize", corpus, "--output", out)
    before = snapshot(out)
    assert run(0) and snapshot(out) == before
    shutil.rmtree(out)
    assert (run(0), run(1), manifest_of(out)["options"]["seed"]) == (0, 0, 1)
