"""Tells what kind of vocabulary a file or folder holds, and makes of it the files to freeze.

A file's content decides, since `tokenizer.model` is the name of three different things. What cannot
be loaded exactly raises `ValueError`, with a reason that follows "The tokenizer cannot be read:".
"""

import re
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.errors import UsageError, listed
from tokenbeam.tokenizer import tiktoken_ranks
from tokenbeam.tokenizer.configs import CONFIGS, Configs
from tokenbeam.tokenizer.settings import TEMPLATE_FILE, TEMPLATE_FOLDER

DEFINITIONS = ("tokenizer.json", *CONFIGS, TEMPLATE_FILE, f"{TEMPLATE_FOLDER}/*.jinja")
_USUAL_MODELS = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
_MODELS = ("*.model", "*.spm", "*.tiktoken", "tokenizer.model.v*", "tekken.json")
_WORD_LISTS = ("vocab.json", "vocab.txt", "merges.txt")
VOCABULARIES = (*_MODELS, *_WORD_LISTS)
VOCABULARY = "vocabulary"  # the key of a file whose kind is not known yet
_RANKS = re.compile(rb"[A-Za-z0-9+/]+=* \d+\r?\n")
_INCOMPLETE = (
    "a vocabulary and merges do not say how text is split before them. Give the model's "
    "tokenizer.json, or a folder with its tokenizer_config.json beside the vocabulary."
)


def _read(folder: str, names: tuple[str, ...]) -> dict[str, bytes]:
    return {name: data for name in names if (data := storage.read_all(f"{folder}/{name}"))}


def _read_configs(folder: str) -> dict[str, bytes]:
    """The config files and the chat templates."""
    found = storage.walk(f"{folder}/{TEMPLATE_FOLDER}")
    names = [f"{TEMPLATE_FOLDER}/{name}" for name in found if name.endswith(".jinja")]
    return _read(folder, (*CONFIGS, TEMPLATE_FILE, *sorted(names)))


def _read_definitions(folder: str) -> dict[str, bytes]:
    return _read(folder, ("tokenizer.json",)) | _read_configs(folder)


def read_file(path: str) -> dict[str, bytes]:
    folder, _, name = path.rpartition("/")
    if name in _WORD_LISTS:
        raise ValueError(_INCOMPLETE)
    if not (data := storage.read_all(path)):
        raise ValueError("the file is empty.")
    if name == "tokenizer.json":
        return read_folder(folder)
    # Config files speak for a file of the usual name. Ranks are of no use without them.
    has_configs = name in _USUAL_MODELS or _RANKS.match(data)
    return {VOCABULARY: data} | (_read_configs(folder) if has_configs else {})


def is_complete(folder: str) -> bool:
    """Whether a local folder's `DEFINITIONS` are all that its tokenizer needs."""
    ours = Configs(_read(folder, CONFIGS)).ours
    return Path(folder, "tokenizer.json").exists() and not ours.get("sentencepiece")


def read_folder(folder: str) -> dict[str, bytes]:
    files = _read_definitions(folder)
    if "tokenizer.json" in files:
        if Configs(files).ours.get("sentencepiece"):
            files |= _read(folder, ("tokenizer.model",))
        return files
    models = _read(folder, _USUAL_MODELS) or _read(folder, _local_names(folder, _MODELS))
    if len(models) > 1:
        raise ValueError(f"it has several vocabularies. Name one of {listed(models)}.")
    if models:
        return files | {VOCABULARY: models.popitem()[1]}
    return files | _converted(folder, Configs(files))


def _local_names(folder: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(path.name for pattern in patterns for path in Path(folder).glob(pattern)))


def _converted(folder: str, configs: Configs) -> dict[str, bytes]:
    """Lists of words, with the steps before them that their class in `transformers` has."""
    if not _local_names(folder, _WORD_LISTS):
        raise ValueError("it has no tokenizer.json, and no other vocabulary file.")
    if not configs.family:
        raise ValueError(_INCOMPLETE)
    from transformers import AutoTokenizer

    try:
        return of_transformers(
            AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        )
    except Exception as error:
        raise ValueError(
            "it has no tokenizer.json, and transformers cannot make one without running the "
            f"model's own code: {' '.join(str(error).split())}"
        ) from error


def of_transformers(tokenizer: Any) -> dict[str, bytes]:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(f"{type(tokenizer).__name__} has no tokenizer.json form.")
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return _read_definitions(folder)


def with_definition(files: dict[str, bytes]) -> dict[str, bytes]:
    """The files that were read, with a `tokenizer.json` made of their vocabulary."""
    data, configs = files.get("tokenizer.json") or files[VOCABULARY], Configs(files)
    if data.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer. Fetch the file itself with git lfs pull.")
    if _RANKS.match(data):
        return files | tiktoken_ranks.file_to_files(data, configs)
    if (text := data.removeprefix(b"\xef\xbb\xbf").lstrip()).startswith(b"{"):
        _check_json(text)
        return files | {"tokenizer.json": data}
    from tokenbeam.tokenizer import sentencepiece_models

    if sentencepiece_models.is_model(data):
        return files | sentencepiece_models.to_files(data, configs)
    raise ValueError(
        "it is not a tokenizer.json, a whole SentencePiece model or tiktoken's ranks. A pickle is "
        "never loaded, since it can run code."
    )


def _check_json(text: bytes) -> None:
    parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    if {"config", "vocab"} <= parts.keys():
        raise ValueError(
            "it is in Mistral's Tekken format, which is not supported. Give the model's "
            "tokenizer.json."
        )
    if not bytes(parts.get("model", b"")).startswith(b"{"):
        raise ValueError(f"it is JSON, but no tokenizer.json. If it is a vocab.json: {_INCOMPLETE}")
