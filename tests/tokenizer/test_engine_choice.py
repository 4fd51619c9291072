"""Which engine takes a tokenizer, which takes each document, and which documents are checked."""

import random
import subprocess
import sys

import numpy as np
import pytest

from tests.environments import REPOSITORY
from tests.support import PROSE, asset, documents, reference, write_jsonl
from tests.tokenizer.test_exact_ids import encode
from tokenbeam.core.ragged import Ragged, bounds_of
from tokenbeam.errors import EngineMismatch
from tokenbeam.tokenizer.engine import Engine
from tokenbeam.tokenizer.engines.fastokens import Fastokens
from tokenbeam.tokenizer.engines.sample import ONE_IN, WINDOW, sample
from tokenbeam.tokenizer.engines.screen import Screen
from tokenbeam.tokenizer.reference import Reference
from tokenbeam.tokenizer.resolve import load_tokenizer

DISPUTED = ["a \u180eb", "a  \U00011de0 b"]


def engine_for(name):
    return Engine(load_tokenizer(asset(name)), False)


def spy(monkeypatch, kind):
    """The texts that a kind of engine is given from now on."""
    seen, honest = [], kind.encode
    monkeypatch.setattr(
        kind, "encode", lambda self, texts: seen.extend(texts) or honest(self, texts)
    )
    return seen


def test_only_documents_with_a_disputed_character_go_to_the_reference(monkeypatch):
    engine = engine_for("smollm2")
    seen = spy(monkeypatch, Reference)
    texts = ["", DISPUTED[0], "plain", "café 👍", DISPUTED[1], DISPUTED[0], "last"]
    assert encode(engine, texts) == reference(texts, asset("smollm2"), after=())
    assert (engine.name, seen) == ("fastokens", [DISPUTED[0], DISPUTED[1], DISPUTED[0]])
    assert encode(engine, DISPUTED) == reference(DISPUTED, asset("smollm2"), after=())
    assert encode(engine, []) == []


def test_a_job_with_disputed_characters_stays_on_the_fast_engine(cli, tmp_path, out):
    texts = [PROSE[:500], *DISPUTED, PROSE[500:900]]
    source = write_jsonl(tmp_path / "a.jsonl", texts)
    options = ["--tokenizer", asset("smollm2"), "--no-shuffle"]
    assert "Starting over" not in cli("tokenize", source, "--output", out, *options).err
    assert documents(out) == reference(texts, asset("smollm2"), after=[2])


@pytest.mark.parametrize("name", ["gpt2", "pythia", "mistral", "t5"])
def test_these_need_no_screen(name):
    assert engine_for(name)._fast.disputed == ""


@pytest.mark.parametrize("count", [0, 1, 14, 300])
def test_the_screen_finds_exactly_the_texts_with_a_listed_character(count):
    chance = random.Random(count)
    alphabet = [chr(chance.randrange(0x80, limit)) for limit in [0x100, 0xD800, 0x20000] * 400]
    listed = set(alphabet[:count])
    pieces = [*alphabet, "\ud800", *"abc " * 500]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(3000)]
    screen = Screen("".join(listed))
    assert screen.find(texts) == [i for i, text in enumerate(texts) if listed & set(text)]
    assert screen.find(["plain"]) == screen.find([]) == []


def test_an_engine_that_fails_a_probe_is_not_admitted(monkeypatch):
    honest = Fastokens.encode
    monkeypatch.setattr(
        Fastokens, "encode", lambda self, texts: honest(self, [t.replace("\r", "") for t in texts])
    )
    assert engine_for("gpt2").name == "tokenizers"


def test_an_engine_that_fails_on_nearly_everything_is_not_admitted(monkeypatch):
    honest = Fastokens.encode
    monkeypatch.setattr(Fastokens, "encode", lambda self, ts: honest(self, [None] if ts[0] else ts))
    assert engine_for("gpt2").name == "tokenizers"


def test_a_byte_with_no_token_is_left_to_the_reference():
    texts = ["one", "a\x04b", "two"]
    assert encode(engine_for("smollm2"), texts) == reference(texts, asset("smollm2"), after=())


def test_a_failure_leaves_the_other_documents_with_the_fast_engine(monkeypatch):
    engine, honest = engine_for("smollm2"), Fastokens.encode

    def fragile(self, texts):
        if "bad" in texts:
            raise RuntimeError("no")
        return honest(self, texts)

    monkeypatch.setattr(Fastokens, "encode", fragile)
    seen = spy(monkeypatch, Reference)
    texts = ["one", "bad", DISPUTED[0], "two"]
    assert encode(engine, texts) == reference(texts, asset("smollm2"), after=())
    assert seen == ["bad", DISPUTED[0]]


def random_ids(lengths):
    values = np.random.default_rng(0).integers(0, 50_000, sum(lengths), np.uint32)
    return Ragged(values, bounds_of(lengths))


def test_the_sample_does_not_depend_on_batches_or_order(monkeypatch):
    monkeypatch.setattr("tokenbeam.tokenizer.engines.sample.ONE_IN", 10)
    chance = random.Random(0)
    lengths = chance.choices([0, 1, 2, 30, 9000], k=600)
    ids, texts = random_ids(lengths), [PROSE[: 4 * length] for length in lengths]
    whole = dict(sample(texts, ids))
    assert len({text for text in whole.values() if len(text) == WINDOW}) > 10
    for size in (1, 7, 250):
        order, found = chance.sample(range(600), 600), {}
        for at in range(0, 600, size):
            batch = order[at : at + size]
            chosen = sample([texts[i] for i in batch], ids.take(np.array(batch)))
            found |= {batch[i]: text for i, text in chosen}
        assert found == whole


@pytest.mark.parametrize(("length", "count"), [(3, 1_000_000), (40_000, 400)])
def test_the_sample_is_its_stated_share_of_the_text(monkeypatch, length, count):
    one_in = min(ONE_IN, count // 10)
    monkeypatch.setattr("tokenbeam.tokenizer.engines.sample.ONE_IN", one_in)
    chosen = sample(["word" * length] * count, random_ids([length] * count))
    share = sum(len(text) for _, text in chosen) / (4 * length * count)
    assert 0.7 < share * one_in < 1.3


def test_the_same_documents_fail_the_check_in_any_batch(monkeypatch):
    engine, honest = engine_for("gpt2"), Fastokens.encode
    monkeypatch.setattr("tokenbeam.tokenizer.engines.sample.ONE_IN", 10)
    monkeypatch.setattr(Fastokens, "encode", lambda self, ts: honest(self, [t + "!" for t in ts]))

    def fails(texts):
        try:
            engine.encode(texts)
        except EngineMismatch:
            return True
        return False

    texts = [PROSE[at : at + 80] for at in range(0, 16_000, 80)]
    caught = [text for text in texts if fails([text])]
    passed = [text for text in texts if text not in caught]
    assert caught and not fails(passed)
    assert all(fails([*passed, text]) for text in caught)


@pytest.mark.parametrize(("name", "unit"), [("t5", "a"), ("t5", "㌖"), ("bert", "。")])
def test_a_giant_word_fails_alone(monkeypatch, name, unit):
    """The second is short until it is normalized, and the third is costly for its many pieces."""
    monkeypatch.setattr("tokenbeam.tokenizer.engines.word_cache._LONGEST_WORD", 120_000)
    monkeypatch.setattr("tokenbeam.tokenizer.engines.splintr._GIANT_WORD", 40_000)
    texts = ["first", unit * (130_000 if unit == "a" else 45_000), "b" * 100_000]
    ids, failures = engine_for(name).encode(texts)
    assert list(failures) == [1] and "characters with no space" in failures[1]
    assert [ids[0].tolist(), ids[2].tolist()] == reference(texts[::2], asset(name), after=())


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_words_on_both_sides_of_the_limit_fit_a_worker():
    program = f"""
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.resolve import load_tokenizer
engine = load_engine(load_tokenizer({asset("t5")!r}))
ids, failures = engine.encode(["a" * 7_900_000, "a" * 3_990_000])
print(*failures, len(ids[1]), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=REPOSITORY)
    failed, tokens, peak_kb = map(int, output.split())
    assert (failed, tokens) == (0, 3_990_001)
    assert peak_kb < 1_100_000
