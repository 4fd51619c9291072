"""Renders conversations with transformers itself, as a check on tokenbeam's own rendering."""

import datetime
import tempfile
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.options import DEFAULT_CHAT_DATE, Encoding
from tokenbeam.core.ragged import Array
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import Reference
from tokenbeam.tokenizer.spelled import spellings


class ChatReference:
    def __init__(self, tokenizer: FrozenTokenizer, encoding: Encoding) -> None:
        from transformers import PreTrainedTokenizerFast

        with tempfile.TemporaryDirectory() as folder:
            for name, data in tokenizer.files().items():
                Path(folder, name).write_bytes(data)
            self._theirs = PreTrainedTokenizerFast.from_pretrained(folder)
        self._reference = Reference(replace(tokenizer, keeps_special=True))
        self._spellings = None if encoding.special_tokens == "keep" else spellings(tokenizer)
        today = datetime.datetime.fromisoformat(encoding.chat_date or DEFAULT_CHAT_DATE)
        self._clock = mock.Mock(now=lambda: today)  # transformers has no way to set the date

    def can_judge(self, conversation: Conversation) -> bool:
        """transformers cannot keep a special token that a message spells as text."""
        return self._spellings is None or not self._spellings.find([repr(conversation)])

    def ids(self, conversation: Conversation) -> Array | None:
        """None if the template rejects it."""
        variables = dict(conversation.variables or {}, tools=conversation.tools)
        variables |= {"add_generation_prompt": False, "tokenize": False}
        try:
            with mock.patch("transformers.utils.chat_template_utils.datetime", self._clock):
                text = self._theirs.apply_chat_template(conversation.messages, **variables)
        except Exception:  # a template can fail in any way
            return None
        return self._reference.encode([str(text)]).values
