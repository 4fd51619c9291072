"""Takes a batch's contaminated documents out, and lists them in its ledger."""

from collections.abc import Callable

import numpy as np

from tokenbeam.core.batches import Documents
from tokenbeam.core.ledger import Ledger, Removal
from tokenbeam.select.decontaminate.benchmarks import Benchmarks
from tokenbeam.select.decontaminate.letters import excerpt
from tokenbeam.select.decontaminate.search import search

REASON = "contaminated"
_EXCERPT = 300  # characters


def decontaminate(
    batch: Documents, benchmarks: Benchmarks, is_held_out: Callable[[Documents], bool]
) -> Documents:
    """`is_held_out` tells whether a batch's one document will later move to `val`."""
    if batch.split != "train":
        return batch
    unwanted, removed = np.zeros(len(batch), bool), []
    for number, match in search(benchmarks.index, batch.texts).items():
        text = batch.texts[number]
        if is_held_out(batch.take(np.array([number]))):
            continue
        unit, source, row = batch.provenance[["unit", "source", "row"]][number].tolist()
        file, item = benchmarks.places[match.passage].tolist()
        unwanted[number] = True
        removed.append(
            Removal(
                unit=unit,
                source=source,
                row=row,
                reason=REASON,
                partner_file=benchmarks.names[file],
                partner_row=item,
                score=round(match.score, 3),
                match=excerpt(text, match.start, match.stop)[:_EXCERPT],
            )
        )
    return batch.leave_out(REASON, unwanted).noting(Ledger(removed=removed))
