"""Turns conversations into ids and masks."""

from __future__ import annotations

import datetime
import functools
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tokenbeam.chat import offsets
from tokenbeam.chat.conversation import Conversation, Rejected
from tokenbeam.chat.guard import Structure
from tokenbeam.chat.template import Template
from tokenbeam.chat.tracing import OUTSIDE
from tokenbeam.chat.turns import Span, Turns
from tokenbeam.core.masks import TRAINED, TURN_END
from tokenbeam.core.ragged import Array, Ragged
from tokenbeam.errors import TokenbeamError, UsageError, listed
from tokenbeam.tokenizer.engine import Engine, load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer


class Encoded(NamedTuple):
    """The ids and the mask of a conversation among the `failures` mean nothing."""

    ids: Ragged
    mask: Array
    text_bytes: Array  # of the rendered text
    failures: dict[int, Rejected]
    spelled_special: int  # conversations in which a special token stayed text


class _Text(NamedTuple):
    text: str
    spans: list[Span]
    aliased: str | None = None  # if a message spells a special token


def _template_tokens(tokenizer: FrozenTokenizer) -> dict[str, str]:
    named = {f"{role}_token": token.text for role, token in tokenizer.special.items()}
    return {k: v for k, v in (named | tokenizer.settings).items() if k.endswith("_token") and v}


class ChatEncoder:
    """With `any_mask`, all is trained on, so a template whose turns are hidden will do."""

    def __init__(
        self, tokenizer: FrozenTokenizer, date: datetime.date, reference_only: bool, any_mask: bool
    ) -> None:
        sources = tokenizer.chat_template
        if not sources:
            raise UsageError(
                f"{tokenizer.name} has no chat template. Name an instruct model's tokenizer, or "
                "give --chat-template FILE."
            )
        if isinstance(sources, str):
            sources = {"default": sources}
        if "default" not in sources:
            raise UsageError(
                f"{tokenizer.name} has no default among its chat templates ({listed(sources)}). "
                "Give one with --chat-template FILE."
            )
        self._reference_only, self._any_mask = reference_only, any_mask
        self._guards = not tokenizer.keeps_special
        self._tokenizer = replace(tokenizer, keeps_special=True)  # for the template's own tokens
        self._structure = Structure(tokenizer)
        tokens = _template_tokens(tokenizer)
        self._templates = {}
        for name in sources.keys() & {"default", "tool_use"}:
            template = Template(sources[name], tokens, date)
            self._templates[name] = template, Turns(template, self._structure)

    @property
    def engine(self) -> Engine:
        return load_engine(self._tokenizer, self._reference_only)

    def _render(self, conversation: Conversation, is_suspect: bool) -> _Text:
        uses_tools = conversation.tools is not None and "tool_use" in self._templates
        template, turns = self._templates["tool_use" if uses_tools else "default"]
        rendered = template.render(conversation)
        text, aliased = rendered.text, None
        if is_suspect and (defaced := self._structure.defaced(conversation)) != conversation:
            conversation, rendered = defaced, template.render(defaced)
            aliased = self._structure.with_aliases(text, rendered.text)
        try:
            return _Text(text, turns.find(conversation, rendered), aliased)
        except TokenbeamError:
            if not self._any_mask:
                raise
            return _Text(text, [], aliased)

    def _ids(self, texts: list[_Text], failures: dict[int, Rejected]) -> Ragged:
        """Those of aliased texts are still the aliased tokenizer's."""
        ids, failed = self.engine.encode(["" if one.aliased else one.text for one in texts])
        if numbers := [number for number, one in enumerate(texts) if one.aliased]:
            engine = load_engine(self._structure.aliased, reference_only=True)
            more, also_failed = engine.encode([texts[number].aliased or "" for number in numbers])
            failed |= {numbers[n]: message for n, message in also_failed.items()}
            order = np.arange(len(texts))
            order[numbers] = len(texts) + np.arange(len(numbers))
            ids = Ragged.concat([ids, more]).take(order)
        for number, message in failed.items():
            failures[number] = Rejected(
                "tokenizer_failed", f"the tokenizer failed on it ({message})"
            )
        return ids

    def _edges(self, one: _Text, ids: Array) -> Array:
        tokenizer = self._structure.aliased if one.aliased else self._tokenizer
        return offsets.by_offsets(tokenizer, one.aliased or one.text, ids, one.spans)

    def encode(self, conversations: list[Conversation]) -> Encoded:
        suspects = self._structure.suspects(conversations) if self._guards else set()
        texts, failures = [], {}
        for number, conversation in enumerate(conversations):
            try:
                texts.append(self._render(conversation, number in suspects))
            except Rejected as rejected:
                texts.append(_Text("", []))
                failures[number] = rejected
        found = self._ids(texts, failures)
        spelled = sum(one.aliased is not None for one in texts)
        ids = Ragged(self._structure.real_ids[found.values], found.bounds) if spelled else found

        strings, spans = [one.text for one in texts], [one.spans for one in texts]
        mask = np.zeros(len(ids.values), np.uint8)
        masks = Ragged(mask, ids.bounds)
        for number, edges in enumerate(offsets.by_lengths(self._tokenizer, strings, ids, spans)):
            if number in failures:
                continue
            try:
                if edges is None:
                    edges = self._edges(texts[number], found[number])
                _mark(masks[number], edges, spans[number])
            except Rejected as rejected:
                failures[number] = rejected
        sizes = [len(text) if text.isascii() else len(text.encode()) for text in strings]
        return Encoded(ids, mask, np.array(sizes, np.int64), failures, spelled)


def _mark(mask: Array, edges: Array, spans: list[Span]) -> None:
    """Sets a conversation's flags. A message with several spans ends its turn with the last."""
    later = None  # the message of the span that follows
    for (first, stop), span in zip(edges.tolist()[::-1], spans[::-1]):
        if first < stop:
            mask[first:stop] = TRAINED
            if span.message != later or span.message == OUTSIDE:
                mask[stop - 1] = TRAINED | TURN_END
            later = span.message
    mask[-1:] |= TURN_END


@functools.lru_cache(4)
def chat_encoder(
    tokenizer: FrozenTokenizer, date: datetime.date, reference_only: bool, any_mask: bool
) -> ChatEncoder:
    """One for each tokenizer and template in a process."""
    return ChatEncoder(tokenizer, date, reference_only, any_mask)
