"""Looks at the start of a corpus for special tokens whose meaning only the user knows."""

import math
import re
import shlex
from collections.abc import Iterator

from tokenbeam import storage
from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.options import Reading
from tokenbeam.corpus.conversations import text_of
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.filetypes.scan import Bad
from tokenbeam.corpus.units import scan_of, type_of
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.markers import Markers
from tokenbeam.tokenizer.spelled import spellings

_LOCAL_FILES, _REMOTE_FILES = 32, 3
_ENOUGH_DOCUMENTS = 32  # of a file
_ENOUGH_BYTES = 1 << 20


def _chosen_files(corpus: Corpus) -> list[storage.File]:
    """Some that are evenly spread, and the largest."""
    sources = corpus.sources
    most = _LOCAL_FILES if storage.is_local(corpus.file(0).uri) else _REMOTE_FILES
    numbers = set(range(0, len(sources), math.ceil(len(sources) / most)))
    numbers.add(max(range(len(sources)), key=lambda n: sources[n].size))
    return [corpus.file(number) for number in sorted(numbers)]


def _answers(conversation: Conversation) -> list[str]:
    answers = [message for message in conversation.messages if message["role"] == "assistant"]
    return [text_of(Conversation(answers))] if answers else []


def _first_texts(corpus: Corpus, file: storage.File) -> list[str]:
    """Of a conversation, what the assistant says."""
    scan, size = scan_of(file, corpus.reading), 0
    scan.peeks = True
    texts: list[str] = []
    for records in records_of(scan):
        for text in records.columns[0]:
            if isinstance(text, Conversation):
                texts += _answers(text)
            elif isinstance(text, str) and text:
                texts.append(text)
        size += records.size
        is_bad = any(isinstance(text, Bad) for text in records.columns[0])  # and perhaps endless
        if len(texts) >= _ENOUGH_DOCUMENTS or size >= _ENOUGH_BYTES or is_bad:
            break
    return texts


def _samples(corpus: Corpus) -> Iterator[tuple[storage.File, list[str]]]:
    files = _chosen_files(corpus)
    return zip(files, storage.map_requests(files[0].uri, lambda f: _first_texts(corpus, f), files))


def _is_one_document(file: storage.File, reading: Reading) -> bool:
    file_type, _ = type_of(file, reading)
    return not file_type.has_fields and not reading.separator


def _refuse_separated(uri: str, text: str, tokenizer: FrozenTokenizer, is_alone: bool) -> None:
    """Refuses a plain text file in which a marker seems to stand between documents."""
    if eos := tokenizer.special.get("eos"):
        marker = eos.text
        at_line_ends = len(re.findall(rf"{re.escape(marker)}$", text, re.MULTILINE))
        if at_line_ends > 1 or (is_alone and marker in text):
            raise UsageError(
                f"{uri} would be one document, with {marker} spelled out in it. If that stands "
                f"between documents, give --separator {shlex.quote(marker)}. If it is ordinary "
                "text, give --special-tokens text."
            )


def refuse_ambiguous_text(corpus: Corpus, tokenizer: FrozenTokenizer) -> None:
    """Refuses a corpus most of whose documents spell special tokens. A stray one is text."""
    total = spelling = 0.0
    example = ""
    for file, texts in _samples(corpus):
        found = spellings(tokenizer).find(texts)
        if found and _is_one_document(file, corpus.reading):
            _refuse_separated(file.uri, texts[0], tokenizer, len(corpus.sources) == 1)
        if found:
            example = f"{next(iter(found.values()))} in {file.uri}"
        if texts:  # which stand for their whole file
            total += file.size
            spelling += file.size * len(found) / len(texts)
    if corpus.reading.chat and spelling > total / 10:
        raise UsageError(
            f"In many of the first conversations the assistant spells special tokens, such as "
            f"{example}. Give --special-tokens keep to make them those tokens in every message, or "
            "--special-tokens text to tokenize them as ordinary text."
        )
    if spelling > total / 2:
        raise UsageError(
            f"Most of the first documents spell special tokens, such as {example}. Give "
            "--special-tokens keep to make them those tokens, or --special-tokens text to "
            "tokenize them as ordinary text."
        )


def refuse_doubled_markers(corpus: Corpus, markers: Markers) -> None:
    """Refuses text whose special tokens are kept, if most of it has a marker of its own already."""
    texts = [text.strip() for _, some in _samples(corpus) for text in some]
    for token, written, has_it, verb in (
        (markers.bos, markers.before, str.startswith, "begin"),
        (markers.eos, markers.after, str.endswith, "end"),
    ):
        if token and written and sum(has_it(text, token.text) for text in texts) > len(texts) / 2:
            raise UsageError(
                f"Most of the first documents {verb} with {token.text}, and would get a second. "
                "Say which markers to add with --markers, such as --markers none."
            )
