"""Reads a corpus without a pipeline."""

from tokenbeam.core.options import Reading
from tokenbeam.corpus.corpus import find_corpus


def read_texts(*inputs, workers=1, unit_bytes=None, **reading):
    """A corpus's documents in input order, without a pipeline."""
    corpus = find_corpus(
        list(map(str, inputs)), reading=Reading(**reading), workers=workers, unit_bytes=unit_bytes
    )
    batches = [batch for n in range(len(corpus.units)) for batch in corpus.read(n)]
    found = [
        row
        for b in batches
        for row in zip(b.provenance["source"].tolist(), b.provenance["place"].tolist(), b.texts)
    ]
    return [text for *_, text in sorted(found)]
