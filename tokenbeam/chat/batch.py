"""Turns a batch of conversations into a batch of tokens."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.chat.conversation import Conversation, Rejected
from tokenbeam.core import masks
from tokenbeam.core.batches import Documents, Tokens
from tokenbeam.core.options import DEFAULT_CHAT_DATE, Encoding
from tokenbeam.core.ragged import Array, Ragged
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.encode import tokens_from, without_failures
from tokenbeam.tokenizer.engine import Engine, load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer

if TYPE_CHECKING:
    from tokenbeam.chat.encode import ChatEncoder

NEEDS_CONVERSATIONS = "TokenizeChat takes conversations. Give ReadDocuments `chat=True`."


def with_template(
    tokenizer: FrozenTokenizer, path: str | os.PathLike[str] | None
) -> FrozenTokenizer:
    """With the chat template in this file, if one is given, in place of its own."""
    if path is None:
        return tokenizer
    name = os.fspath(path)
    if "{{" in name or "{%" in name:
        raise UsageError("--chat-template takes a file's name. Save the template in a file.")
    data = storage.read_all(storage.absolute(name))
    if not data:
        raise UsageError(f"The chat template {name} is missing or empty.")
    try:
        source = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"The chat template {name} is not UTF-8 text.") from None
    if name.endswith(".json") or "messages" not in source:
        raise UsageError(f"{name} is not a chat template, which is Jinja that renders `messages`.")
    return replace(tokenizer, chat_template=source)


def encoder_for(tokenizer: FrozenTokenizer, encoding: Encoding, train_on: str) -> ChatEncoder:
    """Refuses a missing or broken template."""
    from tokenbeam.chat.encode import chat_encoder  # so that plain text loads no Jinja

    date = datetime.date.fromisoformat(encoding.chat_date or DEFAULT_CHAT_DATE)
    return chat_encoder(tokenizer, date, encoding.engine == "reference", train_on == "all")


def engine_for(tokenizer: FrozenTokenizer, encoding: Encoding, train_on: str | None) -> Engine:
    """Loads the engine for conversations or, without `train_on`, for plain text."""
    if train_on is None:
        return load_engine(tokenizer, encoding.engine == "reference")
    return encoder_for(tokenizer, encoding, train_on).engine


def _apply_weights(conversation: Conversation, mask: Array) -> None:
    """Takes the assistant's messages of weight 0 out of the loss."""
    weights = [one.get("weight", 1) for one in conversation.messages if one["role"] == "assistant"]
    stops = np.flatnonzero(mask == (masks.TRAINED | masks.TURN_END)) + 1
    if len(stops) != len(weights):
        raise Rejected(
            "template_failed",
            "only some of the assistant's messages are to be trained on, and the chat template "
            "does not give each a turn of its own",
        )
    for weight, start, stop in zip(weights, [0, *stops], stops):
        if not weight:
            mask[start:stop] &= masks.TURN_END


def tokenize_chat(
    batch: Documents,
    tokenizer: FrozenTokenizer,
    encoding: Encoding,
    skip_bad: bool,
    file_of: Callable[[int], str],
    train_on: str,
) -> Tokens:
    """Leaves out, and counts, conversations that fail or that have nothing to train on."""
    if batch.conversations is None and len(batch):
        raise UsageError(NEEDS_CONVERSATIONS)
    conversations = batch.conversations or []
    encoder = encoder_for(tokenizer, encoding, train_on)
    ids, mask, text_bytes, failures, spelled = encoder.encode(conversations)
    if train_on != "all":
        weighted = {
            number
            for number, conversation in enumerate(conversations)
            for message in conversation.messages
            if message.get("weight") == 0 and message["role"] == "assistant"
        }
        for number in weighted - failures.keys():
            try:
                _apply_weights(conversations[number], Ragged(mask, ids.bounds)[number])
            except Rejected as rejected:
                failures[number] = rejected
    tokens = replace(tokens_from(batch, ids, text_bytes, spelled, encoder.engine), mask=mask)
    causes = {number: (one.reason, one.detail) for number, one in failures.items()}
    return masks.train_on(without_failures(tokens, causes, skip_bad, file_of), train_on)
