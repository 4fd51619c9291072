"""Tokenizers put together from many steps and flags: whichever engine takes one must be exact."""

import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from tests import assets
from tests.support import CJK, PROSE
from tests.tokenizer.test_exact_ids import AWKWARD, probes
from tokenbeam.tokenizer.engine import Engine
from tokenbeam.tokenizer.resolve import load_tokenizer

BYTES = p.ByteLevel(add_prefix_space=False, use_regex=False)
NORMALIZERS = [
    *[None] * 5,
    n.NFC(),
    n.NFKC(),
    n.Lowercase(),
    n.BertNormalizer(),
    n.BertNormalizer(handle_chinese_chars=False, lowercase=False),
    n.Replace(" ", "▁"),
    n.Replace(Regex(r"\s+"), " "),
    n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]),
    n.Sequence([n.NFD(), n.StripAccents(), n.Lowercase()]),
    n.Sequence([n.NFKC(), n.Replace(Regex(" {2,}"), " ")]),
]
PRE_TOKENIZERS = [
    None,
    BYTES,
    p.ByteLevel(add_prefix_space=False),
    p.ByteLevel(add_prefix_space=True),
    *(
        p.Sequence([p.Digits(single), p.ByteLevel(add_prefix_space=False)])
        for single in (False, True)
    ),
    *(
        p.Sequence([p.Split(Regex(pattern), behavior, invert), BYTES])
        for pattern, behavior, invert in [
            (assets.LLAMA3_PATTERN, "isolated", False),
            (assets.LLAMA3_PATTERN, "removed", True),
            (r" ?\w+|\d|\s+$|^\W", "isolated", False),
            (r" ?\w+|\s+", "isolated", False),
            (r" ?[^(\s|[.,!?。])]+", "isolated", False),
            (r"\p{Han}+|\s+", "isolated", False),
            (r"[$^\[\]<-]\p{L}+|[\p{P}\p{S}]+|(?i:k|s+)|.\p{M}", "isolated", False),
            (r"\s", "merged_with_next", False),
            (r"\d{1,3}", "contiguous", False),
        ]
    ),
    p.Split(" ", "merged_with_previous"),
    *(
        p.Metaspace("▁", scheme, split)
        for scheme in ("first", "always", "never")
        for split in (False, True)
    ),
    p.Sequence([p.WhitespaceSplit(), p.Metaspace()]),
    p.Whitespace(),
    p.WhitespaceSplit(),
    p.BertPreTokenizer(),
]
ADDED = ["<x>", "<x> ", "the", "  ", "\n\n\n", "Z9", "é"]


def make_tokenizer(chance):
    kind = chance.choice(["BPE"] * 4 + ["Unigram", "WordPiece"])
    settings = {"vocab_size": 700, "special_tokens": ["<unk>", "<eos>"], "show_progress": False}
    settings["initial_alphabet"] = p.ByteLevel.alphabet()
    if kind == "BPE":
        flags = {
            flag: chance.random() < 0.5 for flag in ("fuse_unk", "byte_fallback", "ignore_merges")
        }
        affix = chance.choice(
            [{}] * 6 + [{"end_of_word_suffix": "</w>"}, {"continuing_subword_prefix": "##"}]
        )
        model = models.BPE(unk_token=chance.choice([None, "<unk>"]), **flags, **affix)
        trainer = trainers.BpeTrainer(**settings, **affix)
    elif kind == "Unigram":
        model, trainer = models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **settings)
    else:
        model, trainer = models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**settings)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = (
        chance.choice(NORMALIZERS),
        chance.choice(PRE_TOKENIZERS),
    )
    tokenizer.train_from_iterator(
        [*PROSE[:8000].splitlines(True), *CJK, *probes("mixed")[:200]], trainer
    )
    if kind == "BPE" and flags["byte_fallback"]:
        definition = json.loads(tokenizer.to_str())
        vocab = definition["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
        tokenizer = Tokenizer.from_str(json.dumps(definition))
    for text in chance.sample(ADDED, chance.choice([0, 0, 1, 3])):
        flags = {
            flag: chance.random() < 0.3
            for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")
        }
        tokenizer.add_tokens([AddedToken(text, **flags)])
    return tokenizer


def differences(seed):
    chance = random.Random(seed)
    frozen = load_tokenizer(make_tokenizer(chance))
    fast, reference = Engine(frozen, False), Engine(frozen, True)
    pieces = [*AWKWARD, *[*ADDED, "<eos>", " ", " a"] * 3]
    texts = ["".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(600)]
    for text in [*texts, PROSE[8000:12_000], *CJK]:
        got, expected = (engine.encode([text])[0].values.tolist() for engine in (fast, reference))
        if got != expected:
            yield fast.name, frozen, text, got, expected


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_every_engine_agrees_with_the_reference(first):
    assert not [found for seed in range(first, first + 50) for found in differences(seed)]
