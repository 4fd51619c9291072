"""Finds the tokenizer that a name, a path or an object stands for."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.core.hashing import fingerprint
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.tokenizer import files, tiktoken_ranks
from tokenbeam.tokenizer.frozen import FrozenTokenizer, freeze
from tokenbeam.version import VERSION

DEFAULT = "openai-community/gpt2"
TIKTOKEN_NAME = re.compile(r"[a-z]+\d+k_[a-z]+")
_CACHE_SECONDS = 24 * 3600
_CACHE_FORMAT = 3  # goes up whenever the same files would freeze into another tokenizer


def load_tokenizer(source: Any) -> FrozenTokenizer:
    """Freezes a tokenizer.

    Args:
        source: A Hub id (`@revision` allowed), a folder, a `tokenizer.json`, a SentencePiece model,
            the name of a tiktoken encoding, or a `transformers`, `tokenizers` or `tiktoken` object.
    """
    if isinstance(source, FrozenTokenizer):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_object(source)
    name = os.fspath(source)
    if not storage.is_local(name) or os.path.exists(storage.absolute(name)):
        return _from_path(storage.absolute(name))
    if TIKTOKEN_NAME.fullmatch(name):
        return _cached(name, _from_tiktoken)
    if name.endswith((".json", ".model")) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@.+)?", name):
        raise TokenbeamError(f"The tokenizer {name} is not a file or folder, nor a Hub id.")
    return _cached(name, _from_hub)


def _cached(name: str, load: Callable[[str], FrozenTokenizer]) -> FrozenTokenizer:
    """Asks the network at most once a day, and works without it once a name has been loaded."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    key = fingerprint(name, VERSION, _CACHE_FORMAT, os.environ.get("HF_ENDPOINT"))
    path = Path(home, "tokenbeam", key)
    kept = None
    with contextlib.suppress(OSError, msgspec.DecodeError):
        kept = msgspec.msgpack.decode(path.read_bytes(), type=FrozenTokenizer)
        if kept.pattern or time.time() - path.stat().st_mtime < _CACHE_SECONDS:
            return kept
    try:
        tokenizer = load(name)
    except (OSError, TokenbeamError):
        if kept is None:
            raise
        return kept
    with contextlib.suppress(OSError):
        storage.write_all(str(path), msgspec.msgpack.encode(tokenizer))
    return tokenizer


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (TokenbeamError, OSError):
        raise
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise TokenbeamError(f"The tokenizer {name} cannot be read: {error}") from error


def _freeze(name: str, found: dict[str, bytes], commit: str | None = None) -> FrozenTokenizer:
    with _reading(name):
        return freeze(name, files.with_definition(found), commit)


def _from_path(path: str) -> FrozenTokenizer:
    name = path.rpartition("/")[2]
    with _reading(name):
        found = files.read_file(path) if storage.stat(path) else files.read_folder(path)
    return _cached(fingerprint(name, found), lambda _: _freeze(name, found))


def _from_hub(name: str) -> FrozenTokenizer:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    from tokenbeam.storage.hub import hub_errors

    repo, _, revision = name.partition("@")

    def download(*patterns: str) -> str:
        return snapshot_download(repo, revision=revision or None, allow_patterns=[*patterns])

    try:
        with hub_errors(f"The tokenizer {name}"):
            folder = download(*files.DEFINITIONS)
            with _reading(repo):
                is_complete = files.is_complete(folder)
            if not is_complete:
                folder = download(*files.DEFINITIONS, *files.VOCABULARIES)
    except LocalEntryNotFoundError as error:
        raise TokenbeamError(
            f"The tokenizer {name} is not a file or folder, and the Hub did not provide it. "
            "Check its name and your connection."
        ) from error
    with _reading(repo):
        found = files.read_folder(folder)
    return _freeze(repo, found, commit=os.path.basename(folder))


def _from_tiktoken(name: str) -> FrozenTokenizer:
    import tiktoken

    if name not in (known := tiktoken.list_encoding_names()):
        raise UsageError(f"tiktoken has no encoding {name}. It has {', '.join(known)}.")
    try:
        return _from_object(tiktoken.get_encoding(name))
    except OSError as error:
        raise TokenbeamError(
            f"tiktoken could not download {name}. Offline, point TIKTOKEN_CACHE_DIR at a copy."
        ) from error


def _from_object(source: Any) -> FrozenTokenizer:
    if hasattr(source, "encode_ordinary") and hasattr(source, "_mergeable_ranks"):
        return _freeze(source.name, tiktoken_ranks.to_files(source))
    if hasattr(source, "save_pretrained"):
        return _freeze(
            os.path.basename(source.name_or_path) or "custom", files.of_transformers(source)
        )
    if hasattr(source, "to_str"):
        return _freeze("custom", {"tokenizer.json": source.to_str().encode()})
    raise UsageError(
        f"A {type(source).__name__} is not a tokenizer. Pass a name, a path, or a transformers, "
        "tokenizers or tiktoken object."
    )
