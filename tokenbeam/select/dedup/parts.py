"""A job's parts as the chunks to search. Removed documents stay in them, and are passed over."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tokenbeam.core.batches import provenance
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.masks import ids_of
from tokenbeam.core.ragged import Array, Ragged, bounds_of
from tokenbeam.select.dedup.cards import Chunks
from tokenbeam.select.dedup.exchange import read_array
from tokenbeam.writer.job import Job
from tokenbeam.writer.lists import ListFile, write_list
from tokenbeam.writer.parts import Part, drop_entries, part_uri, read_entries
from tokenbeam.writer.plan import Plan, require_documents

Result = tuple[Part, Ledger, list[ListFile]]


class PartChunks(Chunks, kw_only=True):
    job: Job

    @classmethod
    def of_job(cls, job: Job) -> "PartChunks":
        return cls(
            choosing=job.choosing,
            tokenizer=job.tokenizer,
            sources=job.origin.sources,
            folder=job.search_folder,
            job=job,
        )

    def of(self, whole: Plan) -> list[Part]:
        return [part for parts in whole.parts.values() for part in parts]

    def cards(self, chunk: Part) -> Array:
        job, entries = self.job, read_entries(self.job, chunk)
        values = read_array(
            part_uri(job, chunk.name), chunk.tokens_at, chunk.tokens, job.part_dtype
        )
        if job.layout.train_on:
            values = ids_of(values)
        return self.make_cards(
            Ragged(values, bounds_of(entries["length"])),
            for_training=chunk.split == "train",
            sources=entries["source"],
            rows=entries["row"],
            ties=entries["key"],
            before=len(job.markers.before),
            after=len(job.markers.after),
        )

    def remove(self, chunk: Part, removed: Array) -> Result:
        if not len(removed):
            return chunk, Ledger(), []
        entries = read_entries(self.job, chunk)[removed["number"]]
        table = provenance(len(entries), source=entries["source"], row=entries["row"])
        is_exact: Array = removed["is_exact"]
        ledger = Ledger.of_loss("duplicate", table["source"][is_exact])
        ledger += Ledger.of_loss("near_duplicate", table["source"][np.logical_not(is_exact)])
        order = np.lexsort((table["row"], table["source"]))  # which speeds up the final sort
        listing = write_list(self.job, self.removals(table[order], removed[order]))
        return drop_entries(self.job, chunk, removed["number"], entries), ledger, [listing]

    def without_removed(self, whole: Plan, results: Sequence[Result]) -> Plan:
        parts, ledgers, lists = zip(*results)
        train = [part for part in parts if part.split == "train" and part.documents]
        plan = replace(
            whole.with_train(train) if "train" in whole.parts else whole,
            ledger=Ledger.total([whole.ledger, *ledgers]),
            removed=[*whole.removed, *(file for files in lists for file in files)],
        )
        require_documents(self.job, plan)
        return plan
