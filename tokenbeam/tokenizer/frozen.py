"""A tokenizer as plain data, so that every worker and every later reader gets the same one."""

import hashlib
import json
from typing import Any

import msgspec


class Token(msgspec.Struct, frozen=True):
    text: str
    id: int


class FrozenTokenizer(msgspec.Struct, frozen=True):
    """`definition` is a `tokenizer.json`. With a `pattern`, tiktoken is the reference for it."""

    name: str
    definition: bytes
    sha256: str
    vocab_size: int  # the largest id plus one
    special: dict[str, Token]  # by role: bos, eos, pad, unk
    adds_bos: bool = False
    pattern: str | None = None
    commit: str | None = None
    chat_template: Any = None
    keeps_special: bool = False  # text that spells a special token becomes that token

    def __hash__(self) -> int:
        return hash((self.sha256, self.keeps_special))

    def __repr__(self) -> str:
        return f"FrozenTokenizer({self.name!r}, sha256={self.sha256[:12]})"

    @property
    def identity(self) -> list[object]:
        """All that decides this tokenizer's ids."""
        return [self.sha256, self.pattern, self.special, self.keeps_special]

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "sha256": self.sha256, "vocab_size": self.vocab_size}

    def files(self) -> dict[str, bytes]:
        """A folder that both tokenbeam and `AutoTokenizer` load."""
        tokens = {f"{role}_token": token.text for role, token in self.special.items()}
        # Any other class would have transformers rebuild parts of the definition.
        config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", **tokens}
        if self.chat_template:
            config["chat_template"] = self.chat_template
        config["tokenbeam"] = {"adds_bos": self.adds_bos, "tiktoken_pattern": self.pattern}
        return {
            "tokenizer.json": self.definition,
            "tokenizer_config.json": json.dumps(config, indent=2).encode(),
            "special_tokens_map.json": json.dumps(tokens, indent=2).encode(),
        }


FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


class _Unknown(msgspec.Struct):
    unk_id: int | None = None
    unk_token: str | None = None


class _Outline(msgspec.Struct):
    model: _Unknown


def freeze(name: str, files: dict[str, bytes], commit: str | None = None) -> FrozenTokenizer:
    """Reads a model's `tokenizer.json` and whichever of its config files there are."""
    from tokenizers import Tokenizer

    definition = files["tokenizer.json"]
    tokenizer = Tokenizer.from_str(source := definition.decode("utf-8-sig"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    config, token_map, model = (
        json.loads(files.get(file, b"{}")) for file in (*FILES[1:], "config.json")
    )
    model = model.get("text_config", {}) | model
    # Around a word, the template's own tokens show on which side they go.
    probe = tokenizer.encode("a")
    added = [id if mask else None for id, mask in zip(probe.ids, probe.special_tokens_mask)]
    template = {"bos": added[0], "eos": added[-1]} if added else {}

    special = {}
    for role in ("bos", "eos", "pad"):
        named = config.get(f"{role}_token") or token_map.get(f"{role}_token")
        text = named["content"] if isinstance(named, dict) else named
        numbered = model.get(f"{role}_token_id")
        numbered = numbered[0] if isinstance(numbered, list) and numbered else numbered
        candidates = [tokenizer.token_to_id(text) if text else None, numbered, template.get(role)]
        if role == "bos":  # what the model was trained to see first
            candidates.insert(0, template.get(role))
        for id in candidates:
            if isinstance(id, int) and id >= 0 and (text := tokenizer.id_to_token(id)) is not None:
                special[role] = Token(text, id)
                break

    # Configs often name an unknown token that the model never gives.
    unknown = msgspec.json.decode(source, type=_Outline).model
    id = unknown.unk_id if unknown.unk_token is None else tokenizer.token_to_id(unknown.unk_token)
    if id is not None:
        special["unk"] = Token(str(tokenizer.id_to_token(id)), id)

    ours = config.get("tokenbeam", {})
    return FrozenTokenizer(
        name,
        definition,
        hashlib.sha256(definition).hexdigest(),
        max(tokenizer.get_vocab().values()) + 1,
        special,
        adds_bos=ours.get("adds_bos", template.get("bos") is not None),
        pattern=ours.get("tiktoken_pattern"),
        commit=commit,
        chat_template=config.get("chat_template"),
    )
