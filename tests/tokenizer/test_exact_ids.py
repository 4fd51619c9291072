"""Ids equal those of the reference libraries, called directly, for every family of tokenizer."""

import functools
import json
import random
import sys
from pathlib import Path

import pytest
import tiktoken.load
from tokenizers import Tokenizer, models, pre_tokenizers

from tests import assets
from tests.environments import REPOSITORY
from tests.support import (
    CJK,
    PROSE,
    asset,
    documents,
    manifest_of,
    reference,
    write_jsonl,
)
from tokenbeam.core.ragged import Ragged
from tokenbeam.errors import EngineMismatch
from tokenbeam.tokenizer import engine as engines
from tokenbeam.tokenizer.resolve import load_tokenizer

ENGINES = {
    **dict.fromkeys(["gpt2", "pythia", "smollm2", "roberta", "llama3", "mistral"], "fastokens"),
    **dict.fromkeys(["r50k_base", "cl100k_base", "o200k_base"], "fastokens"),
    **dict.fromkeys(["t5", "flan-t5", "xlm-roberta", "bert", "minilm"], "splintr"),
}
AWKWARD = [
    *"  \n\n\t\r\x0b\x0c\x00\x1f\x85\xa0\xad\u2003\u2028\u200b\u200d\u3000\ufeff\ufffd▁",
    *"\u0301\u0338\u0600\u0d4e\U000110bd\uff9e\u0e33\u1100\u1161\u11a8🇩🇪👍🏽",
    *"aZ9'.=<-#İßΣς½²٣ﬁ中。ſK",
    *[
        "'s",
        "'LL",
        "   ",
        "\r\n",
        "the",
        " the",
        "123456",
        "##ing",
        "\u180e",
        "\U00011de0",
        "x" * 120,
    ],
]


@functools.cache
def probes(kind):
    if kind == "prose":
        return [PROSE[at : at + 5000] for at in range(0, 150_000, 5000)]
    if kind == "code":
        return [
            path.read_text() for path in sorted((REPOSITORY / "tokenbeam" / "corpus").glob("*.py"))
        ]
    if kind == "cjk":
        return [*CJK, " ".join(CJK) * 20]
    if kind == "unicode":
        # All of the planes in use for scripts, and one in 97 of the rest.
        codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE0200)]
        chars = list(map(chr, [*codes, *range(0x20000, sys.maxunicode, 97)]))
        return [
            "".join(f"a{c} {c}1" for c in chars[at : at + 64]) for at in range(0, len(chars), 64)
        ]
    chance = random.Random(0)
    return ["".join(chance.choices(AWKWARD, k=chance.randint(1, 12))) for _ in range(8000)]


@functools.lru_cache(1)
def load(name):
    return engines.Engine(load_tokenizer(name if name.endswith("_base") else asset(name)), False)


def encode(engine, texts):
    ids, failures = engine.encode(texts)
    assert not failures
    return [ids[i].tolist() for i in range(len(texts))]


@pytest.mark.parametrize("name", ENGINES)
def test_ids_equal_the_reference(name):
    engine = load(name)
    assert engine.name == ENGINES[name]
    for kind in ("prose", "code", "cjk", "unicode", "mixed"):
        texts = probes(kind)
        if name.endswith("_base"):
            expected = list(map(tiktoken.get_encoding(name).encode_ordinary, texts))
        else:
            expected = reference(texts, asset(name), after=())
        wrong = [text for text, a, b in zip(texts, encode(engine, texts), expected) if a != b]
        assert not wrong, (kind, len(wrong), ascii(min(wrong, key=len)))

    frozen = load_tokenizer(name if name.endswith("_base") else asset(name))
    special = {
        t["content"]: t["id"] for t in json.loads(frozen.definition)["added_tokens"] if t["special"]
    }
    spelled = [form.format(text) for text in special for form in ("{}", "one {} two", "one{}two")]
    made = {id for ids in encode(engine, spelled) for id in ids}
    unknown = frozen.special.get("unk")  # T5 has no "<", which is unknown in any text
    assert made & set(special.values()) <= {unknown and unknown.id}


def test_llama3_ranks_as_a_tiktoken_object():
    ranks = tiktoken.load.load_tiktoken_bpe(asset("llama3.tiktoken"))
    special = {"<|begin_of_text|>": 128000, "<|end_of_text|>": 128001}
    encoding = tiktoken.Encoding(
        "l3", pat_str=assets.LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens=special
    )
    frozen = load_tokenizer(encoding)
    texts = [*probes("prose"), *probes("unicode")[::7], *probes("mixed")]
    assert encode(engines.Engine(frozen, False), texts) == list(
        map(encoding.encode_ordinary, texts)
    )
    assert (frozen.special["bos"].id, frozen.special["eos"].id) == (128000, 128001)


def test_a_model_with_only_a_sentencepiece_file():
    import sentencepiece

    frozen = load_tokenizer(asset("mistral-sentencepiece"))
    own = sentencepiece.SentencePieceProcessor(
        model_file=asset("mistral-sentencepiece/tokenizer.model")
    )
    texts = [" ".join(text.split()) for text in probes("prose")] + CJK
    assert encode(engines.Engine(frozen, False), texts) == own.encode(texts)
    assert frozen.adds_bos


def test_the_file_wins_over_what_transformers_rebuilds():
    assert encode(load("smollm2"), ["a  1 b"]) == [[81, 256, 33, 278]]


def test_truncation_and_padding_are_off():
    assert [len(ids) for ids in encode(load("minilm"), ["word", "word " * 500])] == [1, 500]


def test_a_special_token_in_the_vocabulary_of_a_word_model_stays_text():
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "</s>": 1, "a": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["</s>"])
    assert encode(engines.Engine(load_tokenizer(tokenizer), False), ["a </s> a"]) == [[2, 0, 2]]


def test_dropout_is_off(tmp_path):
    definition = json.loads(Path(asset("gpt2/tokenizer.json")).read_bytes())
    definition["model"]["dropout"] = 0.5
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    engine = engines.Engine(load_tokenizer(tmp_path), False)
    assert encode(engine, [PROSE[:3000]]) == reference([PROSE[:3000]], asset("gpt2"), after=())


@pytest.mark.parametrize("name", ["t5", "xlm-roberta"])
def test_text_that_spells_splintrs_unknown_token_stays_text(name):
    texts = ["a<UNK>b <UNK>", "\uff1c\uff35\uff2e\uff2b\uff1e", "plain \U0010fffd"]
    engine, slow = (engines.Engine(load_tokenizer(asset(name)), only) for only in (False, True))
    assert encode(engine, texts) == encode(slow, texts)


@pytest.mark.parametrize("name", ["t5", "flan-t5", "bert"])
def test_the_word_cache_stays_right_when_it_fills(monkeypatch, name):
    monkeypatch.setattr(engines, "FAST_ENGINES", [engines.WordCache])
    monkeypatch.setattr("tokenbeam.tokenizer.engines.word_cache._CACHED_WORDS", 300)
    engine = engines.Engine(load_tokenizer(asset(name)), False)
    chance = random.Random(0)
    texts = probes("prose") + ["".join(chance.choices(AWKWARD, k=12)) for _ in range(500)]
    assert [encode(engine, [text])[0] for text in texts] == reference(texts, asset(name), after=())


@pytest.fixture
def lying_engine(monkeypatch):
    honest = engines.Fastokens.encode

    def encode(self, texts):
        ids = honest(self, texts)
        return Ragged(ids.values | 1, ids.bounds)

    monkeypatch.setattr(engines, "_passes_probes", lambda engine, reference: True)
    monkeypatch.setattr("tokenbeam.tokenizer.engines.sample.ONE_IN", 1)
    monkeypatch.setattr(engines.Fastokens, "encode", encode)
    engines._load.cache_clear()
    yield
    engines._load.cache_clear()


@pytest.mark.parametrize("length", [100, 50_000])
def test_an_engine_that_disagrees_is_caught(lying_engine, length):
    with pytest.raises(EngineMismatch):
        engines.Engine(load_tokenizer(asset("gpt2")), False).encode([PROSE[:length]])


def test_a_job_whose_engine_disagrees_ends_with_the_reference(lying_engine, cli, tmp_path, out):
    result = cli(
        "tokenize",
        write_jsonl(tmp_path / "a.jsonl", probes("prose")),
        "--output",
        out,
        "--no-shuffle",
    )
    assert "Starting over with the reference" in result.err
    assert documents(out) == reference(probes("prose"))
    assert manifest_of(out)["tokenizer"]["engine"] == "tokenizers"


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_million_spaces_are_tokenized_or_placed(cli, tmp_path, out, engine):
    texts = ["first", " " * 1_000_000 + "x"]
    source = write_jsonl(tmp_path / "a.jsonl", texts)
    result = cli(
        "tokenize",
        source,
        "--output",
        out,
        "--tokenizer",
        "r50k_base",
        "--engine",
        engine,
        "--no-shuffle",
        status=None,
    )
    if result.status:
        assert engine == "reference" and "a.jsonl, record 2: the tokenizer failed" in result.err
    else:
        assert documents(out) == reference(texts, asset("gpt2"), after=[50256])
