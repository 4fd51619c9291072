"""Beam transforms that read, tokenize, count and write text corpora.

>>> pipeline | ReadDocuments("data/") | Tokenize("openai-community/gpt2") | WriteTokenShards("out")
"""

from tokenbeam.core.batches import Documents, TokenizedDocument, Tokens
from tokenbeam.core.counts import Counts, Totals
from tokenbeam.core.ledger import BadRecord
from tokenbeam.core.manifest import Manifest
from tokenbeam.transforms.count import CountTokens, SumCounts
from tokenbeam.transforms.decontaminate import Decontaminate
from tokenbeam.transforms.deduplicate import Deduplicate
from tokenbeam.transforms.elements import BadRecords, ToIds, ToRecords
from tokenbeam.transforms.filtering import ApplyTemplate, Where
from tokenbeam.transforms.plumbing import coders as _coders  # noqa: F401 (registers them)
from tokenbeam.transforms.plumbing.local.runner import LocalRunner
from tokenbeam.transforms.read import ReadDocuments, ReadTokens
from tokenbeam.transforms.steps import DocumentStep, FilterDocuments, MapDocuments
from tokenbeam.transforms.tokenize import Tokenize, TokenizeChat
from tokenbeam.transforms.write import WriteTokenShards

__all__ = [
    "ApplyTemplate",
    "BadRecord",
    "BadRecords",
    "CountTokens",
    "Counts",
    "Decontaminate",
    "Deduplicate",
    "DocumentStep",
    "Documents",
    "FilterDocuments",
    "LocalRunner",
    "Manifest",
    "MapDocuments",
    "ReadDocuments",
    "ReadTokens",
    "SumCounts",
    "ToIds",
    "ToRecords",
    "Tokenize",
    "TokenizeChat",
    "TokenizedDocument",
    "Tokens",
    "Totals",
    "Where",
    "WriteTokenShards",
]
