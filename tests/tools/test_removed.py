"""The loss by source, and removed documents beside their partners."""

import json
import random
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from tests.select.test_dedup import PAGES, edited
from tests.support import build, jsonl, pipeline, small_tokenizer, write, write_jsonl
from tests.tools.test_inspect import HOSTILE, Page
from tokenbeam.core.ledger import Ledger, Removal
from tokenbeam.core.manifest import REMOVED, Stored
from tokenbeam.tools import removals
from tokenbeam.tools.pairs import marked
from tokenbeam.transforms import ReadDocuments, Tokenize, WriteTokenShards
from tokenbeam.transforms.steps import DocumentStep


def text_of(side, shared=(True, False)):
    return "".join(one["text"] for one in side["passages"] if one["shared"] in shared)


@pytest.fixture
def pages(tmp_path, small):
    write_jsonl(tmp_path / "in/a.jsonl", [*PAGES[:9], HOSTILE])
    write_jsonl(tmp_path / "in/b.jsonl", [*[HOSTILE] * 5, edited(PAGES[3]), *PAGES[20:22]])
    return tmp_path / "in"


def test_pairs_in_the_terminal_in_json_and_on_the_page(cli, pages, out, tmp_path):
    loss = "b.jsonl: 5 duplicate, 1 near_duplicate"
    said = cli("tokenize", pages, "--output", out, "--dedup", "near", "--seq-len", 64).out
    for text in (said, cli("inspect", out).out):
        assert f"{loss} (75.0% of its documents)" in text and "(see removed.jsonl)" in text
    assert loss in cli("count", pages, "--dedup", "near").out

    result = cli("inspect", out, "--removed", "--json").json
    (cluster,), near = result["largest_clusters"], result["lowest_scores"][-1]
    assert cluster["documents"] == 5
    assert text_of(cluster["example"]["removed"], [True]) == HOSTILE
    assert (near["removed"]["row"], near["partner"]["row"]) == (6, 4)
    assert text_of(near["removed"], [False]) == edited("") and not text_of(near["partner"], [False])

    cli("inspect", out, "--html", tmp_path / "report.html")
    page, shown = Page(tmp_path / "report.html"), cli("inspect", out, "--removed").out
    assert f"{edited('')}>>>{PAGES[3][:50]}" in shown
    assert page.tags["mark"] == 7 and "script" not in page.tags and "75.00%" in page.text
    for text in (shown, page.text):
        assert "<script>alert(1)</script>" in text and "5 removed for one partner" in text
        assert not {"\x1b", "\x07", "\x9b", "\u202e"} & set(text)


def test_a_source_that_is_changed_or_gone_is_not_shown(cli, pages, out):
    def note():
        pair = cli("inspect", out, "--removed", "--json").json["lowest_scores"][-1]
        assert not text_of(pair["removed"]) and text_of(pair["partner"]).startswith(PAGES[3][:50])
        return pair["removed"]["note"]

    build(pages, out, dedup="near")
    write_jsonl(pages / "b.jsonl", PAGES)
    assert "has changed" in note()
    shutil.rmtree(pages)
    assert "is gone" in note()


def test_sources_in_a_bucket_and_on_the_hub(cli, gcs, hub, tmp_path):
    hub.add("org/text", {"train.jsonl": jsonl(["one text"] * 2)})
    write(stored := f"{gcs.bucket()}/a.jsonl", jsonl(["one text"] * 2))
    for name, source in (("hub", "hf://datasets/org/text"), ("bucket", stored)):
        cli("tokenize", source, "--output", tmp_path / name, "--dedup", "exact")
        assert cli("inspect", tmp_path / name, "--removed").out.count(">>>one text<<<") == 2


def test_a_mix_is_reviewed_from_its_datasets(cli, pages, tmp_path, out):
    for name in "ab":
        build(pages / f"{name}.jsonl", tmp_path / name)
    shutil.rmtree(pages)
    said = cli("mix", tmp_path / "a", tmp_path / "b", "--dedup", "near", "--output", out).out
    assert " b: 5 duplicate, 1 near_duplicate (75.0% of its documents)" in said
    assert f"{edited('')}>>>{PAGES[3][:50]}" in cli("inspect", out, "--removed").out
    assert "no pairs to show" in cli("inspect", tmp_path / "a", "--removed").out


ITEM = "how many moons does the planet mars have"


class RemoveItem(DocumentStep):
    def apply(self, batch):
        has_item = np.array([ITEM in text.lower() for text in batch.texts], bool)
        partner = {"partner_file": "quiz.jsonl", "partner_row": 7, "match": ITEM}
        removed = [
            Removal(unit=unit, source=source, row=row, reason="contaminated", score=1, **partner)
            for unit, source, row in batch.provenance[has_item][["unit", "source", "row"]].tolist()
        ]
        return batch.leave_out("contaminated", has_item).noting(Ledger(removed=removed))


def test_an_item_deep_in_a_document_is_shown(cli, tmp_path, out, small):
    long = " how many moons does ".join(PAGES[:20]) + f" {ITEM.upper()}? {PAGES[20]}"
    with pipeline() as p:
        texts = p | ReadDocuments(write_jsonl(tmp_path / "a.jsonl", [*PAGES[:3], long]))
        texts | RemoveItem() | Tokenize(small_tokenizer()) | WriteTokenShards(out)
    shown = cli("inspect", out, "--removed").out
    assert f">>>{ITEM.upper()}<<<?" in shown and f">>>{ITEM}<<<" in shown and len(shown) < 2000
    assert "removed: a.jsonl, row 4" in shown and "benchmark item: quiz.jsonl, row 7" in shown


def test_an_item_is_shown_whole_while_its_benchmark_has_it(cli, tmp_path, out):
    quiz = write_jsonl(tmp_path / "evals/quiz.jsonl", [PAGES[9], f"{PAGES[8]} So who was Zebedee?"])
    build(write_jsonl(tmp_path / "a.jsonl", PAGES[5:9]), out, decontaminate=quiz.parent)
    shown = cli("inspect", out, "--removed").out
    assert "benchmark item: evals/quiz.jsonl, row 2" in shown and "who was Zebedee?" in shown
    for change in (lambda: write_jsonl(quiz, [PAGES[8], "Who was Zebedee?"]), quiz.unlink):
        change()
        shown = cli("inspect", out, "--removed").out
        assert "the match alone" in shown and "Zebedee" not in shown


def test_reading_sources_has_a_limit(cli, tmp_path, out, monkeypatch):
    texts = [f"{n} {text}" for n in range(9) for text in PAGES]
    build(write_jsonl(tmp_path / "a.jsonl", [*texts, texts[0]]), out, dedup="exact")
    monkeypatch.setattr("tokenbeam.tools.texts._MOST_SOURCE_BYTES", 1000)
    assert "too far into the source" in cli("inspect", out, "--removed").out


def test_many_sources_make_a_short_summary(cli, tmp_path, small):
    for n in range(9):
        write_jsonl(tmp_path / f"in/{n}.jsonl", [PAGES[n]] * (n + 2))
    said = cli("count", tmp_path / "in", "--dedup", "exact").out
    assert "8.jsonl: 9 duplicate" in said and "4 other sources: 10" in said


def test_a_long_list_gives_what_a_full_count_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(removals, "_MOST_PARTNERS", 400)
    chance = random.Random(0)
    partners = [*range(100, 30_000), *[1] * 900, *[2] * 700, *[3] * 500]
    chance.shuffle(partners)
    same = {"file": "a", "reason": "near_duplicate", "partner_file": "b"}
    lines = [
        same | {"row": row, "partner_row": partner, "score": chance.random()}
        for row, partner in enumerate(partners)
    ]
    data = "".join(json.dumps(line) + "\n" for line in lines).encode()
    write(tmp_path / REMOVED, data)
    manifest = SimpleNamespace(files=[Stored(REMOVED, len(data), "")])
    found = removals.select(str(tmp_path), manifest, 3)
    assert found.reasons == {"near_duplicate": len(lines)}
    assert [(one.partner_row, n) for n, one in found.clusters] == Counter(partners).most_common(3)
    lowest = sorted(line["score"] for line in lines)[:3]
    assert [one.score for one in found.lowest["near_duplicate"]] == lowest


@pytest.mark.parametrize(
    ("text", "other", "shared"),
    [
        ("Quiz: WHAT is two,  plus two? Four", "what is two plus two", ["WHAT is two,  plus two"]),
        ("前言今天天气很好。完", "他说今天天气很好", ["今天天气很好"]),
        ("nothing in common at all", "in the end it is all", []),
        ("no partner", "", []),
    ],
)
def test_marks(text, other, shared):
    passages = marked(text, other)
    assert "".join(one.text for one in passages) == text
    assert [one.text for one in passages if one.shared] == shared
