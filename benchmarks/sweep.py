"""Compares the fast engines with the reference on every Unicode character, in several contexts.

Real vocabularies seldom merge across a rare character, and so hide where a text was split. Besides
the test tokenizers, each known pattern is therefore swept with a vocabulary that shows every split.
"""

import argparse
import json
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tests import assets
from tokenbeam.tokenizer.engine import admit
from tokenbeam.tokenizer.engines.interface import FastEngine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import Reference
from tokenbeam.tokenizer.resolve import load_tokenizer

# Beside letters, digits, punctuation and spaces; in a contraction; and among combining marks.
CONTEXTS = ["a{0}a", "A{0}A", "1{0}1", ".{0}.", "  {0} \n{0}\n", "a'{0}a", "a\u0315{0}{0}\u0323"]
SHORT_CONTEXTS = ["a{0}1.{0} "]
# The planes that have characters, and those that are unassigned or for private use.
USED = [range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xE1000)]
UNUSED = [range(0x40000, 0xE0000), range(0xE1000, 0x110000)]
# One of each distinct pattern, normalizer and reference.
TOKENIZERS = ["gpt2", "pythia", "smollm2", "llama3", "mistral", "t5", "xlm-roberta", "bert"]
TOKENIZERS += ["mistral-sentencepiece"]
ENCODINGS = ["r50k_base", "cl100k_base", "o200k_base"]

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _cased(suffix: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


# Each is a list of splits. fastokens has a scanner of its own for all but the last.
PATTERNS = {
    "llama3": [assets.LLAMA3_PATTERN],
    "qwen2": [assets.LLAMA3_PATTERN.replace("{1,3}", "")],
    "qwen3.5": [
        _SUFFIX
        + rf"|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
    ],
    "o200k": [_cased(_SUFFIX + "?", r"\p{N}{1,3}")],
    "tekken": [_cased("", r"\p{N}")],
    "deepseek": [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+"
        "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
        "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
    "other": [r"(?i:k|s+|[abc])|\d+|\p{Lu}\p{Ll}*|[\p{P}\p{S}]+|.\p{M}|\s+(?!\S)"],
}


def revealing(
    steps: list[pre_tokenizers.PreTokenizer], normalizer: normalizers.Normalizer | None = None
) -> FrozenTokenizer:
    """A byte-level tokenizer that merges any byte with the ASCII of the contexts, on both sides."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    neighbours = "aA1.'ĠĊ"  # the last two spell a space and a line feed
    merges = sorted({pair for a in neighbours for b in alphabet for pair in ((a, b), (b, a))})
    vocab = {token: id for id, token in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.Sequence(steps)
    return load_tokenizer(tokenizer)


def revealing_characters(name: str, **normalizer: bool) -> FrozenTokenizer:
    """A test tokenizer's steps, with a vocabulary that has a token for every character in use."""
    whole = json.loads((assets.ROOT / name / "tokenizer.json").read_text())
    characters, model = list(map(chr, chain(*USED))), whole["model"]
    if "unk_id" in model:
        model["vocab"] = [*model["vocab"][:4], *([one, -9.0] for one in characters)]
    else:
        pieces = ["[UNK]", *characters, *(f"##{one}" for one in characters)]
        model["vocab"] = {piece: id for id, piece in enumerate(pieces)}
    whole["normalizer"] |= normalizer
    whole |= {"added_tokens": [], "post_processor": None}
    tokenizer = Tokenizer.from_str(json.dumps(whole))
    tokenizer.add_special_tokens(["<unk>" if "unk_id" in model else "[UNK]"])
    return load_tokenizer(tokenizer)


def splits(*patterns: str) -> list[pre_tokenizers.PreTokenizer]:
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return [*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]


def revealing_tokenizers() -> dict[str, FrozenTokenizer]:
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return {
        **{f"{name} pattern": revealing(splits(*steps)) for name, steps in PATTERNS.items()},
        "gpt2 pattern": revealing([gpt2]),
        "single digits": revealing([pre_tokenizers.Digits(True), gpt2]),
        "runs of digits": revealing([pre_tokenizers.Digits(False), gpt2]),
        "NFC": revealing(splits(*PATTERNS["qwen2"]), normalizers.NFC()),
        "lower case": revealing([gpt2], normalizers.Lowercase()),
        "replaced spaces": revealing([gpt2], normalizers.Replace(Regex(r"\s+"), " ")),
    }


def _spell(character: str, contexts: Sequence[str]) -> str:
    text = "".join(context.format(character) for context in contexts)
    decomposed = unicodedata.normalize("NFD", character)
    return text if decomposed == character else text + decomposed


def _search(
    engine: FastEngine, reference: Reference, characters: str, contexts: Sequence[str]
) -> set[str]:
    """Tries the characters in one text, and if that differs or fails, each half of them."""
    texts = ["".join(_spell(character, contexts) for character in characters)]
    try:
        differs = not np.array_equal(engine.encode(texts).values, reference.encode(texts).values)
        if not differs:
            return set()
    except ValueError:  # a byte with no token, which sends a document to the reference
        differs = False
    found: set[str] = set()
    if half := len(characters) // 2:
        for part in (characters[:half], characters[half:]):
            found |= _search(engine, reference, part, contexts)
    return set(characters) if differs and not found else found


def differences(
    engine: FastEngine, reference: Reference, codes: Iterable[int], contexts: Sequence[str]
) -> set[str]:
    """The characters on which the bare engine gives other ids, with no screen before it."""
    characters = "".join(map(chr, codes))
    groups = (characters[at : at + 64] for at in range(0, len(characters), 64))
    return {found for group in groups for found in _search(engine, reference, group, contexts)}


def sweep(name: str, frozen: FrozenTokenizer) -> bool:
    """Prints the counts, and says whether every difference is one that the engine declares."""
    reference = Reference(frozen)
    engine = admit(reference)
    if engine is None:
        print(f"{name}: no fast engine was admitted")
        return False
    found = differences(engine, reference, chain(*USED), CONTEXTS)
    found |= differences(engine, reference, chain(*UNUSED), SHORT_CONTEXTS)
    missed = sorted(found - set(engine.disputed))
    print(
        f"{name}, by {engine.name}: {len(found)} characters differ, {len(engine.disputed)} go to "
        f"the reference, {len(missed)} are missed",
        *(f"U+{ord(c):04X}" for c in missed[:20]),
        flush=True,
    )
    return not missed


def main(only: Sequence[str] = ()) -> None:
    os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(assets.TIKTOKEN_CACHE))
    tokenizers = revealing_tokenizers()
    tokenizers |= {name: load_tokenizer(assets.ROOT / name) for name in TOKENIZERS}
    tokenizers |= {
        "every character, T5": revealing_characters("t5"),
        "every character, uncased BERT": revealing_characters("bert"),
        "every character, cased BERT": revealing_characters("bert", lowercase=False),
    }
    tokenizers |= {name: load_tokenizer(name) for name in ENCODINGS}
    print(f"{sum(map(len, USED + UNUSED)):,} characters for each tokenizer")
    failed = [name for name in only or tokenizers if not sweep(name, tokenizers[name])]
    if failed:
        sys.exit(f"The sweep failed for {', '.join(failed)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the names to sweep; all by default")
    main(parser.parse_args().only)
