"""Turns the paths, globs and Hub addresses that a user gives into a list of source files."""

import functools
import os
import re
from collections.abc import Sequence
from itertools import takewhile

import msgspec

from tokenbeam import ownership, storage
from tokenbeam.corpus import splits as rules
from tokenbeam.corpus.names import KNOWN, classify, glob_regex, has_wildcard, is_clutter
from tokenbeam.errors import TokenbeamError, UsageError, listed
from tokenbeam.manifest import Input, PassedOver, Source
from tokenbeam.options import NAME, Reading, Selection
from tokenbeam.storage import File

# Inputs that share no more than this have nothing to do with each other.
_UNRELATED = {"", "/home", "/Users", "gs:/", "s3:/", "hf://datasets"}


class _Found(msgspec.Struct):
    """What one argument names."""

    files: list[tuple[str, File]]  # each with its split
    config: str | None = None


def _common_folder(files: Sequence[tuple[str, File]]) -> str:
    uris = [file.uri for _, file in files]
    first, last = min(uris).split("/")[:-1], max(uris).split("/")[:-1]
    return "/".join(
        step for step, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last))
    )


class Matcher:
    """`commits` pins Hub revisions. `ignore` names files that the job itself writes."""

    def __init__(
        self, selection: Selection, reading: Reading, commits: dict[str, str], ignore: Sequence[str]
    ) -> None:
        self._selection, self._reading = selection, reading
        self._commits, self._ignore = commits, set(ignore)
        self._seen: set[tuple[str, str | None]] = set()
        self._real_folder = functools.cache(os.path.realpath)
        self._files_in = functools.cache(ownership.files_in)
        self._unknown: list[str] = []
        self.inputs: list[Input] = []
        self.sources: list[Source] = []
        self.passed_over: list[PassedOver] = []
        self.notes: list[str] = []

    def match(self, addresses: Sequence[str], val_addresses: Sequence[str]) -> None:
        if self._selection.revision and not any(a.startswith("hf://") for a in addresses):
            raise UsageError("--revision applies to hf://datasets/ inputs alone.")
        # Validation files come first, so that a glob which also matches them leaves them out.
        val = [self._find(address, Selection(), "val") for address in val_addresses]
        val = [self._first_seen(one) for one in val]
        found = [self._find(address, self._selection, None) for address in addresses]
        if self._selection.config and not any(one.config for one in found):
            raise UsageError("--config applies to datasets whose card lists configs.")
        if wanted := self._selection.split:
            known = dict.fromkeys(split for one in found for split, _ in one.files)
            if rules.our_name(wanted) not in known:
                raise UsageError(f"The input has no split {wanted}. It has: {listed(known)}.")
            for one in found:
                one.files = [pair for pair in one.files if pair[0] == rules.our_name(wanted)]
        self._add([self._first_seen(one) for one in found], addresses)
        if val_addresses:
            self._add(val, val_addresses)
        if self._unknown:
            self.notes.append(self._passed_over())

    def _passed_over(self) -> str:
        return (
            f"Files of unknown type were not read ({len(self._unknown):,}): "
            f"{listed(self._unknown, 20)}. --file-type reads them."
        )

    def _find(self, address: str, selection: Selection, split: str | None) -> _Found:
        uri = storage.absolute(address)
        if uri.startswith("hf://"):
            from tokenbeam.corpus import hub

            root, path = hub.pin(uri, selection.revision, self._commits)
            found = (
                self._path(f"{root}/{path}", address) if path else self._dataset(root, selection)
            )
        else:
            found = self._path(uri, address, selection)
        found.files = [(split or rules.our_name(name), file) for name, file in found.files]
        return found

    def _is_ours(self, uri: str) -> bool:
        """Whether the job writes this file, or it is part of a dataset around it."""
        above = [uri.rsplit("/", n)[0] for n in (1, 2)] * (not uri.startswith("hf://"))
        return uri in self._ignore or any(
            uri in self._files_in(folder) for folder in above if not folder.endswith(":/")
        )

    def _path(self, uri: str, address: str, selection: Selection | None = None) -> _Found:
        if file := storage.stat(uri):
            name = uri.rpartition("/")[2]
            if self._is_ours(uri) or (is_clutter(name) and not classify(name)[0]):
                return _Found([])  # a shell's * matched it
            if not (self._reading.file_type or classify(name)[0]):
                raise UsageError(
                    f"The type of {address} is not known by its name ({KNOWN}). Give --file-type."
                )
            return _Found([("train", file)])
        if files := storage.walk(uri):
            if "README.md" in files and self._configs(uri, lenient=True):
                return self._dataset(uri, selection or Selection())
            splits = rules.folder_splits(self._data(uri, files))
            return _Found([(split, files[name]) for split in splits for name in splits[split]])
        if has_wildcard(uri) and (matched := self._glob(uri)):
            return _Found([("train", file) for file in matched])
        if os.path.isdir(uri):
            return _Found([])
        problem = "matches no file" if has_wildcard(address) else "does not exist"
        raise TokenbeamError(f"The input {address} {problem}.")

    def _glob(self, uri: str) -> list[File]:
        steps = uri.split("/")
        fixed = next(
            i
            for i, step in enumerate(steps)
            if (has_wildcard(step) and not os.path.isdir("/".join(steps[: i + 1])))
            or i == len(steps) - 1
        )
        folder, pattern = "/".join(steps[:fixed]), "/".join(steps[fixed:])
        names_files = "." in steps[-1] and "**" not in pattern
        files = storage.walk(folder or "/", len(steps) - fixed + 1 if names_files else None)
        regex = re.compile(glob_regex(pattern) + ("" if names_files else "(?:/.*)?"), re.DOTALL)
        return [files[name] for name in self._data(folder, files, regex)]

    def _data(
        self, folder: str, files: dict[str, File], pattern: re.Pattern[str] | None = None
    ) -> list[str]:
        """The names that are data: not clutter, not tokenbeam's own output, and of a known type."""
        ours = self._ignore | ownership.files_below(folder, files)
        ours |= {
            file.uri for name, file in files.items() if "/" not in name and self._is_ours(file.uri)
        }
        names: list[str] = []
        for name in files if pattern is None else filter(pattern.fullmatch, files):
            if files[name].uri in ours or is_clutter(name):
                continue
            kind, codec = classify(name)
            plain = name.rpartition(".")[0]
            if codec and plain in files and (pattern is None or pattern.fullmatch(plain)):
                raise TokenbeamError(
                    f"{folder} has both {plain} and {name}, which look like the same data. "
                    "Remove one, or name the files to read."
                )
            (names if kind or self._reading.file_type else self._unknown).append(name)
        return names

    def _configs(self, root: str, lenient: bool = False) -> dict[str, dict[str, object]]:
        try:
            return rules.card_configs(storage.read_all(f"{root}/README.md"))
        except TokenbeamError:
            if lenient:  # any Markdown file may begin with a rule
                return {}
            raise

    def _dataset(self, root: str, selection: Selection) -> _Found:
        """A Hub dataset, or a folder with a dataset card."""
        files: dict[str, File] = {}
        listings: dict[tuple[str, int | None], list[str]] = {}

        def list_folder(folder: str, depth: int | None) -> list[str]:
            if (folder, depth) not in listings:
                found = storage.walk(f"{root}/{folder}".rstrip("/"), depth).values()
                named = {file.uri[len(root) + 1 :]: file for file in found}
                files.update(named)
                listings[folder, depth] = list(named)
            return listings[folder, depth]

        configs = self._configs(root)
        if root.startswith("hf://") and not any("data_files" in c for c in configs.values()):
            from tokenbeam.corpus import hub

            if hub.script_of(root) in list_folder("", 1):
                config, splits, files = hub.conversion(root, selection.config, self._commits)
                return _Found([(s, files[name]) for s in splits for name in splits[s]], config)
        config = rules.choose_config(configs, selection.config, root.partition("@")[0])
        splits = rules.config_splits(configs.get(config, {}), list_folder)
        used = {name for names in splits.values() for name in names}
        if not configs and (unused := [n for n in files if not is_clutter(n) and n not in used]):
            self.notes.append(f"Files that belong to no split were not read: {listed(unused, 20)}.")
        self._unknown += [
            name for name in used if not (self._reading.file_type or classify(name)[0])
        ]
        known = used.difference(self._unknown)
        return _Found([(s, files[n]) for s in splits for n in splits[s] if n in known], config)

    def _first_seen(self, found: _Found) -> _Found:
        """Drops files that were already matched, under this name or through a link."""
        kept = []
        for split, file in found.files:
            # A dataset's card may well list one file under two splits.
            key = (self._real(file), split if found.config else None)
            if key not in self._seen and (key[0], None) not in self._seen:
                self._seen.add(key)
                kept.append((split, file))
        return _Found(kept, found.config)

    def _real(self, file: File) -> str:
        if not storage.is_local(file.uri):
            return file.uri
        if os.path.islink(file.uri):
            return os.path.realpath(file.uri)
        folder, _, name = file.uri.rpartition("/")
        return f"{self._real_folder(folder)}/{name}"

    def _add(self, found: list[_Found], addresses: Sequence[str]) -> None:
        found = [one for one in found if one.files]
        if not found:
            detail = f" {self._passed_over()}" if self._unknown else f" Known types: {KNOWN}."
            raise TokenbeamError(f"There are no data files to read in {listed(addresses)}.{detail}")
        together = _Found([pair for one in found for pair in one.files], found[0].config)
        folder = _common_folder(together.files)
        related = folder not in _UNRELATED and (not folder.startswith("hf://") or "@" in folder)
        groups = [together] if related or len(found) == 1 else found
        for number, group in enumerate(groups, 1):
            folder, prefix = _common_folder(group.files), f"input-{number}/" * (len(groups) > 1)
            taken = {source.name for source in self.sources}
            if any(prefix + file.uri[len(folder) + 1 :] in taken for _, file in group.files):
                prefix = "val-input/" + prefix
            pinned = re.match(r"hf://[^@]+@(\w+)", folder)
            for split, file in sorted(group.files, key=lambda pair: pair[1].uri):
                name = prefix + file.uri[len(folder) + 1 :]
                self.sources.append(Source(name, split, file.size, file.stamp, len(self.inputs)))
            commit = pinned[1] if pinned else None
            self.inputs.append(Input(folder, self._reading, prefix, group.config, commit))
        for split in {split for split, _ in together.files}:
            if not NAME.fullmatch(split):
                raise TokenbeamError(f"The split name {split!r} cannot be part of a file's name.")
        for _, file in together.files:
            if not file.uri.isascii() and re.search("[\ud800-\udfff]", file.uri):
                raise TokenbeamError(f"The name of {file.uri} is not UTF-8. Rename it.")
