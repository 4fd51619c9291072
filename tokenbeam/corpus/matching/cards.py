"""Which file belongs to which config and split, by the rules of the `datasets` library."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from tokenbeam.corpus.matching.names import classify, clutter, glob_regex, has_wildcard
from tokenbeam.corpus.matching.splits import SHARDED, WORDS
from tokenbeam.errors import TokenbeamError, UsageError, listed

Splits = dict[str, list[str]]
ListFolder = Callable[[str, int | None], Iterable[str]]  # names relative to the dataset's root

_FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?)\r?\n---", re.DOTALL)
_IN_FOLDER = r"(?:^|[-._ 0-9/])(?:{})(?:[-._ 0-9][^/]*)?/"
_IN_FILE = r"(?:^|[-._ 0-9/])(?:{})[-._ 0-9][^/]*$"
_ANY_WORD = re.compile("val|dev|test|train")
# Between types that are equally common, `datasets` takes the higher. It knows no others.
_PREFERENCE = {"text": 1, "tsv": 2, "csv": 3, "jsonl": 4, "arrow": 5, "parquet": 6}
_RULES = [
    {split: re.compile(rule.format("|".join(words))) for split, words in WORDS.items()}
    for rule in (_IN_FOLDER, _IN_FILE)
]


def _is_ignored(name: str) -> bool:
    """Whether a card's wildcards pass over this file."""
    in_special_folder = any(step.startswith("__") for step in name.split("/")[:-1])
    return in_special_folder or clutter(name) is not None


def _named_split(name: str) -> tuple[int, str]:
    """The first rule that gives a file a split, by number, and that split."""
    if sharded := SHARDED.fullmatch(name):
        return 0, sharded[1]
    if _ANY_WORD.search(name):
        for number, rule in enumerate(_RULES, 1):
            for split, words in rule.items():
                if words.search(name):
                    return number, split
    return len(_RULES) + 1, "train"


def _inferred_splits(names: Iterable[str]) -> Splits:
    """On the Hub, only the first rule that matches anything counts."""
    named = {name: _named_split(name) for name in names if classify(name)[0]}
    first = min((rule for rule, _ in named.values()), default=None)
    splits: Splits = {}
    for name, (rule, split) in named.items():
        if rule == first:
            splits.setdefault(split, []).append(name)
    return splits


def card_configs(card: bytes | None) -> dict[str, dict[str, Any]]:
    """The configs in a dataset card's YAML, by name."""
    front = _FRONT_MATTER.match((card or b"").decode("utf-8-sig", "replace"))
    if front is None:
        return {}
    try:
        configs = (yaml.safe_load(front[1]) or {}).get("configs") or []
        return {str(config["config_name"]): config for config in configs}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise TokenbeamError(
            f"The YAML in the dataset's README.md is not valid: {error}"
        ) from error


def choose_config(configs: dict[str, dict[str, Any]], wanted: str | None, dataset: str) -> str:
    known = list(configs) or ["default"]
    if wanted is None:
        defaults = [name for name in known if name == "default" or configs[name].get("default")]
        if defaults or len(known) == 1:
            return (defaults or known)[0]
        raise UsageError(f"{dataset} has no default config. Give --config: {listed(known, 200)}.")
    if wanted not in known:
        raise UsageError(f"{dataset} has no config {wanted}. It has: {listed(known, 200)}.")
    return wanted


def _matching(pattern: str, list_folder: ListFolder) -> list[str]:
    steps = posixpath.normpath(pattern).split("/")
    if ".." in steps or "" in steps or "://" in pattern:
        raise TokenbeamError(f"The dataset's card names {pattern}, which is outside the dataset.")
    fixed = next((i for i, step in enumerate(steps) if has_wildcard(step)), len(steps) - 1)
    depth = None if "**" in pattern else len(steps) - fixed
    regex = re.compile(glob_regex("/".join(steps)))
    names = [name for name in list_folder("/".join(steps[:fixed]), depth) if regex.fullmatch(name)]
    if not names:
        raise TokenbeamError(f"The dataset's card names {pattern}, which matches no file.")
    return [name for name in names if not (has_wildcard(pattern) and _is_ignored(name))]


def _listed_files(patterns: list[str], list_folder: ListFolder) -> list[str]:
    """Files that the card names one by one are data, whatever their types."""
    matched = {pattern: _matching(pattern, list_folder) for pattern in patterns}
    names = list(dict.fromkeys(name for found in matched.values() for name in found))
    data = set(_commonest_type(names))
    for pattern, found in matched.items():
        if not has_wildcard(pattern):
            data.update(found)
    return [name for name in names if name in data]


def _patterns(files: Any, base: str) -> dict[str, list[str]]:
    """Each split's patterns, from any of the forms that `data_files` may take."""
    try:
        if isinstance(files, list) and all(isinstance(entry, dict) for entry in files):
            files = {entry["split"]: entry["path"] for entry in files}
        elif not isinstance(files, dict):
            files = {"train": files}
        return {
            str(split): [base + path for path in ([paths] if isinstance(paths, str) else paths)]
            for split, paths in files.items()
        }
    except (KeyError, TypeError) as error:
        raise TokenbeamError(
            "The data_files in the dataset's README.md must be paths, or entries that each have "
            "a split and a path."
        ) from error


def config_splits(config: dict[str, Any], list_folder: ListFolder) -> Splits:
    """The data files of one config, which is empty for a dataset whose card has none."""
    base = posixpath.normpath(config.get("data_dir") or ".") + "/"
    base = base.removeprefix("./")
    files = config.get("data_files")
    if files is None:
        names = (name.removeprefix(base) for name in list_folder(base.rstrip("/"), None))
        inferred = _inferred_splits(name for name in names if not _is_ignored(name))
        return {
            split: [base + name for name in _commonest_type(names)]
            for split, names in inferred.items()
        }
    return {
        split: _listed_files(patterns, list_folder)
        for split, patterns in _patterns(files, base).items()
    }


def _commonest_type(names: list[str]) -> list[str]:
    """A split has one type of file. Others that its pattern matches are not data."""
    counts = Counter(file_type for name in names if (file_type := classify(name)[0]))
    best = max(counts, key=lambda one: (counts[one], _PREFERENCE.get(one, 0)), default=None)
    return [name for name in names if classify(name)[0] == best]
