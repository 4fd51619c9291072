"""The types of input file. To add one, write a module with a `FileType` and list it here.

A `Scan` (scan.py) is one pass over a range of one file: it fetches and decompresses the bytes, and
keeps account of what was read. The file's `FileType` (base.py) has the reader that turns them into
`Records`. The readers are jsonl.py, columnar.py, delimited.py and plain.py. The other modules serve
them: json_records.py and json_stream.py for JSON, header.py and quoting.py for CSV, lines.py for
both, arrow_values.py and footers.py for columnar.py, and content.py to notice a file that is not
what its name says.
"""

from collections.abc import Iterator

from tokenbeam.corpus.filetypes import columnar, delimited, jsonl, plain
from tokenbeam.corpus.filetypes.base import FileType
from tokenbeam.corpus.filetypes.scan import Records, Scan
from tokenbeam.errors import UsageError

_LISTED = [
    jsonl.JSONL,
    columnar.PARQUET,
    columnar.ARROW,
    delimited.CSV,
    delimited.TSV,
    plain.TEXT,
]
FILE_TYPES = {file_type.name: file_type for file_type in _LISTED}


def get_file_type(name: str) -> FileType:
    if name not in FILE_TYPES:
        raise UsageError(f"--file-type must be one of {', '.join(FILE_TYPES)}, not {name}.")
    return FILE_TYPES[name]


def records_of(scan: Scan) -> Iterator[Records]:
    """With the condition and the template applied. For chat, each text is a `Conversation`."""
    if scan.recipe is None:
        return scan.type.read(scan)
    if not scan.type.has_fields and scan.reading.chat:
        raise UsageError(f"{scan.file.uri} is plain text, so --chat finds no conversations in it.")
    if not scan.type.has_fields and scan.fields[0] != scan.reading.text_field:
        raise UsageError(f"{scan.file.uri} is plain text, so --template has only {{text}} for it.")
    return (scan.recipe.apply(records, scan) for records in scan.type.read(scan))
