"""Documents' ids, as they are stored."""

import msgspec

from tokenbeam.corpus.filetypes.scan import Bad

LONGEST_ID = 1024
LONG_ID = Bad("long_id", f"the id is longer than {LONGEST_ID:,} bytes, so check --id-field")


def id_bytes(value: object) -> bytes:
    text = msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value
    return b"" if text is None else str(text).encode(errors="replace")


def long_ids(values: list[object]) -> list[int]:
    """Which of these ids are past the limit."""
    return [
        i
        for i, value in enumerate(values)
        if (not isinstance(value, str) or len(value) * 4 > LONGEST_ID)
        and len(id_bytes(value)) > LONGEST_ID
    ]
