"""Shows a conversation as stretches of text, each of which is trained or not."""

from collections.abc import Iterator
from itertools import groupby, pairwise

import msgspec
import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from tokenbeam.core.ragged import Array
from tokenbeam.dataset.reader import Dataset
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import vocabulary
from tokenbeam.tools.trace import DocumentView

_REACH = 20  # tokens that an excerpt keeps on each side of an edge
_SHORTEST_GAP = 20


class Stretch(msgspec.Struct):
    """`tokens` includes those that an excerpt leaves out of `text`."""

    trained: bool
    tokens: int
    text: str


class MaskedView(DocumentView, kw_only=True):
    """A document of a dataset of conversations. A traced token has no `stretches`."""

    trained_tokens: int
    stretches: list[Stretch] = msgspec.field(default_factory=list)
    token_is_trained: bool | None = None


def _token_texts(tokens: Tokenizer, ids: list[int]) -> list[str]:
    """What each token adds to the text. A character belongs to the token that completes it."""
    stream = DecodeStream(skip_special_tokens=False)
    texts = [stream.step(tokens, id) or "" for id in ids]
    # The stream holds back a last U+FFFD, as it would the start of a character.
    texts[-1] += tokens.decode(ids, skip_special_tokens=False)[sum(map(len, texts)) :]
    return texts


def _near_edges(tokens: Tokenizer, ids: Array, edges: list[int]) -> Array:
    """Which tokens lie near an edge of the mask, or near a special token, which may end a turn."""
    special = [id for id, token in tokens.get_added_tokens_decoder().items() if token.special]
    is_near = np.zeros(len(ids), bool)
    for edge in [*edges, *np.flatnonzero(np.isin(ids, special)).tolist()]:
        is_near[max(0, edge - _REACH) : edge + _REACH] = True
    return is_near


def _excerpt(texts: list[str], is_kept: Array) -> Iterator[str]:
    for keep, pairs in groupby(zip(texts, is_kept), key=lambda pair: pair[1]):
        run = [text for text, _ in pairs]
        if keep or len(run) < _SHORTEST_GAP:
            yield from run
        else:
            yield f" [... {len(run):,} tokens ...] "


def stretches_of(
    tokenizer: FrozenTokenizer, ids: Array, trained: Array, whole: bool = False
) -> list[Stretch]:
    tokens = vocabulary(tokenizer)
    texts = _token_texts(tokens, ids.tolist())
    edges = [0, *(np.flatnonzero(trained[1:] != trained[:-1]) + 1).tolist(), len(ids)]
    is_kept = np.ones(len(ids), bool) if whole else _near_edges(tokens, ids, edges)
    return [
        Stretch(
            trained=bool(trained[start]),
            tokens=stop - start,
            text="".join(_excerpt(texts[start:stop], is_kept[start:stop])),
        )
        for start, stop in pairwise(edges)
    ]


def with_mask(dataset: Dataset, shown: DocumentView, whole: bool = False) -> DocumentView:
    """Adds what is trained, if the dataset has conversations."""
    if not dataset.manifest.options.train_on:
        return shown
    trained = dataset.mask(shown.document)
    view = MaskedView(**msgspec.structs.asdict(shown), trained_tokens=int(trained.sum()))
    if shown.offset is None:
        view.stretches = stretches_of(dataset.tokenizer, dataset[shown.document], trained, whole)
        view.text = "".join(stretch.text for stretch in view.stretches)
    else:
        view.token_is_trained = bool(trained[shown.offset])
    return view
