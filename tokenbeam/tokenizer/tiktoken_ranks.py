"""tiktoken's encodings as `tokenizer.json`, and back."""

import base64
import json
from typing import TYPE_CHECKING, Any

import msgspec

from tokenbeam.tokenizer.configs import Configs

if TYPE_CHECKING:
    import tiktoken

# Byte-level BPE spells each byte as one visible character.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SPELLING = {byte: byte for byte in _VISIBLE} | {
    byte: 0x100 + n for n, byte in enumerate(sorted(set(range(0x100)) - set(_VISIBLE)))
}
BYTE_OF_CHARACTER = {char: byte for byte, char in _SPELLING.items()}

# tiktoken writes these two patterns with possessive quantifiers, which other engines misread or
# run slowly. Their first forms give the same ids with the vocabularies that were trained on them.
_GPT2 = r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"""
_CL100K = (
    r"""'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"""
    r"""| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"""
)
_FIRST_CL100K = (
    r"""(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"""
    r"""| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"""
)


def pre_tokenizer_for(pattern: str) -> dict[str, Any]:
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    if pattern == _GPT2:
        return step | {"use_regex": True}
    regex = {"Regex": _FIRST_CL100K if pattern == _CL100K else pattern}
    split = {"type": "Split", "pattern": regex, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, step | {"use_regex": False}]}


def last_merge(token: str, vocab: dict[str, int]) -> list[str] | None:
    """The two pieces that BPE joins to form a token, if it can form it."""
    pieces = list(token)
    while len(pieces) > 2:
        pairs = map(str.__add__, pieces, pieces[1:])
        ranks = [vocab.get(pair, len(vocab) << 8) for pair in pairs]
        i = ranks.index(min(ranks))
        pieces[i : i + 2] = [pieces[i] + pieces[i + 1]]
        if pieces[i] not in vocab:
            return None
    return pieces if len(pieces) == 2 else None


def to_files(encoding: "tiktoken.Encoding") -> dict[str, bytes]:
    by_rank = sorted(encoding._mergeable_ranks.items(), key=lambda item: item[1])
    vocab = {token.decode("latin-1").translate(_SPELLING): rank for token, rank in by_rank}
    merges = [pair for token in vocab if (pair := last_merge(token, vocab))]
    special = {id: text for text, id in reversed(encoding._special_tokens.items())}
    # fastokens wants every id to have a token. No text can spell one with a space in it.
    taken = {*vocab.values(), *special}
    others = special | {id: f"<unused {id}>" for id in range(max(taken)) if id not in taken}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    definition = {
        "version": "1.0",
        "added_tokens": [
            {"id": id, "content": text, "special": True, **flags}
            for id, text in sorted(special.items())
        ],
        "pre_tokenizer": pre_tokenizer_for(encoding._pat_str),
        "decoder": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
        "model": {
            "type": "BPE",
            "ignore_merges": len(merges) + 256 < len(vocab),
            "vocab": vocab | {text: id for id, text in sorted(others.items())},
            "merges": merges,
        },
    }
    names = special.values()
    config = {
        "bos_token": next(
            (t for t in ("<|begin_of_text|>", "<|startoftext|>") if t in names), None
        ),
        "eos_token": next((t for t in ("<|endoftext|>", "<|end_of_text|>") if t in names), None),
        "tokenbeam": {"tiktoken_pattern": encoding._pat_str},
    }
    return {
        "tokenizer.json": msgspec.json.encode(definition),
        "tokenizer_config.json": json.dumps(config).encode(),
    }


def file_to_files(data: bytes, configs: Configs) -> dict[str, bytes]:
    """A file of ranks, whose pattern and special tokens only the configs can give."""
    import tiktoken

    if not (pattern := configs.ours.get("tiktoken_pattern")):
        raise ValueError(
            "it holds tiktoken's ranks, which do not say how text is split. Give the model's "
            "tokenizer.json, or put the pattern in a tokenizer_config.json beside the file: "
            '{"tokenbeam": {"tiktoken_pattern": "..."}}. Its special tokens go in '
            'added_tokens.json: {"<|endoftext|>": 50256}.'
        )
    lines = map(bytes.split, data.strip().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    special = {token["content"]: token["id"] for token in configs.added_tokens()}
    if not set(ranks.values()).isdisjoint(special.values()):
        raise ValueError("its config files give a special token an id that the ranks use.")
    files = to_files(
        tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    )
    config = json.loads(files["tokenizer_config.json"]) | configs.tokenizer
    config |= {f"{role}_token": text for role in ("bos", "eos") if (text := configs.text_of(role))}
    return files | {"tokenizer_config.json": json.dumps(config).encode()}


class _Model(msgspec.Struct):
    vocab: dict[str, int]


class _Definition(msgspec.Struct):
    model: _Model
    added_tokens: list[dict[str, Any]]


def to_encoding(definition: bytes, pattern: str) -> "tiktoken.Encoding":
    import tiktoken

    parsed = msgspec.json.decode(definition, type=_Definition)
    special = {token["content"]: token["id"] for token in parsed.added_tokens}
    ranks = {
        text.translate(BYTE_OF_CHARACTER).encode("latin-1"): rank
        for text, rank in parsed.model.vocab.items()
        if text not in special and " " not in text
    }
    return tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
