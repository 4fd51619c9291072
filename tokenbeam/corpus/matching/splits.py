"""Which split each file goes to, where no dataset card says.

Names give splits where the files are plainly laid out by split: every file has a split word, or
each held-out name is the bare word. Any other use of a held-out word is ambiguous.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokenbeam.corpus.matching.addresses import (
    base_name,
    common_folder,
    is_shared_home,
    parent,
    relative,
)
from tokenbeam.corpus.matching.entries import Entry
from tokenbeam.corpus.matching.names import classify, holds_records
from tokenbeam.errors import UsageError, listed

# In this order, so that a name with two of the words is held out rather than trained on.
WORDS = {
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
    "train": ("train", "training"),
}
SHARDED = re.compile(r"data/([\w.]+)-\d{5}-of-\d{5}[^/]*\.[^/]*")  # as `push_to_hub` names files
_ANY_WORD = re.compile("val|dev|test|train", re.IGNORECASE)
_FILLERS = {"set", "data", "dataset", "split", "part", "shard", "of", "copy"}


def our_name(split: str) -> str:
    return "val" if split in WORDS["validation"] else split


_SPLIT_OF = {word: our_name(split) for split, words in WORDS.items() for word in words}


class _Clue(NamedTuple):
    """What a file's path says about its split."""

    split: str
    is_bare: bool = False  # the word is all of the name, as in `val.jsonl`
    is_mixed: bool = False  # other words in the path say otherwise
    is_buried: bool = False  # the word stands between others, as in `android-dev-forum`


def assign_splits(entries: Sequence[Entry], rule: str, is_alone: bool) -> None:
    """`is_alone` says that the inputs match just one file."""
    if rule == "none" or (rule == "auto" and is_alone):
        splits = ["train"] * len(entries)
    else:
        splits = _pushed_splits(entries) or _named_splits(_paths(entries), rule)
    for entry, split in zip(entries, splits):
        entry.split = split


def _pushed_splits(entries: Sequence[Entry]) -> list[str] | None:
    """A copy of a Hub dataset's `data/` folder, whose splits may have any names."""
    splits = []
    for entry in entries:
        match = SHARDED.fullmatch("/".join(entry.uri.split("/")[-2:]))
        if match is None:
            return None
        splits.append(our_name(match[1]))
    has_train = any(split.startswith("train") for split in splits)
    return splits if has_train and len(set(splits)) > 1 else None


def _paths(entries: Sequence[Entry]) -> list[str]:
    """Each file's path from the folder that all share, so that it is the same however named."""
    top = common_folder([entry.uri for entry in entries])
    if not is_shared_home(top):
        return [relative(entry.uri, _above_split_folder(entry.root)) for entry in entries]
    if all(len(entry.root) < len(top) for entry in entries):  # a folder that holds only `test/`
        top = _above_split_folder(top)
    return [relative(entry.uri, top) for entry in entries]


def _above_split_folder(folder: str) -> str:
    return parent(folder) if base_name(folder).lower() in _SPLIT_OF else folder


def _named_splits(paths: list[str], rule: str) -> list[str]:
    if not any(map(_ANY_WORD.search, paths)):
        return ["train"] * len(paths)
    titles = _titles({step for path in paths for step in _steps(path)})
    clues = [_clue(path, titles) for path in paths]
    if rule == "auto" and (unclear := _unclear(paths, clues)):
        raise UsageError(
            f"These names may or may not mark held-out data: {listed(unclear)}. Give "
            "--split-rule names to hold them out by their names, or --split-rule none to train on "
            "every file."
        )
    return [clue.split if clue else "train" for clue in clues]


def _unclear(paths: list[str], clues: list[_Clue | None]) -> list[str]:
    all_have_words = all(clues)
    is_one_split = len({clue.split for clue in clues if clue}) == 1

    def is_plain(clue: _Clue) -> bool:
        if clue.is_mixed:
            return False
        if clue.split == "train" or clue.is_bare:
            return True
        return all_have_words and not (is_one_split and clue.is_buried)

    return sorted(path for path, clue in zip(paths, clues) if clue and not is_plain(clue))


def _steps(path: str) -> list[str]:
    """The path's folders, and its file's name without type and compression."""
    *folders, name = path.lower().split("/")
    if classify(name)[1]:
        name = name.rpartition(".")[0]
    stem, _, ending = name.rpartition(".")
    return [*folders, stem if stem and ending not in _SPLIT_OF else name]


@functools.lru_cache(1024)
def _words(step: str) -> list[str]:
    without_hashes = re.sub(r"[0-9a-f]{16,}", " ", step)
    return [word for word in re.findall(r"[^\W\d_]+", without_hashes) if word not in _FILLERS]


def _titles(steps: Iterable[str]) -> set[str]:
    """Names with spaces, such as `The Test of Time`, whose words say nothing about splits.

    `test set` is no title. Nor is `wiki test` beside `wiki train` or `wiki`.
    """
    variants = defaultdict(set)
    spaced = {}
    for step in steps:
        words = _words(step)
        rest = tuple(word for word in words if word not in _SPLIT_OF)
        variants[rest].add(tuple(words))
        if " " in step and rest:
            spaced[step] = rest
    return {step for step, rest in spaced.items() if len(variants[rest]) == 1}


def _clue(path: str, titles: set[str]) -> _Clue | None:
    steps = _steps(path)
    first = _SPLIT_OF.get(steps[0])
    # Deep among articles or source code, a file called `test` is just one of them.
    file_type, _ = classify(path)
    last = _SPLIT_OF.get(steps[-1]) if holds_records(file_type) else None
    if first:
        return _Clue(first, is_bare=True, is_mixed=last not in (None, first))

    worded = [_words(step) for step in steps if step not in titles]
    worded = [words for words in worded if not _SPLIT_OF.keys().isdisjoint(words)]
    if not worded:
        return None
    bare = [_SPLIT_OF[step] for step in steps if step in _SPLIT_OF]
    if bare:
        return _Clue(bare[0], is_bare=last is not None, is_mixed=len(set(bare)) > 1)
    said = [_SPLIT_OF[word] for words in worded for word in words if word in _SPLIT_OF]
    return _Clue(
        split=next(split for split in _SPLIT_OF.values() if split in said),
        is_mixed=len(set(said)) > 1,
        is_buried=not any(words[0] in _SPLIT_OF or words[-1] in _SPLIT_OF for words in worded),
    )
