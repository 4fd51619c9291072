"""What a transform knows about the collection that it made, for later ones to use.

A step that is not tokenbeam's passes none of it on. It is then looked for further up the graph, and
only so much of it holds as no step could have upset.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

from apache_beam.pvalue import PCollection

from tokenbeam.core.options import Encoding, shared_train_on
from tokenbeam.core.origin import Collection, Origin, UnitOrigin
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.resolve import load_tokenizer
from tokenbeam.transforms.plumbing.internals.objects import attach, attached
from tokenbeam.transforms.plumbing.shipping import Shipped

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Lineage:
    origins: tuple[Shipped[UnitOrigin], ...] = ()  # that were read further up
    is_intact: bool = False  # the elements are one origin's batches, each unit's in order
    has_steps: bool = False  # a function of the user's has chosen or changed documents
    is_edited: bool = False  # a document's text may no longer be its source's
    is_unambiguous: bool = False  # the text's special tokens have been looked at
    taken_apart: tuple[PCollection[Any], ...] = ()  # batches whose ledgers went no further
    tokenizer: FrozenTokenizer | None = None
    encoding: Encoding = dataclasses.field(default_factory=Encoding)
    train_on: str | None = None  # where there are conversations

    @property
    def intact_origin(self) -> Shipped[UnitOrigin] | None:
        return self.origins[0] if self.is_intact else None

    def origin(self, id_field: str | None = None) -> Origin:
        if self.intact_origin:
            return self.intact_origin.get()
        return Collection.of([origin.get() for origin in self.origins], id_field)

    def tokenizer_for(self, transform: str, named: Any) -> FrozenTokenizer:
        """The one that made the ids, which the transform's user may have `named`."""
        tokenizer = self.tokenizer if named is None else load_tokenizer(named)
        if tokenizer is None:
            raise UsageError(f"{transform} needs `tokenizer` here: the one that made the ids.")
        if self.tokenizer and self.tokenizer.sha256 != tokenizer.sha256:
            raise UsageError(
                f"These tokens were made by {self.tokenizer.name}, not by {tokenizer.name}."
            )
        return tokenizer


def with_lineage(collection: PCollection[T], lineage: Lineage) -> PCollection[T]:
    attach(collection, "lineage", lineage)
    return collection


def _own(collection: PCollection[Any]) -> Lineage | None:
    return attached(collection, "lineage", None)


def _nearest_above(collection: PCollection[Any]) -> Iterator[Lineage]:
    waiting, seen = [collection], {id(collection)}
    while waiting:
        producer = waiting.pop(0).producer
        for above in producer.inputs if producer else ():
            if isinstance(above, PCollection) and id(above) not in seen:
                seen.add(id(above))
                if lineage := _own(above):
                    yield lineage
                else:
                    waiting.append(above)


def lineage_of(collection: PCollection[Any]) -> Lineage:
    if own := _own(collection):
        return own
    above = list(_nearest_above(collection))
    origins = {id(origin): origin for one in above for origin in one.origins}
    taken_apart = {id(batches): batches for one in above for batches in one.taken_apart}
    return Lineage(
        origins=tuple(origins.values()),
        is_edited=bool(origins),
        taken_apart=tuple(taken_apart.values()),
        encoding=above[0].encoding if above else Encoding(),
        train_on=shared_train_on(one.train_on for one in above),
    )
