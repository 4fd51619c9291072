"""What `inspect`, the report and a dry run show of a conversation's mask."""

import html
import json
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from tests.support import asset, small_tokenizer
from tests.tools.test_inspect import HOSTILE, Page
from tests.writer.test_masks import make_turns, write_talks
from tokenbeam.tokenizer.frozen import FILES, freeze
from tokenbeam.tools.stretches import stretches_of

ASK, SAY = f"Who?\n  trained | {HOSTILE}\n", f"I, {HOSTILE}\nand 中<eos>"


def ids_of(text):
    return Tokenizer.from_file(f"{small_tokenizer()}/tokenizer.json").encode(text).ids


def write_one(folder, *turns):
    write_talks([[tuple(map(ids_of, turn)) for turn in turns]], folder, train_on="assistant")


def test_inspect_gives_the_stretches_and_their_totals(cli, out):
    write_one(out, (ASK, SAY), ("More", "No<eos>"))
    texts = [ASK, SAY, "More", "No<eos>"]
    sizes = [len(ids_of(text)) for text in texts]
    assert cli("inspect", out, "--document", 0, "--json").json["stretches"] == [
        {"trained": n % 2 == 1, "tokens": sizes[n], "text": texts[n]} for n in range(4)
    ]
    summary = cli("inspect", out, "--json").json
    assert summary["trained_tokens"] == summary["samples"][0]["trained_tokens"] == sum(sizes[1::2])
    assert f"{sum(sizes)} tokens, {sum(sizes[1::2])} trained (" in cli("inspect", out).out
    assert "which is not trained" in cli("inspect", out, "--position", sizes[0] - 1).out
    assert "which is trained" in cli("inspect", out, "--position", sizes[0]).out


def test_the_margin_and_the_colour_mark_trained_text_alone(cli, out, monkeypatch):
    write_one(out, (ASK, SAY))
    plain = cli("inspect", out, "--document", 0).out
    trained = [line for line in plain.splitlines() if line.startswith("  trained | ")]
    assert len(trained) == 2 and trained[0].startswith("  trained | I, <script>")
    assert trained[1] == "  trained | and 中<eos>" and "\x1b" not in plain
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    assert cli("inspect", out, "--document", 0).out == plain
    monkeypatch.delenv("NO_COLOR")
    before, green, after = re.split(r"\x1b\[[\d;]+m", cli("inspect", out, "--document", 0).out)
    assert green.splitlines() == trained and before + green + after == plain


def test_the_report_marks_trained_text_and_keeps_it_text(cli, out, tmp_path):
    write_one(out, ("<b>Who?", "</mark><script>I\n<eos>"))
    cli("inspect", out, "--html", report := tmp_path / "report.html")
    marked = re.findall('<mark class="trained">(.*?)</mark>', report.read_text(), re.DOTALL)
    assert list(map(html.unescape, marked)) == ["marked", "</mark><script>I↵\n<eos>"]
    assert "script" not in Page(report).tags and "trained tokens" in Page(report).text


def test_an_excerpt_keeps_the_edges_of_every_turn(cli, out):
    filler = "and 中 so on " * 100
    turns = [(f"S{n}{filler}s<bos>U{filler}u{n}", f"A{n}{filler}a{n}<eos>") for n in range(4)]
    write_one(out, *turns)
    shown = cli("inspect", out, "--json").json["samples"][0]
    for stretch, text in zip(shown["stretches"], sum(turns, ()), strict=True):
        assert stretch["text"][:8] == text[:8] and stretch["text"][-8:] == text[-8:]
        assert len(stretch["text"]) < 300 and "\ufffd" not in stretch["text"]
    assert shown["text"].count("s<bos>U") == 4


@pytest.mark.parametrize("name", ["smollm2", "mistral"])
def test_no_edge_garbles_a_character_or_loses_a_space(name):
    folder, rng = Path(asset(name)), random.Random(0)
    files = {file: (folder / file).read_bytes() for file in FILES if (folder / file).exists()}
    frozen, tokens = freeze(name, files, None), Tokenizer.from_file(f"{folder}/tokenizer.json")
    for _ in range(30):
        text = "a" + "".join(rng.choices(["🦩", "𠜎", "ก", " word", "\n", "\ufffd"], k=12))
        ids = np.array(tokens.encode(text, add_special_tokens=False).ids)
        trained = np.array([rng.random() < 0.5 for _ in ids])
        found = stretches_of(frozen, ids, trained, whole=True)
        assert "".join(one.text for one in found) == text
        assert [one.trained for one in found for _ in range(one.tokens)] == trained.tolist()


def test_the_summary_says_what_became_of_long_conversations(cli, tmp_path):
    write_talks(made := make_turns(50, 0), tmp_path / "all", train_on="assistant")
    words = ["convert", tmp_path / "all", "--format", "parquet", "--seq-len", 24, "--output"]
    assert "--too-long cut keeps" in cli(*words, tmp_path / "skip").out
    text = cli(*words, tmp_path / "cut", "--too-long", "cut").out
    sizes = [[len(ask) + len(say) for ask, say in turns] for turns in made]
    assert f"{sum(one[0] <= 24 < sum(one) for one in sizes)} conversations, at a turn's" in text
    assert "--too-long cut keeps" not in text and "A larger --seq-len" in text


@pytest.fixture
def chat_words(tmp_path):
    """The first conversation has one answer, and the others two."""
    talks = [["Hi", "Hello"], *([f"Q{n}?", "A\nB", "More " * n, "No"] for n in range(40))]
    records = [
        {"messages": [{"role": r, "content": c} for r, c in zip(["user", "assistant"] * 2, talk)]}
        for talk in talks
    ]
    (tmp_path / "talks.jsonl").write_text("\n".join(map(json.dumps, records)))
    return [tmp_path / "talks.jsonl", "--chat", "--tokenizer", asset("smollm2")]


def test_a_dry_run_shows_a_conversation_with_several_turns(cli, chat_words, out):
    text = cli("tokenize", *chat_words, "--format", "parquet", "--output", out, "--dry-run").out
    assert [line for line in text.splitlines() if line.startswith("  trained | ")] == [
        "  trained | A↵",
        "  trained | B<|im_end|>",
        "  trained | No<|im_end|>",
    ]
    assert "          | Q0?<|im_end|>↵" in text and not out.exists()


@pytest.mark.parametrize(
    "options",
    [[], ["--train-on", "last"], ["--seq-len", 70], ["--seq-len", 70, "--too-long", "cut"]],
)
def test_estimates_from_a_whole_file_are_exact(cli, chat_words, out, options):
    words = ["tokenize", *chat_words, *options, "--format", "parquet", "--output", out, "--json"]
    preview, manifest = cli(*words, "--dry-run").json, cli(*words).json
    split = manifest["splits"]["train"]
    assert preview["estimated_tokens"] == split["tokens"] - split["padding"]
    assert preview["estimated_trained_tokens"] == split["trained_tokens"]
    for reason, count in manifest["skipped"].items():
        assert f"{count} {reason}" in " ".join(preview["notes"])


def test_count_gives_trained_tokens(cli, chat_words):
    trained = cli("count", *chat_words, "--json").json["trained_tokens"]
    assert f"({trained:,} trained)" in cli("count", *chat_words).out
    assert (
        cli("count", *chat_words, "--dry-run", "--json").json["estimated_trained_tokens"] == trained
    )
