"""Which records a unit takes depends on the file alone, and the units cover it exactly once."""

import gzip
import random

import pytest

from tests.corpus.test_reading import FILES, SEPARATOR
from tests.support import jsonl, make_texts, write
from tokenbeam.core.options import Reading
from tokenbeam.corpus.corpus import find_corpus
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.units import scan_of

TEXTS = make_texts(120, longest=300)
TEXTS[30] = random.Random(0).randbytes(4000).hex()
KINDS = FILES | {
    "a.txt": lambda texts: (SEPARATOR * 2).join(texts),
    "bad.jsonl.gz": lambda texts: gzip.compress(jsonl(texts).replace(b'"doc-7', b"oops")),
}


def shares(corpus, **options):
    """For each unit its spans, the end if it saw that, and the places of its records."""
    reading, found = Reading(separator=SEPARATOR, **options), []
    for unit in corpus.units:
        scan = scan_of(corpus.file(0), reading, unit)
        places = [p for r in records_of(scan) for p, text in zip(r.places, r.columns[0]) if text]
        found.append((scan.spans, scan.end, places))
    return found


@pytest.mark.parametrize("name", KINDS)
def test_units_cover_a_file_once_whatever_the_options(tmp_path, monkeypatch, name):
    path = write(tmp_path / name, KINDS[name](TEXTS))
    corpus = find_corpus([str(path)], workers=4, unit_bytes=2000)
    expected = shares(corpus)
    assert sum(bool(places) for *_, places in expected) > 1
    assert sum(len(places) for *_, places in expected) == len(TEXTS)
    starts, stops = zip(*sorted(span for spans, *_ in expected for span in spans))
    assert starts == (0, *stops[:-1])
    assert {end for _, end, _ in expected} - {None} == {stops[-1]}

    # In a CSV file or a JSON array, a record past the limit stops the job.
    can_skip = not any(word in name for word in ("sv", "array", "pretty"))
    for block in (100, 1777):
        monkeypatch.setattr("tokenbeam.corpus.filetypes.scan.BLOCK", block)
        monkeypatch.setattr("tokenbeam.corpus.filetypes.columnar.BLOCK", block)
        assert shares(corpus, id_field="id") == expected
        if can_skip:
            assert shares(corpus, max_document_bytes=3000) == expected
