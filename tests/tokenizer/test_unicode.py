"""Every character on which a fast engine differs is one that it declares, or its rules refuse.

benchmarks/sweep.py runs the whole sweep. Here it covers the characters most likely to differ.
"""

import functools
import unicodedata
from itertools import chain, groupby

import pytest
import tiktoken
from tokenizers import Regex, normalizers, pre_tokenizers

from benchmarks import sweep
from tests.support import asset
from tokenbeam.tokenizer.engine import Engine, admit
from tokenbeam.tokenizer.engines.fastokens import Fastokens
from tokenbeam.tokenizer.reference import Reference
from tokenbeam.tokenizer.resolve import load_tokenizer

USED = "".join(map(chr, chain(*sweep.USED)))
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co"
NEWEST_NUMERALS = {*map(chr, [*range(0x11DE0, 0x11DEA), *range(0x16FF4, 0x16FF7)])}
revealing_tokenizers = functools.cache(sweep.revealing_tokenizers)


@functools.cache
def likeliest():
    """Both ends of each run of one category, and a regular sample of the planes in use."""
    runs = [list(run) for _, run in groupby(USED, unicodedata.category)]
    ends = {ord(c) for run in runs for c in (run[0], run[-1])}
    return sorted({*ends, *range(0x100), *map(ord, USED[::97]), *map(ord, NEWEST_NUMERALS)})


@pytest.mark.parametrize("name", [*revealing_tokenizers(), *sweep.TOKENIZERS, *sweep.ENCODINGS])
def test_an_engine_declares_every_character_that_it_differs_on(name):
    frozen = revealing_tokenizers().get(name)
    reference = Reference(frozen or load_tokenizer(name if "_base" in name else asset(name)))
    engine = admit(reference)
    assert sweep.differences(engine, reference, likeliest(), sweep.CONTEXTS) <= set(engine.disputed)


def test_the_sweep_finds_the_known_differences():
    reference = Reference(revealing_tokenizers()["single digits"])
    found = sweep.differences(admit(reference), reference, likeliest(), sweep.CONTEXTS)
    assert found >= {"\u180e", *NEWEST_NUMERALS}


def outside(pattern):
    """The characters that the reference's regex engine does not match."""
    return normalizers.Replace(Regex(pattern + "+"), "").normalize_str(USED)


@pytest.mark.parametrize("pattern", [r"\s", r"\d", *(rf"\p{{{c}}}" for c in CATEGORIES.split())])
def test_regex_engines_have_the_same_tables(pattern):
    """This is why a pattern that no test names needs no sweep of its own."""
    expected = outside(pattern)
    remove = pre_tokenizers.Split(Regex(pattern + "+"), "removed")
    reference = Reference(sweep.revealing([remove, *sweep.splits()]))
    engine = admit(reference)
    bare = Fastokens(Reference(sweep.revealing(sweep.splits())).definition)
    undisputed = dict.fromkeys(map(ord, engine.disputed))
    got = engine.encode([USED.translate(undisputed)]).values
    # Splits change the merges, so only the bytes that remain are compared.
    assert spelled(reference, got) == spelled(
        reference, bare.encode([expected.translate(undisputed)]).values
    )

    ranks = {bytes([byte]): byte for byte in range(256)}
    rust = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    assert set(rust.decode(rust.encode_ordinary(USED))) == set(USED) - set(expected)


def spelled(reference, ids):
    tokens = list(map(reference.model.id_to_token, range(ids.max() + 1)))
    return "".join(map(tokens.__getitem__, ids.tolist()))


def test_the_newest_numerals_are_found_in_every_plane():
    runs = pre_tokenizers.Digits(False).pre_tokenize_str(outside(r"\p{N}"))
    numerals = {c for run, _ in runs[1::2] for c in run}
    engine = admit(Reference(revealing_tokenizers()["single digits"]))
    assert numerals == set(engine.disputed) - {"\u180e"}


@pytest.mark.parametrize(
    ("pattern", "normalizer", "text"),
    [
        (r"(?i:ff)", None, "aﬀa"),
        (r"(?i:\p{Lm})|(?i:ǰ)", None, "aj\u030ca"),
        (r"q{2}?z", None, "aza"),
        (r"\s", normalizers.Replace("ж", "\u180e"), "aжa"),
    ],
)
def test_a_difference_that_no_screen_could_catch_rules_the_engine_out(pattern, normalizer, text):
    frozen = sweep.revealing(sweep.splits(pattern), normalizer)
    reference = Reference(frozen)
    expected = reference.encode([text]).values.tolist()
    assert Fastokens(reference.definition).encode([text]).values.tolist() != expected
    assert Engine(frozen, False).encode([text])[0].values.tolist() == expected


@pytest.mark.parametrize(
    ("pattern", "text"), [(r"[ж~~ю]z|[\s\S]", "~z"), (r"[^\p{Me}]", "a\u0488z")]
)
def test_patterns_that_tiktoken_reads_in_its_own_way(pattern, text):
    """It has set operations in classes, and drops text that the pattern does not match."""
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"~z": 256}
    special = {"<|endoftext|>": 257}
    encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    ids, _ = Engine(load_tokenizer(encoding), False).encode([text])
    assert ids.values.tolist() == encoding.encode_ordinary(text)
