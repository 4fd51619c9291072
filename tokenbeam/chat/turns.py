"""Finds the text to train on: what the assistant says, and the token that ends its turn.

A template's generation tags say where that is. Without tags, a turn is the text that was printed
for an assistant's message, less what the template would have given the model as a prompt.
"""

from __future__ import annotations

import contextlib
import functools
import re
from itertools import pairwise
from typing import NamedTuple, NoReturn

from tokenbeam.chat.conversation import Conversation, Message, Rejected
from tokenbeam.chat.guard import Structure
from tokenbeam.chat.template import Rendered, Template
from tokenbeam.chat.tracing import INTERRUPTS, OUTSIDE, TAG_CLOSES, TAG_OPENS
from tokenbeam.errors import TokenbeamError

# A prompt is matched tag by tag and word by word, so that "<b>" shares nothing with "<think>".
_ATOM = re.compile(r"<[^<>\n]*>|\[[^\[\]\n]*\]|\w+|.", re.DOTALL)
_SAID = "\U00010000"  # stands for a message's words, and is in no template
_QUESTION = {"role": "user", "content": "?"}
_MOST_PROMPTS = 256


class Span(NamedTuple):
    """Characters of the text, and the number of the message that they were printed for."""

    start: int
    stop: int
    message: int


_NOTHING = Span(0, 0, OUTSIDE)


def _stretches(rendered: Rendered) -> list[Span]:
    """The text, cut wherever the template turns to another message."""
    found: list[Span] = []
    start, owner = 0, OUTSIDE
    for place, event in (*rendered.events, (len(rendered.text), OUTSIDE)):
        if event < OUTSIDE:
            continue
        if place > start:
            if found and found[-1].message == owner:
                start = found.pop().start
            found.append(Span(start, place, owner))
        start, owner = place, event
    return found


def _tagged(rendered: Rendered) -> list[Span]:
    found, start, owner = [], 0, OUTSIDE
    for place, event in rendered.events:
        if event == TAG_OPENS:
            start = place
        elif event >= OUTSIDE:
            owner = event
        elif event == TAG_CLOSES and place > start:
            found.append(Span(start, place, owner))
    return found


@functools.lru_cache(_MOST_PROMPTS)
def _beginnings(prompt: str) -> list[str]:
    return [prompt[: atom.end()] for atom in _ATOM.finditer(prompt)][::-1]


def _after_prompt(text: str, start: int, stop: int, prompt: str) -> int:
    """Where a stretch stops following a prompt."""
    for beginning in _beginnings(prompt):
        if text.startswith(beginning, start, stop):
            return start + len(beginning)
    return start


def _give_up(cause: str) -> NoReturn:
    raise TokenbeamError(
        f"The tokens to train on cannot be told, since the chat template {cause}. Give "
        "--chat-template a copy with {% generation %} tags around the assistant's text, or pass "
        "--train-on all."
    )


def _check_end(message: Message, text: str) -> None:
    said = message.get("content")
    if isinstance(said, str) and said.strip() and text.endswith((said, said.strip())):
        _give_up("puts nothing after the last answer, and so a model would never learn to stop")


class Turns:
    def __init__(self, template: Template, structure: Structure) -> None:
        self._template, self._structure = template, structure
        self._prompts: dict[str, str] = {}

    def find(self, conversation: Conversation, rendered: Rendered) -> list[Span]:
        """Raises `TokenbeamError` where the template hides them."""
        messages = conversation.messages
        if not self._template.has_tags:
            return self._untagged(conversation, rendered)
        if self._template.has_buffered_tags:
            _give_up("has generation tags inside a macro or a captured block")
        spans = _tagged(rendered)
        if not spans and any(m["role"] == "assistant" and m.get("content") for m in messages):
            _give_up("has generation tags that enclose nothing")
        return spans

    def _untagged(self, conversation: Conversation, rendered: Rendered) -> list[Span]:
        messages, text, stretches = conversation.messages, rendered.text, _stretches(rendered)
        printed = {stretch.message for stretch in stretches}
        if len(printed - {OUTSIDE}) < len(messages):
            self._check_unseen(conversation, printed)
        spans: list[Span] = []
        prompts: dict[str | None, str] = {}  # by the role that comes before
        begun, last_events = set(), dict(rendered.events)
        for before, (start, stop, number) in pairwise([_NOTHING, *stretches]):
            if number == OUTSIDE or messages[number]["role"] != "assistant":
                continue
            if number not in begun:
                begun.add(number)
                role = messages[number - 1]["role"] if number else None
                if role not in prompts:
                    shown = text[before.start : before.stop]
                    prompts[role] = self._prompt(conversation, number, shown)
                start = _after_prompt(text, start, stop, prompts[role] or self._header)
            if last_events.get(stop) == INTERRUPTS:  # the model stops at the token that opens it
                stop = self._structure.after_next_token(text, stop)
            else:
                stop = self._structure.end_of_turn(text, start, stop)
            if stop > start:
                spans.append(Span(start, stop, number))
        if spans and spans[-1].stop == len(text):
            _check_end(messages[spans[-1].message], text)
        return spans

    def _prompt(self, conversation: Conversation, number: int, last_printed: str) -> str:
        """What the template adds to have the assistant speak after so many messages."""
        if not self._template.ends_alike:
            return self._rendered_prompt(conversation.up_to(number), last_printed)
        key = repr(conversation.variables)
        if key not in self._prompts:
            if len(self._prompts) >= _MOST_PROMPTS:
                self._prompts.clear()
            self._prompts[key] = self._rendered_prompt(conversation.up_to(number), "")
        return self._prompts[key]

    def _rendered_prompt(self, history: Conversation, last_printed: str) -> str:
        """The prompt follows the last message's text, whether inside the loop or after it."""
        if all(message["role"] != "user" for message in history.messages):
            history = Conversation([*history.messages, _QUESTION], history.tools, history.variables)
        asked = self._template.render(history, asks=True)
        own = [stretch for stretch in _stretches(asked) if stretch.message != OUTSIDE]
        if not own:  # the loop printed nothing, so the prompt is all that comes after it
            return asked.text[asked.events[-1][0] :] if asked.events else ""
        if last_printed and asked.text.startswith(last_printed, own[-1].start):
            return asked.text[own[-1].start + len(last_printed) :]
        if own[-1].stop < len(asked.text) or self._template.ends_alike:
            return asked.text[own[-1].stop :]
        unasked = self._template.render(history).text
        return asked.text[len(unasked) :] if asked.text.startswith(unasked) else ""

    @functools.cached_property
    def _header(self) -> str:
        """For a template that gives no prompt: what it prints before an assistant's words."""
        with contextlib.suppress(Rejected):
            probe = Conversation([_QUESTION, {"role": "assistant", "content": _SAID}])
            rendered = self._template.render(probe)
            for before, own in pairwise(_stretches(rendered)):
                header, said, _ = rendered.text[own.start : own.stop].partition(_SAID)
                shown = rendered.text[before.start : before.stop]
                if said and header.strip() and not self._rendered_prompt(probe.up_to(1), shown):
                    return header
        return ""

    def _check_unseen(self, conversation: Conversation, printed: set[int]) -> None:
        """Some messages have no text of their own. Their words may be in another's, or nowhere."""
        messages = conversation.messages
        unseen = [number for number in range(len(messages)) if number not in printed]
        for number in unseen:
            message = messages[number]
            says_something = message.get("content") or message.get("tool_calls")
            if message["role"] == "assistant" and says_something:
                _give_up("does not print an assistant's message within a loop over the messages")
        if unseen == [0] and messages[0]["role"] != "user":
            return  # most templates print a system message before their loop
        marked = [m | {"content": _SAID} if n in unseen else m for n, m in enumerate(messages)]
        rendered = self._template.render(
            Conversation(marked, conversation.tools, conversation.variables)
        )
        for start, stop, number in _stretches(rendered):
            is_assistants = number != OUTSIDE and messages[number]["role"] == "assistant"
            if is_assistants and number not in unseen and _SAID in rendered.text[start:stop]:
                _give_up("prints another role's words as part of an assistant's message")
