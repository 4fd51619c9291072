"""Decides which of the matched files are data, and gives each of the others its reason."""

import functools
import os

from tokenbeam import storage
from tokenbeam.corpus.matching import names
from tokenbeam.corpus.matching.addresses import base_name
from tokenbeam.corpus.matching.entries import Entry, Match, to_read
from tokenbeam.errors import TokenbeamError, UsageError

UNKNOWN_TYPE = "unknown type; --file-type reads it"
ARCHIVE = "an archive; unpack it to read it"


def pass_over_clutter(entries: list[Entry], file_type: str | None, named: set[str]) -> None:
    """Clutter is read only where it was asked for. `named` has the addresses of the inputs."""
    files = to_read(entries)
    is_all_text = names.is_plain_text(file_type)
    has_records = not is_all_text and any(names.holds_records(e.file_type) for e in files)
    data, suspects = [], []
    for entry in files:
        name = base_name(entry.uri)
        if reason := names.clutter(name):
            suspects.append((entry, reason))
        elif has_records and names.is_plain_text(entry.file_type) and names.is_companion(name):
            suspects.append((entry, names.PAPERWORK))
        else:
            data.append(entry)
    if not suspects:
        return
    data_extensions = {names.extension(entry.uri) for entry in data}

    @functools.cache
    def is_all_named(folder: str) -> bool:
        """Whether the arguments are what a shell makes of `folder/*`."""
        listing = storage.walk(folder or "/", 1)
        visible = (name for name in listing if "/" not in name and not names.is_hidden(name))
        return all(listing[name].uri in named for name in visible)

    for entry, reason in suspects:
        if entry.match is Match.SWEPT or not (file_type or entry.file_type):
            entry.reason = reason
        elif entry.match is Match.NAMED and data and reason != names.HIDDEN:
            is_like_data = names.extension(entry.uri) in data_extensions or (
                is_all_text and reason == names.PAPERWORK
            )
            if not is_like_data and is_all_named(entry.root):
                entry.reason = reason


def pass_over_unknown_types(entries: list[Entry]) -> None:
    for entry in to_read(entries):
        if entry.file_type:
            continue
        is_archive = names.is_archive(entry.uri)
        if entry.match is not Match.NAMED:
            entry.reason = ARCHIVE if is_archive else UNKNOWN_TYPE
        elif is_archive:
            raise UsageError(f"{entry.uri} is an archive. Unpack it, and name its folder.")
        else:
            raise UsageError(
                f"The type of {entry.uri} is not known by its name ({names.KNOWN}). "
                "Give --file-type."
            )


def text_among_records(entries: list[Entry]) -> list[Entry]:
    files = [entry for entry in to_read(entries) if entry.config is None]
    texts = [entry for entry in files if names.is_plain_text(entry.file_type)]
    return texts if len(texts) < len(files) else []


def refuse_compressed_copies(entries: list[Entry]) -> None:
    found = {
        entry.uri: entry
        for entry in to_read(entries)
        if entry.match is not Match.NAMED and entry.config is None
    }
    for uri, entry in found.items():
        if entry.codec and (plain := found.get(uri.rpartition(".")[0])):
            raise TokenbeamError(
                f"{entry.root} has both {plain.name} and {entry.name}, which look like the same "
                "data. Remove one, or name the files to read."
            )


def pass_over_repeats(*groups: list[Entry]) -> None:
    """A file is read once: in the first group that has it, and by its own name before a link's."""
    real_folder = functools.cache(os.path.realpath)

    def real(uri: str) -> str:
        if not storage.is_local(uri):
            return uri
        if os.path.islink(uri):
            return os.path.realpath(uri)
        folder, _, name = uri.rpartition("/")
        return f"{real_folder(folder)}/{name}"

    def is_link(pair: tuple[Entry, str]) -> bool:
        entry, target = pair
        return target != entry.uri and target != f"{real_folder(entry.root)}/{entry.name}"

    seen: set[tuple[str, str | None]] = set()
    for group in groups:
        for entry, target in sorted(((e, real(e.uri)) for e in to_read(group)), key=is_link):
            # A dataset's card may well list one file under two splits.
            key = (target, entry.split if entry.config else None)
            if key in seen or (target, None) in seen:
                entry.reason = "another name of a file that is read"
            else:
                seen.add(key)
