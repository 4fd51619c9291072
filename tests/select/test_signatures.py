"""Signatures beside the exact Jaccard similarity of the texts."""

import base64
import functools
import random
from pathlib import Path

import numpy as np
import pytest

import tokenbeam
from benchmarks import planted
from tests.support import PROSE, asset, reference, small_tokenizer, write_jsonl
from tokenbeam.core.ragged import Ragged
from tokenbeam.select.dedup.signatures import bands, sign, similarity
from tokenbeam.tokenizer.frozen import freeze

WORDS = PROSE.split()


@functools.cache
def frozen(folder):
    return freeze("test", {"tokenizer.json": Path(folder, "tokenizer.json").read_bytes()})


def signed(texts, name="gpt2"):
    folder = asset(name) if name else small_tokenizer()
    return sign(Ragged.of(reference(texts, folder, after=())), frozen(folder))


def score(first, second, name="gpt2"):
    return similarity(*signed([first, second], name)[:, None])[0]


def passages(words, count):
    return [" ".join(WORDS[at : at + words]) for at in range(0, words * count, words)]


def letters(seed, first, kinds, count=3000):
    return "".join(chr(first + n) for n in random.Random(seed).choices(range(kinds), k=count))


@pytest.mark.parametrize("name", ["gpt2", "llama3", "mistral", "t5", "bert"])
def test_case_and_spacing_do_not_count(name):
    text = " ".join([word for word in WORDS if word.isalpha() and word.isascii()][:300])
    for other in (text.upper(), text.title(), "\n " + text.replace(" ", "  \n ")):
        assert score(text, other, name) == 1
    assert score(text, text.replace(" ", ", "), name) < 0.05, "but punctuation does"
    assert score("Good morning", "GOOD   MORNING\n", name) == 1


def test_a_signature_depends_on_its_document_alone():
    texts = ["", " ", "a", "?!", "x" * 500, PROSE[:400_000], "", *passages(7, 9), *passages(90, 9)]
    together = signed(texts, None)
    for text, signature in zip(texts, together):
        assert (signed([text], None)[0] == signature).all()
    keys = np.vstack([bands(row[None], 0.8) for row in together])
    assert (bands(together, 0.8) == keys).all()
    assert len(signed([], None)) == len(bands(together[:0], 0.8)) == 0


def test_the_end_of_a_long_document_is_signed_as_its_start_is():
    first, second = PROSE[:300_000] * 2, PROSE[300_000:]
    assert score(f"{first} {second}", f"{second} {first}") > 0.98


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: letters(seed, 0x4E00, 2000),
        lambda seed: letters(seed, 0x0E01, 45),
        lambda seed: letters(seed, 0x21, 15),
        lambda seed: base64.b64encode(random.Random(seed).randbytes(2000)).decode(),
        lambda seed: "".join(f"\n{' ' * 60}{word}" for word in passages(300, 3)[seed].split()),
    ],
    ids=["Chinese", "Thai", "punctuation", "Base64", "indented"],
)
def test_text_that_is_not_prose(make):
    header, text = passages(30, 9)[8], make(1)
    assert score(f"{header} {text}", f"{header} {make(2)}") < 0.3
    assert score(text, text[:1000] + text[1010:]) > 0.9


@pytest.mark.parametrize("words", [1, 5, 6, 12, 20])
def test_short_documents_do_not_match_by_chance(words):
    chance, vocabulary = random.Random(0), sorted({w.lower() for w in WORDS if w.isalpha()})
    texts = sorted({" ".join(chance.choices(vocabulary, k=words)) for _ in range(3000)})
    signatures = signed(texts)
    assert similarity(signatures[1:], signatures[:-1]).max() < 0.2
    keys = bands(signatures, 0.8)
    assert len(np.unique(keys)) == keys.size


@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.8, 0.9, 0.95, 1])
@pytest.mark.parametrize("words", [30, 300])
def test_estimates_are_close_and_similar_pairs_share_a_band(threshold, words):
    chance, texts = random.Random(0), passages(words, 200)
    copies = [planted.edited(text, chance, chance.uniform(0, 1.1 - threshold)) for text in texts]
    exact = np.array([planted.jaccard(*pair) for pair in zip(texts, copies)])
    first, second = signed(texts), signed(copies)
    errors = similarity(first, second) - exact
    assert abs(errors.mean()) < 0.02 and errors.std() < 0.05
    shares = (bands(first, threshold) == bands(second, threshold)).any(axis=1)
    assert shares[exact >= threshold].mean() > 0.93


@pytest.mark.parametrize(
    "make",
    [
        lambda: passages(200, 300),
        lambda: planted.function_calls(WORDS, 2000),
        lambda: planted.books(passages(900, 60)[1:], licence=passages(900, 1)[0]),
    ],
    ids=["pages", "function calls", "books"],
)
def test_the_job_finds_planted_copies_and_removes_nothing_unlike(make, tmp_path, out):
    texts, pairs = planted.with_copies(make(), 300)
    source = write_jsonl(tmp_path / "a.jsonl", texts)
    tokenbeam.tokenize(source, out, tokenizer=asset("gpt2"), dedup="near", workers=1)
    result = planted.judge(texts, pairs, out)
    assert result.close_pairs > 20 and result.found >= 0.97 * result.close_pairs
    assert result.least >= 0.6 and result.least_by_words >= 0.6
    assert result.originals_removed <= 0.05 * len(texts), "pydoc repeats a few passages"
