"""Lists what one input matches: a file, a folder, a glob, or a dataset with a card."""

import os
import re

from tokenbeam import storage
from tokenbeam.core.options import Selection
from tokenbeam.corpus.matching import cards, tables
from tokenbeam.corpus.matching.addresses import base_name, parent, relative
from tokenbeam.corpus.matching.entries import Entry, Match, passed, to_read
from tokenbeam.corpus.matching.names import (
    BOOKKEEPING,
    HIDDEN,
    bookkeeping_folder,
    clutter,
    glob_regex,
    has_wildcard,
    is_hidden,
)
from tokenbeam.corpus.matching.outputs import Outputs
from tokenbeam.corpus.matching.splits import our_name
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import File
from tokenbeam.storage.addresses import on_hub
from tokenbeam.storage.local import LocalStore


def list_input(
    address: str, selection: Selection, commits: dict[str, str], outputs: Outputs
) -> list[Entry]:
    uri = storage.absolute(address)
    if on_hub(uri):
        from tokenbeam.corpus.matching import hub

        root, path = hub.pin(uri, selection.revision, commits)
        if not path:
            return _dataset(root, selection.config, commits)
        uri = f"{root}/{path}"
    if file := storage.stat(uri):
        return [Entry(file, parent(uri), Match.NAMED)]
    if files := _walk(uri):
        if "README.md" in files and _has_configs(uri):
            return _dataset(uri, selection.config, commits)
        tables.refuse_tables(file.uri for file in files.values())
        return [_entry(files[name], uri, Match.SWEPT) for name in sorted(files)]
    if has_wildcard(uri) and (entries := _glob(uri, outputs)):
        return entries
    if os.path.isdir(uri):
        return []
    problem = "matches no file" if has_wildcard(address) else "does not exist"
    raise TokenbeamError(f"The input {address} {problem}.")


def _walk(folder: str, depth: int | None = None) -> dict[str, File]:
    """Files by relative name. A hidden local folder is not entered: its name ends in `/`."""
    if not storage.is_local(folder):
        return storage.walk(folder, depth)
    files, hidden = LocalStore().walk_visible(folder or "/", depth)
    files += [File(f"{path}/", 0) for path in hidden]
    return {relative(file.uri, folder): file for file in files}


def _entry(file: File, root: str, match: Match, dotted: re.Pattern[str] | None = None) -> Entry:
    """Wildcards and folders leave out what is hidden, unless `dotted` matches its name."""
    name = relative(file.uri, root)
    folder = bookkeeping_folder(name)
    if is_hidden(name):
        for step in re.finditer(r"(?:^|(?<=/))(\.[^/]*)/?", folder or name):
            if not (dotted and dotted.fullmatch(step[1])):
                return passed(f"{root}/{name[: step.end()]}", root, HIDDEN)
    if folder:
        return passed(f"{root}/{folder}", root, BOOKKEEPING)
    return Entry(file, root, match)


def _glob(uri: str, outputs: Outputs) -> list[Entry]:
    steps = uri.split("/")
    fixed = 0
    while fixed < len(steps) - 1 and (
        not has_wildcard(steps[fixed]) or os.path.isdir("/".join(steps[: fixed + 1]))
    ):
        fixed += 1
    root, steps = "/".join(steps[:fixed]), steps[fixed:]
    pattern = "/".join(steps)
    names_files = "." in steps[-1] and "**" not in pattern
    dotted = re.compile("|".join(glob_regex(step) for step in steps if step.startswith(".")))

    files = _walk(root, len(steps) + 1 if names_files else None)
    _open_hidden_folders(files, dotted)
    outputs.find_datasets(file.uri for file in files.values())

    itself = re.compile(glob_regex(pattern), re.DOTALL)
    below = re.compile(glob_regex(pattern) + "/.*", re.DOTALL)
    match = Match.SPELLED if steps[-1].strip("*?.") else Match.SWEPT
    entries = []
    for name in sorted(files):
        if name.endswith("/"):
            if _may_lead_into(steps, name, names_files):
                entries.append(passed(files[name].uri, root, HIDDEN))
        elif itself.fullmatch(name):
            entries.append(_entry(files[name], root, match, dotted))
        elif not names_files and below.fullmatch(name):
            entries.append(_entry(files[name], root, Match.SWEPT, dotted))
    if match is Match.SWEPT or not all(itself.fullmatch(e.name) for e in to_read(entries)):
        tables.refuse_tables(entry.uri for entry in entries)
    if all(entry.uri.endswith("/") and entry.reason == HIDDEN for entry in entries):
        return []
    return entries


def _open_hidden_folders(files: dict[str, File], dotted: re.Pattern[str]) -> None:
    """Adds the files of the hidden folders that a glob spells out."""
    unopened = [name for name in files if name.endswith("/")]
    while unopened:
        folder = unopened.pop()
        if dotted.fullmatch(base_name(folder[:-1])):
            inside = _walk(files.pop(folder).uri[:-1])
            files.update({folder + name: file for name, file in inside.items()})
            unopened += [folder + name for name in inside if name.endswith("/")]


def _may_lead_into(steps: list[str], folder: str, names_files: bool) -> bool:
    """Whether a glob could match something in this folder."""
    inside = folder.rstrip("/").split("/")
    for step, name in zip(steps, inside):
        if "**" in step:
            return True
        if not re.fullmatch(glob_regex(step), name, re.DOTALL):
            return False
    return len(inside) < len(steps) or not names_files


def _has_configs(folder: str) -> bool:
    try:
        return bool(cards.card_configs(storage.read_all(f"{folder}/README.md")))
    except TokenbeamError:  # any Markdown file may begin with a rule
        return False


def _dataset(root: str, wanted: str | None, commits: dict[str, str]) -> list[Entry]:
    """A Hub dataset, or a folder with a dataset card."""
    listings: dict[tuple[str, int | None], dict[str, File]] = {}

    def list_folder(folder: str, depth: int | None) -> dict[str, File]:
        if (folder, depth) not in listings:
            found = _walk(f"{root}/{folder}".rstrip("/"), depth).values()
            listings[folder, depth] = {relative(file.uri, root): file for file in found}
        return listings[folder, depth]

    configs = cards.card_configs(storage.read_all(f"{root}/README.md"))
    # A Hub dataset can have a great many files, so only the config's folders are listed.
    top = list_folder("", 1 if on_hub(root) else None)
    if on_hub(root) and not any("data_files" in config for config in configs.values()):
        from tokenbeam.corpus.matching import hub

        if hub.script_of(root) in top:
            config, splits, files = hub.conversion(root, wanted, commits)
            name, file = next(iter(files.items()))
            return _config_entries(file.uri.removesuffix(f"/{name}"), files, config, splits)

    config = cards.choose_config(configs, wanted, root.partition("@")[0])
    splits = cards.config_splits(configs.get(config, {}), list_folder)
    files = {name: file for listing in listings.values() for name, file in listing.items()}
    if "data_files" not in configs.get(config, {}):
        tables.refuse_tables(file.uri for file in files.values())
    entries = _config_entries(root, files, config, splits)
    if ("", None) not in listings:
        entries.append(passed(f"{root}/**", root, f"any other file outside the config {config}"))
    return entries


def _config_entries(
    root: str, files: dict[str, File], config: str, splits: cards.Splits
) -> list[Entry]:
    entries = [
        Entry(files[name], root, Match.SPELLED, split=our_name(split), config=config)
        for split, names in splits.items()
        for name in names
    ]
    for name in sorted(set(files).difference(*splits.values())):
        entry = _entry(files[name], root, Match.SWEPT)
        entry.reason = entry.reason or clutter(name) or f"in no split of the config {config}"
        entries.append(entry)
    return entries
