"""All that the rest of tokenbeam knows about a type of input file."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenbeam.corpus.filetypes.columnar import Slices
    from tokenbeam.corpus.filetypes.scan import Records, Scan


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileType:
    """A name, extensions and a reader are enough. The rest fits messages and speed to the type.

    Attributes:
        name: What `--file-type` calls it.
        extensions: In lower case and without a dot, the usual one first.
        read: Yields the records that fall to a scan.
        read_columns: Yields them as Arrow columns, if the type can hold lists of token ids.
        has_fields: Whether records have named fields, and are not just a text each.
        has_types: Whether a field can be a number or null, and is not always text.
        is_sequential: Whether `read` takes its bytes from `Scan.chunks`, and so from a copy of a
            small file that was fetched ahead.
        places_are_offsets: Whether a line's entry in `Records.places` is where its bytes start.
        weight: The work that a byte of the file makes, where a byte of plain text makes 1.
        skips_quickly: Whether passing over a record costs far less than reading it.
        can_cut_at_lines: Tells whether a reader can start at any line of this file.
        group_starts: Finds the offsets at which a reader can start, in a file of row groups.
    """

    name: str
    extensions: tuple[str, ...]
    read: Callable[[Scan], Iterator[Records]]
    read_columns: Callable[[Scan], Slices] | None = None
    has_fields: bool = True
    has_types: bool = True
    is_sequential: bool = True
    places_are_offsets: bool = False
    weight: int = 1
    skips_quickly: bool = False
    can_cut_at_lines: Callable[[Scan], bool] | None = None
    group_starts: Callable[[Scan], list[int]] | None = None
