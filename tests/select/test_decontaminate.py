"""Decontamination, against a brute-force search and through the jobs."""

import csv
import difflib
import json
import random
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests.support import (
    CJK,
    PROSE,
    TEXTS,
    build,
    documents,
    pipeline,
    reference,
    small_tokenizer,
    write,
    write_jsonl,
)
from tokenbeam.core.options import Choosing
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.select.decontaminate.anchors import anchors_of
from tokenbeam.select.decontaminate.benchmarks import load_benchmarks
from tokenbeam.select.decontaminate.letters import excerpt, letters_of
from tokenbeam.select.decontaminate.search import search
from tokenbeam.transforms import Decontaminate, ReadDocuments, Tokenize, WriteTokenShards

WORDS = sorted({word for word in PROSE.split() if word.isalpha() and word.islower()})


def sentence(seed, words=25):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def load(*addresses, commits=None, **options):
    choosing = Choosing(decontaminate=tuple(map(str, addresses)), **options)
    return load_benchmarks(choosing, {} if commits is None else commits)


def rows_found(benchmarks, texts):
    found = search(benchmarks.index, texts)
    return [
        int(benchmarks.places[found[n].passage, 1]) if n in found else None
        for n in range(len(texts))
    ]


def disguised(text, chance):
    gaps = [" ", "\n", "  ", "\u00a0", ", ", " — ", "", "\r\n> "]
    cases = [str.upper, str.title, str]
    return "".join(chance.choice(cases)(word) + chance.choice(gaps) for word in text.split())


def share_held(item, document):
    item, document = ("".join(filter(str.isalnum, text.lower())) for text in (item, document))
    blocks = difflib.SequenceMatcher(None, item, document, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks if block.size >= 16) / len(item)


def test_scores_agree_with_brute_force(tmp_path):
    chance = random.Random(0)
    items = [sentence(n, chance.randrange(12, 50)) for n in range(150)]
    benchmarks = load(write_jsonl(tmp_path / "b.jsonl", items))
    texts = []
    for item, host in zip(items, TEXTS):
        words = item.split()
        words = words[: round(len(words) * chance.choice([0.3, 0.5, 0.9, 1, 1]))]
        if chance.random() < 0.5:
            words[chance.randrange(len(words))] = "zebra"
        texts.append(f"{host[:200]} {disguised(' '.join(words), chance)} {host[200:400]}")
    found = search(benchmarks.index, texts)
    shares = list(map(share_held, items, texts))
    assert {n for n, share in enumerate(shares) if share >= 0.9} <= set(found)
    assert 50 < len(found) < 120
    for n, match in found.items():
        assert match.passage == n
        assert 0.7 <= match.score <= shares[n] + 1e-9
    alone = [search(benchmarks.index, [text]).get(0) for text in texts]
    assert alone == [found.get(n) for n in range(len(texts))]


def test_letters_do_not_depend_on_neighbours_or_blocks(monkeypatch):
    chance, characters = random.Random(0), "aZ9 \0\x10@[`{ßﬃ½ﷺéЖ中\u1100\u1161\u0301\ud800😀"
    texts = ["".join(chance.choices(characters, k=chance.randrange(30))) for _ in range(300)]
    alone = [letters_of([text])[0] for text in texts]
    monkeypatch.setattr("tokenbeam.select.decontaminate.letters._BLOCK", 7)
    assert letters_of(texts) == alone
    assert letters_of(["Ça\0 ½, STRAẞE oﬃce", "", "@[`{"]) == [b"ca12strasseoffice", b"", b""]


def test_any_27_letters_hold_an_anchor():
    starts = np.concatenate([starts for starts, _ in anchors_of(*letters_of([PROSE * 2]))])
    assert np.diff(starts).max() <= 12


@pytest.mark.parametrize("item", [*CJK, "Die große Straße führt zur ﬁnalen Prüfung über Élan 2²"])
def test_other_scripts_and_forms(tmp_path, item):
    benchmarks = load(write_jsonl(tmp_path / "b.jsonl", [item]))
    forms = [unicodedata.normalize(form, item) for form in ("NFD", "NFKC", "NFKD")]
    texts = [f"前文 {text} end" for text in (*forms, item.upper(), "\n".join(item))]
    assert rows_found(benchmarks, [*texts, item[:12], "", "ß…"]) == [1] * 5 + [None] * 3
    match = search(benchmarks.index, [f"ßß {item} !"])[0]
    assert excerpt(f"ßß {item} !", match.start, match.stop)[:15] == item[:15]


def test_an_item_is_not_pieced_together(tmp_path):
    item = sentence(1, 40)
    benchmarks = load(write_jsonl(tmp_path / "b.jsonl", [item]))
    head, tail = item[: len(item) // 2], item[len(item) // 2 :]
    assert rows_found(benchmarks, [head, tail, head + PROSE[:5000] + tail]) == [None] * 3


def test_instructions_do_not_count(tmp_path):
    before, after, system = sentence("before", 80), sentence("after"), sentence("system")
    questions = [sentence(n, 15) for n in range(30)] + [f"{n} + {n * 7}?" for n in range(30)]
    records = [{"system": system, "prompt": f"{before} {one} {after}"} for one in questions]
    benchmarks = load(write(tmp_path / "b.jsonl", lines(records)))
    clean = [system, before, *(f"{before} {one} {after}" for one in (sentence(99), "3 + 4?"))]
    assert rows_found(benchmarks, clean) == [None] * 4
    assert rows_found(benchmarks, questions[:30]) == list(range(1, 31))
    assert rows_found(benchmarks, [one["prompt"] for one in records]) == list(range(1, 61))


def test_fields(tmp_path):
    phrase, choices = "the first amendment to the constitution of the land", sentence(3, 8).split()
    records = [
        {"id": 1, "question": sentence(1), "meta": {"solution": sentence(2, 200)}},
        {"question": "Which is a keyword?", "choices": choices, "label": "B"},
        {"question": sentence(4), "answer": phrase},
        {"turns": [{"content": sentence(5)}, {"content": sentence(6)}]},
        {"question": "Why?"},
    ]
    path = write(tmp_path / "b.jsonl", lines(records))
    asked = "Which is a keyword? " + ", ".join(choices)
    texts = [sentence(1), sentence(2, 200), asked, phrase, sentence(5), "Why?"]
    assert rows_found(load(path), texts) == [1, 1, 2, None, 4, None]
    assert load(path).notes == [
        "Benchmark b.jsonl: searched for 4 items of b.jsonl, by question, meta.solution, "
        "choices[], turns.content; 1 more were too short to use."
    ]
    assert rows_found(load(path, benchmark_fields="meta.solution"), texts[:2]) == [None, 1]
    with pytest.raises(UsageError, match="has a text field 'qestion'"):
        load(path, benchmark_fields="question,qestion")
    with pytest.raises(UsageError, match="None of the 1 items"):
        load(write(tmp_path / "short.jsonl", lines(records[-1:])))
    with pytest.raises(TokenbeamError, match="row 6: the line is not valid JSON"):
        load(write(path, lines(records) + "{oops\n"))


def test_file_types(tmp_path):
    records = [{"n": n, "question": sentence(n)} for n in range(3)]
    questions = [record["question"] for record in records]
    pq.write_table(table := pa.Table.from_pylist(records), tmp_path / "b.parquet")
    with pa.ipc.new_stream(str(tmp_path / "b.arrow"), table.schema) as stream:
        stream.write_table(table)
    with open(tmp_path / "b.csv", "w", newline="") as file:
        csv.writer(file).writerows([records[0], *(record.values() for record in records)])
    write(tmp_path / "b.json", json.dumps(records, indent=1))
    write(tmp_path / "b.txt", "\n".join(questions))
    for path in tmp_path.glob("b.*"):
        expected = [2, 3, 4] if path.suffix == ".csv" else [1, 2, 3]
        assert rows_found(load(path), questions) == expected, path


def test_splits_configs_and_pins(tmp_path, hub):
    texts = [sentence(n) for n in range(3)]
    files = {
        f"{name}.jsonl": lines([{"q": text}]).encode()
        for name, text in zip(["a/train", "a/test", "b/test"], texts)
    }
    card = b"---\nconfigs:\n- {config_name: a, data_dir: a}\n- {config_name: b, data_dir: b}\n---\n"
    hub.add("org/quiz", files | {"README.md": card})
    address, commits = "hf://datasets/org/quiz", {}
    assert rows_found(load(f"{address}#a", commits=commits), texts) == [None, 1, None]
    assert list(commits) == ["org/quiz@main"]
    assert rows_found(load(f"{address}#a", benchmark_splits="train"), texts) == [1, None, None]
    with pytest.raises(UsageError, match="quiz#CONFIG: a, b"):
        load(address)
    for name, text in zip(["x_train", "x_test", "other"], texts):
        write_jsonl(tmp_path / "all" / f"{name}.jsonl", [text])
    assert rows_found(load(tmp_path / "all"), texts) == [None, 1, 1]
    assert rows_found(load(tmp_path / "all/x_train.jsonl"), texts) == [1, None, None]


@pytest.fixture
def planted(tmp_path):
    items = [sentence(n) for n in range(20)]
    dirty = [f"{host} {item.upper()}." for host, item in zip(TEXTS[100:], items)]
    write_jsonl(tmp_path / "in/train.jsonl", TEXTS[:40] + dirty)
    return tmp_path / "in", write_jsonl(tmp_path / "quiz.jsonl", items), items, dirty


def test_jobs_remove_and_list(tmp_path, planted):
    source, quiz, items, dirty = planted
    write_jsonl(source / "val.jsonl", dirty[:2])
    out = tmp_path / "out"
    manifest = build(source, out, unit_bytes=9000, decontaminate=quiz)
    assert sorted(documents(out)) == sorted(reference(TEXTS[:40]))
    assert sorted(documents(out, "val")) == sorted(reference(dirty[:2]))
    assert "searched for 20 items" in manifest.notes[0]
    listed = list(map(json.loads, next(out.rglob("removed.jsonl")).read_text().splitlines()))
    assert [(one["row"], one["partner_row"], one["match"]) for one in listed] == [
        (41 + n, 1 + n, item.upper()) for n, item in enumerate(items)
    ]
    counts = tokenbeam.count(source, decontaminate=quiz, tokenizer=small_tokenizer(), workers=1)
    assert counts.total.documents == 42
    write_jsonl(quiz, items[:5])
    build(source, out, decontaminate=quiz, overwrite=True)
    assert len(documents(out)) == 55


def test_a_held_out_share_stays_whole(tmp_path, planted):
    source, quiz, _, dirty = planted
    build(source, tmp_path / "plain", val_fraction=0.5)
    build(source, tmp_path / "out", val_fraction=0.5, decontaminate=quiz)
    assert documents(tmp_path / "out", "val") == documents(tmp_path / "plain", "val")
    assert not any(ids in reference(dirty) for ids in documents(tmp_path / "out"))


def test_a_benchmark_among_the_inputs_is_refused(tmp_path, planted):
    source, quiz, *_ = planted
    inside = write(source / "quiz.jsonl", quiz.read_bytes())
    with pytest.raises(UsageError, match="also among the files to train on"):
        build(source, tmp_path / "out", decontaminate=inside)


def test_the_transform(tmp_path, planted):
    source, quiz, *_ = planted
    with pipeline(1) as beam:
        clean = beam | ReadDocuments(source) | Decontaminate(quiz, fields=["text"])
        clean | Tokenize(small_tokenizer()) | WriteTokenShards(tmp_path / "out")
    assert sorted(documents(tmp_path / "out")) == sorted(reference(TEXTS[:40]))
