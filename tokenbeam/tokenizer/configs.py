"""What the config files beside a vocabulary say about its tokens."""

import json
from typing import Any

import msgspec
from tokenizers import Tokenizer

CONFIGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def added_token(id: int, content: str, **flags: bool) -> dict[str, Any]:
    """An entry of a `tokenizer.json`'s `added_tokens`."""
    return {"id": id, "content": content, **dict.fromkeys(_FLAGS, False), **flags}


def _text(named: str | dict[str, Any] | None) -> str | None:
    return named["content"] if isinstance(named, dict) else named


class Configs:
    """Any of the files may be absent."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.tokenizer, self._roles, self._added, model = (
            json.loads(files.get(name, b"{}")) for name in CONFIGS
        )
        self._model = model.get("text_config", {}) | model
        self.ours: dict[str, Any] = self.tokenizer.get("tokenbeam", {})

    @property
    def family(self) -> str | None:
        """The tokenizer's class in `transformers`, or else the model's type."""
        named = self.tokenizer.get("tokenizer_class") or self._model.get("tokenizer_class")
        family: str | None = named or self._model.get("model_type")
        return family

    def text_of(self, role: str) -> str | None:
        return _text(self.tokenizer.get(f"{role}_token") or self._roles.get(f"{role}_token"))

    def roles(self) -> dict[str, str | None]:
        """The token of each role that the files name, such as `mask` or `image`, or deny."""
        roles: dict[str, str | None] = {}
        for config in (self._roles, self.tokenizer):
            extra = config.get("extra_special_tokens")
            for key, named in ((extra if isinstance(extra, dict) else {}) | config).items():
                if key.endswith("_token") and isinstance(named, str | dict | None):
                    role = key.removesuffix("_token")
                    roles[role] = _text(named) or roles.get(role)
        return roles

    def id_of(self, role: str) -> int | None:
        id = self._model.get(f"{role}_token_id")
        id = id[0] if isinstance(id, list) and id else id
        return id if isinstance(id, int) and id >= 0 else None

    def other_special(self) -> list[str]:
        """The special tokens that have no role."""
        found: list[Any] = []
        for config in (self.tokenizer, self._roles):
            for key in ("additional_special_tokens", "extra_special_tokens"):
                named = config.get(key) or []
                found += named.values() if isinstance(named, dict) else named
        return [text for text in map(_text, found) if text]

    def special(self) -> set[str]:
        roles = map(self.text_of, ("bos", "eos", "pad", "unk", "sep", "cls", "mask"))
        return {*filter(None, roles), *self.other_special()}

    def added_tokens(self) -> list[dict[str, Any]]:
        """The tokens that are listed with their ids."""
        special = self.special()
        if listed := self.tokenizer.get("added_tokens_decoder"):
            entries = {int(id): entry for id, entry in listed.items()}
        else:  # the older file, which the newer list replaces
            entries = {id: {"content": text} for text, id in self._added.items()}
        tokens = []
        for id, entry in sorted(entries.items()):
            is_special = bool(entry.get("special")) or entry["content"] in special
            flags = {"normalized": not is_special}
            flags |= {flag: entry[flag] for flag in _FLAGS if flag in entry}
            tokens.append(added_token(id, entry["content"], **flags | {"special": is_special}))
        return tokens


def with_tokens(definition: bytes, tokens: list[dict[str, Any]]) -> tuple[bytes, Tokenizer]:
    """A `tokenizer.json` that has these added tokens, loaded. If it had them, its bytes stay."""
    source = definition.decode("utf-8-sig")
    tokenizer = Tokenizer.from_str(source)
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    if new := [token for token in tokens if token["content"] not in present]:
        parts = msgspec.json.decode(source)
        added = [*parts.get("added_tokens", []), *new]
        parts["added_tokens"] = sorted(added, key=lambda token: token["id"])
        definition = msgspec.json.encode(parts)
        tokenizer = Tokenizer.from_str(definition.decode())
    for token in tokens:  # the library numbers added tokens itself, whatever their entries say
        if (id := tokenizer.token_to_id(token["content"])) != token["id"]:
            raise ValueError(
                f"its config files give {token['content']!r} id {token['id']}, but by its "
                f"vocabulary that token has id {id}. Make the files agree."
            )
    return definition, tokenizer
