"""`inspect` and its report."""

import json
from collections import Counter
from html.parser import HTMLParser
from itertools import chain

import numpy as np
import pytest

import tokenbeam
from tests.support import PAD, TEXTS, asset, build, reference, write, write_jsonl

HOSTILE = "<script>alert(1)</script> \x1b]0;title\x07 \x9b2J \u202e {{ 7*7 }} $x_{$"


@pytest.mark.parametrize("layout", [{}, {"seq_len": 100, "packing": "best-fit"}])
def test_summary(cli, corpus, out, layout):
    build(corpus, out, num_shards=3, **layout)
    result, lengths = cli("inspect", out, "--json").json, list(map(len, reference(TEXTS)))
    for p, length in result["length_percentiles"].items():
        assert length == np.percentile(lengths, int(p), method="inverted_cdf")
    assert result["bytes_per_token"] == sum(len(t.encode()) for t in TEXTS) / (sum(lengths) - 300)
    assert result["tokens_by_source"] == {
        f"part-{n}.jsonl": sum(lengths[n * 100 :][:100]) for n in range(3)
    }
    text = cli("inspect", out, "--samples", 2).out
    assert text.count("<eos>\n") == 2 and "median" in text


@pytest.mark.parametrize("layout", [{}, {"seq_len": 50}, {"seq_len": 50, "packing": "best-fit"}])
def test_a_token_is_traced_to_its_file_and_row(cli, corpus, out, small, layout):
    shards = build(corpus, out, num_shards=9, unit_bytes=5000, **layout).splits["train"].shards
    expected, tokens = reference(TEXTS), np.load(out / shards[4].path)
    for position in [
        0,
        *range(1, len(tokens), 401),
        len(tokens) - 1,
        *np.flatnonzero(tokens == PAD)[:1],
    ]:
        found = cli(
            "inspect", out, "--shard", shards[4].path, "--position", position, "--json"
        ).json
        assert found["padding"] == (tokens[position] == PAD)
        if not found["padding"]:
            original = expected[100 * int(found["file"][5]) + found["row"] - 1]
            assert original == tokenbeam.open(out)[found["document"]].tolist()
            assert original[found["offset"]] == tokens[position]
    shown = cli("inspect", out, "--document", 7, "--json").json
    assert shown["text"] == TEXTS[100 * int(shown["file"][5]) + shown["row"] - 1] + "<eos>"
    assert "from 0 to" in cli("inspect", out, "--shard", 4, "--position", len(tokens), status=2).err


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = Counter(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_corpus_text_stays_text(cli, tmp_path, out):
    name = HOSTILE.replace("/", "|")
    source = write(
        tmp_path / f"{name}.jsonl", json.dumps({"text": HOSTILE, "id": HOSTILE}) + '\n{"text": ""}'
    )
    shown = (
        cli("tokenize", source, "--output", out, "--id-field", "id").out + cli("inspect", out).out
    )
    cli("inspect", out, "--html", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    for text in (shown, page.text):
        assert "<script>alert(1)</script>" in text and "{{ 7*7 }}" in text
        assert not {"\x1b", "\x07", "\x9b", "\u202e"} & set(text)
    assert "script" not in page.tags and "empty" in page.text
    assert len(page.links) == 2 and all(link.startswith("data:") for link in page.links)


def test_the_report_counts_unknown_and_common_tokens(cli, tmp_path, out):
    texts = ["the the the 😀", "the end 中"]
    cli(
        "tokenize",
        write_jsonl(tmp_path / "a.jsonl", texts),
        "--output",
        out,
        "--tokenizer",
        asset("t5"),
    )
    cli("inspect", out, "--html", tmp_path / "report.html")
    ids, text = (
        list(chain(*reference(texts, asset("t5"), after=()))),
        Page(tmp_path / "report.html").text,
    )
    assert f"{2 / len(ids):.4%}unknown tokens" in text and f"'the'{4 / len(ids):.2%}" in text
    assert "is not a report" in cli("inspect", out, "--html", tmp_path / "a.jsonl", status=1).err
