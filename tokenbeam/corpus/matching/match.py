"""Runs the steps from a user's inputs to a job's source files."""

import re
from collections.abc import Sequence
from itertools import chain

from tokenbeam import storage
from tokenbeam.core.manifest import Input, PassedOver, Source
from tokenbeam.core.options import NAME, Reading, Selection
from tokenbeam.corpus.matching import sift, tables
from tokenbeam.corpus.matching.addresses import (
    commit_of,
    common_folder,
    is_shared_home,
    relative,
)
from tokenbeam.corpus.matching.entries import Entry, to_read
from tokenbeam.corpus.matching.listing import list_input
from tokenbeam.corpus.matching.names import KNOWN
from tokenbeam.corpus.matching.outputs import Outputs, pass_over_counts
from tokenbeam.corpus.matching.passed import list_passed_over
from tokenbeam.corpus.matching.splits import assign_splits, our_name
from tokenbeam.errors import TokenbeamError, UsageError, listed
from tokenbeam.storage.addresses import on_hub


class Matcher:
    """`commits` pins Hub revisions. `ignore` names the job's own output: a file or a dataset."""

    def __init__(
        self, selection: Selection, reading: Reading, commits: dict[str, str], ignore: Sequence[str]
    ) -> None:
        self._selection, self._reading, self._commits = selection, reading, commits
        self._outputs = Outputs(ignore)
        self.inputs: list[Input] = []
        self.sources: list[Source] = []
        self.passed_over: list[PassedOver] = []
        self.notes: list[str] = []

    def match(self, addresses: Sequence[str], val_addresses: Sequence[str]) -> None:
        if self._selection.revision and not any(map(on_hub, addresses)):
            raise UsageError("--revision applies to hf://datasets/ inputs alone.")
        val_by_input = self._find(val_addresses, Selection())
        by_input = self._find(addresses, self._selection)
        val, entries = list(chain(*val_by_input)), list(chain(*by_input))
        if self._selection.config and not any(entry.config for entry in entries):
            raise UsageError("--config applies to datasets whose card lists configs.")

        self._sift(entries, addresses)
        self._sift(val, val_addresses)
        for entry in val:
            entry.split, entry.config = "val", None
        self._assign_splits(entries, val)
        if self._selection.split and to_read(entries):
            _keep_split(to_read(entries), self._selection.split)

        self.passed_over = list_passed_over(entries + val)
        self._add(by_input, addresses)
        if val_addresses:
            self._add(val_by_input, val_addresses)
        if not self._reading.file_type and (texts := sift.text_among_records(entries)):
            names = [entry.name for entry in texts]
            self.notes.append(
                f"Plain text was read as well as the files of records: {listed(names, 20)}."
            )

    def _find(self, addresses: Sequence[str], selection: Selection) -> list[list[Entry]]:
        """The entries of each input."""
        found = (
            list_input(address, selection, self._commits, self._outputs) for address in addresses
        )
        return [self._outputs.sort_out(entries) for entries in found]

    def _sift(self, entries: list[Entry], addresses: Sequence[str]) -> None:
        """Passes over what is not data."""
        file_type = self._reading.file_type
        tables.follow_saved_lists(entries)
        sift.pass_over_clutter(entries, file_type, set(map(storage.absolute, addresses)))
        pass_over_counts(entries)
        sift.refuse_compressed_copies(entries)
        if not file_type:
            sift.pass_over_unknown_types(entries)

    def _assign_splits(self, entries: list[Entry], val: list[Entry]) -> None:
        rule = self._selection.split_rule
        is_alone = len({entry.uri for entry in to_read(entries) if not entry.config}) == 1
        # Validation files come first, so that a glob which also matches them leaves them out.
        sift.pass_over_repeats(val, entries)
        files = [entry for entry in to_read(entries) if not entry.config]
        if rule != "auto" and len(files) < len(to_read(entries)):
            self.notes.append("--split-rule does not apply to Hub datasets and dataset cards.")
        if rule != "none":
            files = [entry for entry in files if entry.split is None]
        if files:
            assign_splits(files, rule, is_alone)

    def _add(self, by_input: list[list[Entry]], addresses: Sequence[str]) -> None:
        """Files are named from the folder that they share, or else from each input's own."""
        groups = [files for files in map(to_read, by_input) if files]
        if not groups:
            raise TokenbeamError(self._nothing_to_read(addresses))
        together = list(chain(*groups))
        _check_names(together)
        if len(groups) == 1 or is_shared_home(common_folder([entry.uri for entry in together])):
            self._add_folder(together, "")
        else:
            for number, group in enumerate(groups, 1):
                self._add_folder(group, f"input-{number}/")

    def _add_folder(self, entries: list[Entry], prefix: str) -> None:
        folder = common_folder([entry.uri for entry in entries])
        taken = {source.name for source in self.sources}
        if any(prefix + relative(entry.uri, folder) in taken for entry in entries):
            prefix = "val-input/" + prefix
        for entry in sorted(entries, key=lambda entry: entry.uri):
            name, file = prefix + relative(entry.uri, folder), entry.file
            source = Source(
                name=name,
                split=str(entry.split),
                size=file.size,
                stamp=file.stamp,
                input=len(self.inputs),
            )
            self.sources.append(source)
        self.inputs.append(
            Input(
                folder=folder,
                reading=self._reading,
                prefix=prefix,
                config=entries[0].config,
                commit=commit_of(folder),
            )
        )

    def _nothing_to_read(self, addresses: Sequence[str]) -> str:
        message = f"There are no data files to read in {listed(addresses)}. Known types: {KNOWN}."
        if self.passed_over:
            found = listed(f"{file.name} ({file.reason})" for file in self.passed_over)
            message += f" Passed over: {found}."
        return message


def _keep_split(entries: list[Entry], wanted: str) -> None:
    known = dict.fromkeys(entry.split for entry in entries)
    if our_name(wanted) not in known:
        raise UsageError(f"The input has no split {wanted}. It has: {listed(known)}.")
    for entry in entries:
        if entry.split != our_name(wanted):
            entry.reason = f"in the split {entry.split}"


def _check_names(entries: list[Entry]) -> None:
    for split in {str(entry.split) for entry in entries}:
        if not NAME.fullmatch(split):
            raise TokenbeamError(f"The split name {split!r} cannot be part of a file's name.")
    for entry in entries:
        if not entry.uri.isascii() and re.search("[\ud800-\udfff]", entry.uri):
            raise TokenbeamError(f"The name of {entry.uri} is not UTF-8. Rename it.")
