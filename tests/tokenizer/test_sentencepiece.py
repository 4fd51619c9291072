"""Models that have only a SentencePiece file, against the `sentencepiece` library."""

import functools
import io
import json
import random
from pathlib import Path

import pytest
from msgspec.structs import replace
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from transformers import AutoTokenizer

import tokenbeam
from tests.support import CJK, PROSE, TEXTS, asset, documents, snapshot, write, write_jsonl
from tokenbeam.errors import TokenbeamError
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.engines.fastokens import Fastokens
from tokenbeam.tokenizer.reference import Reference, covering
from tokenbeam.tokenizer.resolve import load_tokenizer

LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
SYMBOLS = ["<sep>", "<sep>x", "\t", "\n\n", "▁▁", "▁▁▁", "é"]
FAST = {
    "llama": LLAMA,
    "symbols": LLAMA | {"user_defined_symbols": SYMBOLS},
    "no prefix": LLAMA | {"user_defined_symbols": SYMBOLS, "add_dummy_prefix": False},
}
OTHER = {
    "unigram": {"user_defined_symbols": ["<sep>"]},
    "normalizing": {"model_type": "bpe"},
    "squeezing": LLAMA | {"remove_extra_whitespaces": True},
    "characters": {"model_type": "char"},
}
PARTS = [" ", "  ", " " * 7, "▁", "\n", "a", "the", "ee", "==", "1", "\0", "\xa0", "ﬁ", "😀", "春"]
PARTS += [*SYMBOLS, "<s>", "</s>", "<unk>", "<0x41>", "<"]
CHANCE = random.Random(0)
AWKWARD = [
    "",
    "def f(x):\n    return x",
    *(a + " " * n + b for n in range(40) for a in ("", "a") for b in ("", "b", "\n")),
    *("".join(CHANCE.choices(PARTS, k=CHANCE.randrange(1, 9))) for _ in range(1500)),
    *TEXTS[:60],
    *CJK,
]


@functools.cache
def model(kind):
    if kind == "mistral":
        return Path(asset("mistral-sentencepiece/tokenizer.model")).read_bytes()
    SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE[:60_000].splitlines()),
        model_writer=(file := io.BytesIO()),
        vocab_size=700,
        num_threads=1,
        minloglevel=2,
        **(FAST | OTHER)[kind],
    )
    return file.getvalue()


def library(kind):
    return SentencePieceProcessor(model_proto=model(kind))


@pytest.fixture
def folder(tmp_path):
    def make(kind, **config):
        write(tmp_path / "model/tokenizer.model", model(kind))
        write(tmp_path / "model/tokenizer_config.json", json.dumps(config))
        return tmp_path / "model"

    return make


def lists(ids):
    return [ids[i].tolist() for i in range(len(ids))]


@pytest.mark.parametrize("kind", ["mistral", *FAST, *OTHER])
def test_ids_are_the_librarys(folder, kind):
    frozen, expected = load_tokenizer(folder(kind)), library(kind).encode(AWKWARD)
    reference = Reference(frozen)
    assert lists(reference.encode(AWKWARD)) == expected
    assert load_engine(frozen).name == ("sentencepiece" if kind in OTHER else "fastokens")
    if kind not in OTHER:
        assert lists(Fastokens(reference.definition).encode(AWKWARD)) == expected


@pytest.mark.parametrize("kind", ["mistral", "unigram"])
def test_a_dataset_keeps_the_model(cli, folder, tmp_path, out, kind):
    texts, path = ["def f(x):\n    return x", " a", "b  c"], folder(kind) / "tokenizer.model"
    source = write_jsonl(tmp_path / "a.jsonl", texts)
    cli("tokenize", source, "--output", out, "--tokenizer", path, "--no-shuffle")
    expected = library(kind).encode(texts, add_bos=True, add_eos=True)
    assert documents(out) == expected
    cli("verify", out, "--against-source")
    cli("convert", out, "--output", tmp_path / "again", "--format", "megatron")
    original, dataset = load_tokenizer(path), tokenbeam.open(tmp_path / "again")
    for kept in (dataset.tokenizer, load_tokenizer(out / "tokenizer")):
        assert (kept.identity, kept.files()) == (original.identity, original.files())
        assert Reference(kept).name == "sentencepiece"
    loaded = AutoTokenizer.from_pretrained(out / "tokenizer")
    assert loaded.decode(expected[0], skip_special_tokens=True) == library(kind).decode(expected[0])

    write(out / "tokenizer/tokenizer.model", model("llama"))
    with pytest.raises(TokenbeamError, match="not the one that the manifest names"):
        _ = tokenbeam.open(out).tokenizer


def test_a_model_on_the_hub(hub, folder):
    frozen = load_tokenizer(folder("llama"))
    hub.add("org/bare", snapshot(folder("llama")))
    hub.add("org/kept", frozen.files())
    for name in ("org/bare", "org/kept"):
        assert load_tokenizer(name).identity == frozen.identity


@pytest.mark.parametrize("kind", ["llama", "symbols", "unigram"])
def test_added_tokens_of_the_config(folder, kind):
    added = {"700": {"content": "<tool>"}, "701": {"content": "<end>", "special": True}}
    frozen = load_tokenizer(folder(kind, added_tokens_decoder=added, eos_token="<end>"))
    assert (frozen.special["eos"].id, frozen.vocab_size) == (701, 702)
    encode, text = library(kind).encode, "春 a<tool> b<sep>c<end></s>"
    start = [*encode("春 a"), 700]
    for tokenizer, expected in [
        (frozen, start + encode(" b<sep>c<end></s>")),
        (replace(frozen, keeps_special=True), [*start, *encode(" b<sep>c"), 701, 2]),
    ]:
        for reference_only in (False, True):
            assert lists(load_engine(tokenizer, reference_only).encode([text])[0]) == [expected]
        assert load_engine(tokenizer).name == ("sentencepiece" if kind in OTHER else "fastokens")


@pytest.mark.parametrize("kind", ["symbols", "unigram"])
def test_a_symbol_that_is_special_stays_text(folder, kind):
    frozen, id = load_tokenizer(folder(kind, eos_token="<sep>")), library(kind)["<sep>"]
    for reference_only in (False, True):
        ids, _ = load_engine(frozen, reference_only).encode(["a<sep>b"])
        assert id not in ids.values
        ids, _ = load_engine(replace(frozen, keeps_special=True), reference_only).encode(
            ["a<sep>b"]
        )
        assert lists(ids) == library(kind).encode(["a<sep>b"])


def test_t5s_sentinels_are_numbered_backwards(folder):
    frozen = load_tokenizer(folder("unigram", tokenizer_class="T5Tokenizer", extra_ids=3))
    ids = Reference(replace(frozen, keeps_special=True)).encode(["<extra_id_0><extra_id_2>"])
    assert lists(ids) == [[702, 700]]


def test_the_config_can_turn_bos_off(folder):
    assert load_tokenizer(folder("llama")).adds_bos
    assert not load_tokenizer(folder("llama", add_bos_token=False)).adds_bos


def test_a_class_that_shifts_ids_is_refused(folder):
    with pytest.raises(TokenbeamError, match="may change the ids"):
        load_tokenizer(folder("unigram", tokenizer_class="XLMRobertaTokenizer"))


def test_a_model_covers_its_conversion_by_transformers():
    new, old = map(load_tokenizer, (asset("mistral-sentencepiece"), asset("mistral")))
    assert covering(old, new) is new and covering(new, old) is new
