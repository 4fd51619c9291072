"""Text that spells a special token, for a tokenizer that keeps such tokens."""

import pytest
import tiktoken
from msgspec.structs import replace
from tokenizers import Tokenizer

from tests.support import asset
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.reference import special_texts
from tokenbeam.tokenizer.resolve import load_tokenizer


def spelling(frozen):
    shapes = ("{0}", "a{0}b", "a {0} b", "{0}{0}  {0}\n", " {0}a")
    return [shape.format(text) for text in special_texts(frozen)[:6] for shape in shapes]


def ids_of(frozen, texts, reference_only):
    ids, failures = load_engine(frozen, reference_only).encode(texts)
    assert not failures
    return [ids[i].tolist() for i in range(len(texts))]


@pytest.mark.parametrize("reference_only", [False, True])
@pytest.mark.parametrize("name", ["smollm2", "roberta", "mistral", "t5", "bert", "r50k_base"])
def test_kept_special_tokens_are_the_librarys(name, reference_only):
    plain = load_tokenizer(name if name == "r50k_base" else asset(name))
    frozen, texts = replace(plain, keeps_special=True), spelling(plain)
    if frozen.pattern:
        expected = tiktoken.get_encoding(name).encode_batch(texts, allowed_special="all")
    else:
        library = Tokenizer.from_file(asset(f"{name}/tokenizer.json"))
        expected = [library.encode(text, add_special_tokens=False).ids for text in texts]
    assert len(expected[0]) == 1
    assert ids_of(frozen, texts, reference_only) == expected
    assert frozen.identity != plain.identity


def test_the_spellings_leave_out_ordinary_added_tokens():
    assert special_texts(load_tokenizer(asset("pythia"))) == ["<|endoftext|>", "<|padding|>"]
