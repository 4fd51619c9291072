"""Finding tokenizers, and choosing their markers and width."""

import json
import os
import time
from pathlib import Path

import pytest
import tiktoken
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.support import (
    CJK,
    asset,
    documents,
    manifest_of,
    reference,
    small_tokenizer,
    snapshot,
    write,
    write_jsonl,
)
from tokenbeam.tokenizer.markers import choose_markers
from tokenbeam.tokenizer.resolve import load_tokenizer


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("gpt2", [], [50256]),
        ("pythia", [], [0]),
        ("roberta", [0], [2]),
        ("t5", [], [1]),
        ("xlm-roberta", [0], [2]),
        ("bert", [101], [102]),
        ("mistral", [1], [2]),
    ],
)
def test_each_marker_is_written_once(cli, tmp_path, out, name, before, after):
    source = write_jsonl(tmp_path / "a.jsonl", CJK)
    cli("tokenize", source, "--output", out, "--tokenizer", asset(name), "--no-shuffle")
    assert documents(out) == reference(CJK, asset(name), before, after)
    assert manifest_of(out)["dtype"] == ("uint32" if name == "xlm-roberta" else "uint16")
    kept, original = load_tokenizer(out / "tokenizer"), load_tokenizer(asset(name))
    assert (kept.identity, kept.adds_bos) == (original.identity, original.adds_bos)


@pytest.mark.parametrize(
    ("words", "before", "after"),
    [
        (["--markers", "none"], [], []),
        (["--markers", "bos"], [1], []),
        (["--markers", "both", "--bos-token", "<pad>", "--eos-token", "1"], [2], [1]),
        (["--eos-token", "<pad>"], [], [2]),
        (["--bos-token", "<pad>"], [2], [0]),
        (["--format", "llmc"], [1], []),
    ],
)
def test_marker_options(cli, tmp_path, out, words, before, after):
    cli("tokenize", write_jsonl(tmp_path / "a.jsonl", CJK), "--output", out, "--no-shuffle", *words)
    assert documents(out) == reference(CJK, before=before, after=after)


def test_bos_falls_back_to_eos():
    assert choose_markers(load_tokenizer(asset("t5")), "bos").before == [1]


def test_a_tokenizer_without_a_marker_lists_candidates(cli, corpus, tmp_path, out):
    bare = write(tmp_path / "bare.json", Path(small_tokenizer(), "tokenizer.json").read_bytes())
    result = cli("tokenize", corpus, "--output", out, "--tokenizer", bare, status=2)
    assert "--eos-token" in result.err and "<eos>, <bos>, <pad>" in result.err


def test_a_chat_end_is_pointed_out(cli, corpus, out):
    assert (
        "ends a chat turn"
        in cli("tokenize", corpus, "--output", out, "--tokenizer", asset("smollm2")).out
    )


def test_width_follows_the_largest_added_id(cli, tmp_path, out):
    tokenizer = Tokenizer.from_file(asset("gpt2/tokenizer.json"))
    tokenizer.add_tokens([f"added{n}x" for n in range(65_537 - 50_257)])
    tokenizer.save(str(tmp_path / "grown.json"))
    source = write_jsonl(tmp_path / "a.jsonl", ["added15279x"])
    cli(
        "tokenize",
        source,
        "--output",
        out,
        "--tokenizer",
        tmp_path / "grown.json",
        "--markers",
        "none",
    )
    assert documents(out) == [[65_536]]


def test_a_tiktoken_dataset_keeps_a_tokenizer_that_transformers_loads(cli, tmp_path, out):
    cli(
        "tokenize",
        write_jsonl(tmp_path / "a.jsonl", CJK),
        "--output",
        out,
        "--tokenizer",
        "cl100k_base",
        "--no-shuffle",
    )
    expected = list(map(tiktoken.get_encoding("cl100k_base").encode_ordinary, CJK))
    assert documents(out) == [[*ids, 100257] for ids in expected]
    loaded = AutoTokenizer.from_pretrained(out / "tokenizer")
    assert (loaded(CJK)["input_ids"], loaded.eos_token_id) == (expected, 100257)


def test_a_hub_tokenizer_is_pinned_and_then_needs_no_network(hub, monkeypatch):
    repo = hub.add("org/model", snapshot(small_tokenizer()))
    old = repo.refs["main"]
    repo.commit(snapshot(asset("bert")))
    assert load_tokenizer(f"org/model@{old}").vocab_size == 900
    assert load_tokenizer("org/model").commit == repo.refs["main"]
    hub.requests.clear()
    assert load_tokenizer("org/model").vocab_size == 30522
    assert not hub.requests

    repo.commit(snapshot(small_tokenizer()))
    for cached in Path(os.environ["XDG_CACHE_HOME"], "tokenbeam").iterdir():
        os.utime(cached, (0, time.time() - 2 * 86400))
    assert load_tokenizer("org/model").vocab_size == 900


def test_remote_code_does_not_run(cli, corpus, tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "tokenizer_class": "Own"}
    write(tmp_path / "model/tokenizer_config.json", json.dumps(config))
    write(tmp_path / "model/vocab.txt", "a")
    write(tmp_path / "model/own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "own code" in cli("count", corpus, "--tokenizer", tmp_path / "model", status=1).err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/nothing", "is not on the Hub"),
        ("./nothing.json", "not a file or folder"),
        ("x9k_base", "r50k_base"),
    ],
)
def test_unknown_tokenizers(cli, hub, corpus, name, message):
    assert message in cli("count", corpus, "--tokenizer", name, status=None).err
