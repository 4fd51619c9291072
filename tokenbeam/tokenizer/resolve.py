"""Finds the tokenizer that a name, a path or an object stands for."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.hashing import fingerprint
from tokenbeam.tokenizer import ranks
from tokenbeam.tokenizer.frozen import FILES, FrozenTokenizer, freeze
from tokenbeam.version import VERSION

DEFAULT = "openai-community/gpt2"
_CONFIGS = (*FILES, "config.json")
_VOCABULARIES = ("*.model", "*.spm", "vocab.*", "merges.txt", "added_tokens.json", "tekken.json")
TIKTOKEN_NAME = re.compile(r"[a-z]+\d+k_[a-z]+")
_CACHE_SECONDS = 24 * 3600


def load_tokenizer(source: Any) -> FrozenTokenizer:
    """Freezes a tokenizer.

    Args:
        source: A Hub id (`@revision` allowed), a folder, a `tokenizer.json`, the name of a tiktoken
            encoding, or a `transformers`, `tokenizers` or `tiktoken` object.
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
    if name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@.+)?", name):
        raise TokenbeamError(f"The tokenizer {name} is not a file or folder, nor a Hub id.")
    return _cached(name, _from_hub)


def _cached(name: str, load: Callable[[str], FrozenTokenizer]) -> FrozenTokenizer:
    """Asks the network at most once a day, and works without it once a name has been loaded."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(home, "tokenbeam", fingerprint(name, VERSION, os.environ.get("HF_ENDPOINT")))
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


def _freeze(name: str, files: dict[str, bytes], commit: str | None = None) -> FrozenTokenizer:
    try:
        return freeze(name, files, commit)
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise TokenbeamError(f"The tokenizer {name} cannot be read: {error}") from error


def _from_path(path: str) -> FrozenTokenizer:
    folder, _, name = path.rpartition("/")
    if storage.stat(path):
        # Config files speak for the tokenizer.json beside them, and for no other file.
        files = _read_configs(folder) if name == "tokenizer.json" else {}
        files["tokenizer.json"] = storage.read_all(path) or b""
    elif "tokenizer.json" not in (files := _read_configs(path)):
        return _converted(name, path, files)
    return _cached(fingerprint(name, files), lambda _: _freeze(name, files))


def _read_configs(folder: str) -> dict[str, bytes]:
    return {name: data for name in _CONFIGS if (data := storage.read_all(f"{folder}/{name}"))}


def _converted(
    name: str, folder: str, files: dict[str, bytes], commit: str | None = None
) -> FrozenTokenizer:
    """A model with no `tokenizer.json`, of which `files` are the configs."""
    from transformers import AutoTokenizer

    try:
        if not any(any(Path(folder).glob(pattern)) for pattern in _VOCABULARIES):
            raise ValueError("it has no vocabulary file either")
        loaded = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
        return _freeze(name, files | _transformers_files(loaded), commit)
    except Exception as error:
        raise TokenbeamError(
            f"{name} has no tokenizer.json, and transformers cannot make one without running "
            f"the model's own code: {str(error).strip().splitlines()[0]}"
        ) from error


def _from_hub(name: str) -> FrozenTokenizer:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    from tokenbeam.storage.hub import hub_errors

    repo, _, revision = name.partition("@")
    try:
        with hub_errors(f"The tokenizer {name}"):
            for patterns in (_CONFIGS, _CONFIGS + _VOCABULARIES):
                folder = snapshot_download(
                    repo, revision=revision or None, allow_patterns=[*patterns]
                )
                if os.path.exists(f"{folder}/tokenizer.json"):
                    break
    except LocalEntryNotFoundError as error:
        raise TokenbeamError(
            f"The tokenizer {name} is not a file or folder, and the Hub did not provide it. "
            "Check its name and your connection."
        ) from error
    files, commit = _read_configs(folder), os.path.basename(folder)
    if "tokenizer.json" in files:
        return _freeze(repo, files, commit)
    return _converted(repo, folder, files, commit)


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


def _transformers_files(tokenizer: Any) -> dict[str, bytes]:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(f"{type(tokenizer).__name__} has no tokenizer.json form.")
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return _read_configs(folder)


def _from_object(source: Any) -> FrozenTokenizer:
    if hasattr(source, "encode_ordinary") and hasattr(source, "_mergeable_ranks"):
        return _freeze(source.name, ranks.to_files(source))
    if hasattr(source, "save_pretrained"):
        return _freeze(
            os.path.basename(source.name_or_path) or "custom", _transformers_files(source)
        )
    if hasattr(source, "to_str"):
        return _freeze("custom", {"tokenizer.json": source.to_str().encode()})
    raise UsageError(
        f"A {type(source).__name__} is not a tokenizer. Pass a name, a path, or a transformers, "
        "tokenizers or tiktoken object."
    )
