"""What a transform knows about the collection it made, for the next one to use.

Any other transform in between loses it, and rightly: the documents may no longer be a corpus's.
"""

import dataclasses
from typing import Any, TypeVar

from apache_beam.pvalue import PCollection

from tokenbeam.core.options import Encoding
from tokenbeam.core.origin import Origin
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.transforms.plumbing.shipping import Shipped

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Lineage:
    origin: Shipped[Origin] | None = None
    tokenizer: FrozenTokenizer | None = None
    encoding: Encoding = dataclasses.field(default_factory=Encoding)


def lineage_of(collection: PCollection[Any]) -> Lineage:
    lineage: Lineage = vars(collection).get("_tokenbeam_lineage", Lineage())
    return lineage


def with_lineage(collection: PCollection[T], lineage: Lineage) -> PCollection[T]:
    vars(collection)["_tokenbeam_lineage"] = lineage
    return collection
