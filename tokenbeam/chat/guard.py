"""Tells the tokens that give a conversation its structure from a message's text that spells them.

Such a conversation is rendered a second time with the spellings defaced, which shows where the
template's own tokens are. Those get aliases, for a tokenizer that takes all spellings as text.
Neither change alters a length, so places are the same in all three texts.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from tokenbeam.chat.conversation import Arguments, Conversation, Rejected
from tokenbeam.core.ragged import Array
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import added_tokens, special_texts, vocabulary
from tokenbeam.tokenizer.spelled import Spellings

# Some tokenizers, such as DeepSeek's, do not flag the tokens that start a turn as special.
_STARTS_TURN = re.compile(r"\W.*(user|assistant|system|turn|im_start|im_end|inst\b).*\W", re.I)
_ALIAS = "\U0010fffd"


def _alias(token: str) -> str:
    return _ALIAS + token[1:]


class Structure:
    def __init__(self, tokenizer: FrozenTokenizer) -> None:
        self._tokenizer = tokenizer
        added = (token["content"] for token in added_tokens(tokenizer))
        self._tokens = {*special_texts(tokenizer), *filter(_STARTS_TURN.fullmatch, added)}
        self._openings = {token[0] for token in self._tokens}
        longest_first = sorted(self._tokens, key=lambda token: (-len(token), token))
        self._token = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._next_token = re.compile(rf"\s*(?:{self._token.pattern})")
        self._in_json = Spellings([json.dumps(t, ensure_ascii=False)[1:-1] for t in self._tokens])

    def end_of_turn(self, text: str, start: int, stop: int) -> int:
        """Where the token ends that closes this stretch, or that opens the next if none does."""
        said = text[start:stop].rstrip()
        for opening in self._openings:
            if said[said.rfind(opening) :] in self._tokens:
                return start + len(said)
        return self.after_next_token(text, stop)

    def after_next_token(self, text: str, place: int) -> int:
        """The place itself, unless only white space lies between it and a token."""
        following = self._next_token.match(text, place)
        return following.end() if following else place

    def suspects(self, conversations: list[Conversation]) -> set[int]:
        """Those that spell a token, or whose content parts might when they are joined."""
        texts = [msgspec.json.encode(one, enc_hook=str).decode() for one in conversations]
        has_parts = (n for n, text in enumerate(texts) if '"content":[' in text)
        return {*self._in_json.find(texts), *has_parts}

    def _deface(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._token.sub(lambda found: "_" + found[0][1:], value)
        if isinstance(value, Arguments):
            return Arguments(self._deface(dict(value)), self._deface(str(value)))
        if isinstance(value, dict):
            return {self._deface(key): self._deface(inner) for key, inner in value.items()}
        if not isinstance(value, list):
            return value
        items = list(map(self._deface, value))
        # A template joins a content's parts, stripped or not, so a token may lie across several.
        parts = [item for item in items if isinstance(item, dict) and type(item.get("text")) is str]
        for number, part in enumerate(parts[:-1]):
            after = [one["text"] for one in parts[number + 1 : number + 32]]
            for following in ("".join(after), "".join(map(str.strip, after))):
                said = part["text"].rstrip()
                joined = self._deface(said + following)
                part["text"] = joined[: len(said)] + part["text"][len(said) :]
        return items

    def defaced(self, conversation: Conversation) -> Conversation:
        return Conversation(*map(self._deface, msgspec.structs.astuple(conversation)))

    def with_aliases(self, text: str, defaced: str) -> str:
        """The text with an alias for each token that the template itself put there."""
        found = list(self._token.finditer(defaced))
        is_alike = len(text) == len(defaced) and all(
            text.startswith(f[0], f.start()) for f in found
        )
        if not is_alike or _ALIAS in text or self._tokenizer.pattern:
            raise Rejected(
                "special_token",
                "a message spells a special token that cannot be kept as text here. If it is "
                "meant as that token, pass --special-tokens keep",
            )
        characters = list(text)
        for token in found:
            characters[token.start()] = _ALIAS
        return "".join(characters)

    @functools.cached_property
    def aliased(self) -> FrozenTokenizer:
        """The tokenizer for which every structural token is text, and only its alias a token."""
        tokens, first = added_tokens(self._tokenizer), self._tokenizer.vocab_size
        flagged = [t | {"special": t["content"] in self._tokens} for t in tokens]
        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        known = {token["content"]: token for token in tokens}
        aliases = [
            known.get(text, plain) | {"content": _alias(text), "id": first + n, "special": False}
            for n, text in enumerate(sorted(self._tokens))
        ]
        whole = json.loads(self._tokenizer.definition) | {"added_tokens": [*flagged, *aliases]}
        definition = msgspec.json.encode(whole)
        return replace(
            self._tokenizer,
            definition=definition,
            sha256=hashlib.sha256(definition).hexdigest(),
            vocab_size=first + len(aliases),
            keeps_special=False,
        )

    @functools.cached_property
    def real_ids(self) -> Array:
        """For each id of `aliased`, that of the tokenizer itself."""
        ids = np.arange(self.aliased.vocab_size, dtype=np.uint32)
        known = vocabulary(self.aliased).get_vocab()
        for text in self._tokens:
            ids[known[_alias(text)]] = known[text]
        return ids
