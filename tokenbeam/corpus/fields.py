"""Checks, before the long work, that a corpus has the fields that its options name."""

import contextlib
import math
from collections.abc import Sequence

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.options import Reading
from tokenbeam.corpus.expressions.recipe import Recipe
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.filetypes.scan import Bad, Records
from tokenbeam.corpus.units import scan_of
from tokenbeam.errors import TokenbeamError, listed
from tokenbeam.storage import File

_MOST_FILES = 32
_SEARCHED_BYTES = 64 << 20  # of JSON, in which a record need not have every field


def check_first_records(file: File, reading: Reading) -> None:
    """Fails on a text or a kept field that they lack, even if bad records are skipped."""
    scan = scan_of(file, reading)
    if not scan.type.has_fields and not reading.chat:
        return
    scan.peeks = True
    if reading.chat:
        scan.names = {}
    blocks = records_of(scan) if reading.chat else scan.type.read(scan)
    with contextlib.closing(blocks) as reader:  # type: ignore[type-var]
        texts, *others = next(reader, Records([[]], (), (), 0)).columns
    lack_text = all(isinstance(text, Bad) and text.reason == "missing_field" for text in texts)
    if texts and lack_text and reading.template is None:
        seen = f", and the records have: {listed(map(repr, scan.names), 30)}" if scan.names else ""
        raise TokenbeamError(f"{file.uri}: {texts[0].detail}{seen}. Give --text-field.")
    has_documents = any(isinstance(text, str | Conversation) for text in texts)
    for field, values in zip(reading.extra_fields, others):
        if has_documents and all(value is None for value in values):
            raise TokenbeamError(f"{file.uri}: its first records have no field {field!r}.")


def check_recipe(files: Sequence[File], reading: Reading, recipe: Recipe) -> None:
    """Fails on a field of the condition or the template that a sample of the files lacks."""
    wanted = {*recipe.filled, *recipe.tested}
    known: dict[str, None] = {}
    sampled = files[:: math.ceil(len(files) / _MOST_FILES)]
    for file in sampled:
        scan, size = scan_of(file, reading), 0
        scan.peeks, scan.names = True, known
        if not scan.type.has_fields:
            known[reading.text_field] = None
            continue
        with contextlib.closing(scan.type.read(scan)) as reader:  # type: ignore[type-var]
            for records in reader:
                size += records.size + 1000
                if wanted <= known.keys():
                    return
                has_schema = scan.type.read_columns or not scan.type.has_types
                if has_schema or size > _SEARCHED_BYTES / len(sampled):
                    break
    if known:  # or else no record could be read, which the job will report
        recipe.check_known(known, "the input's first records")
