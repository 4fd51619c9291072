"""MDS shards for llm-foundry's fine-tuning: a conversation a sample, as JSON.

A turn has a stretch of untrained ids in `input_ids`, and the trained ones after it in `labels`.
llm-foundry cannot take a last turn without labels, so any ids after the last trained one, which
no loss depends on, go in a key that it ignores. It also pads by itself, so padding is left out.
The config in the shard's header, which only our reader parses, says where each sample's tokens go.
"""

import bisect
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.manifest import Shard
from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.formats.base import Format, Page, ShardInfo, TokenFile
from tokenbeam.formats.index import starts_document
from tokenbeam.formats.parquet_rows import groups_of

TURNS_COLUMN: dict[str, Any] = {
    "column_encodings": ["json"],
    "column_names": ["turns"],
    "column_sizes": [None],
}


class _Turn(msgspec.Struct, omit_defaults=True):
    input_ids: list[int]
    labels: list[int]
    trailing_ids: list[int] = []


class _Places(msgspec.Struct):
    token_starts: list[int]  # of each sample
    pad_id: int


def _sample(ids: Array, trained: Array) -> bytes:
    edges = np.flatnonzero(np.diff(trained, prepend=False, append=False))
    *stretches, trailing = (stretch.tolist() for stretch in np.split(ids, edges))
    turns = list(map(_Turn, stretches[::2], stretches[1::2]))
    turns[-1].trailing_ids = trailing
    data = msgspec.json.encode(turns)
    return len(data).to_bytes(4, "little") + data


def _whole(pages: Iterator[Page]) -> Iterator[Page]:
    for page in pages:
        if (starts_document(page.index) != (from_arrow(page.index["source"]) >= 0)).any():
            raise UsageError(
                "A plain document is longer than --seq-len, and with a mask --format mds holds "
                "only whole ones. Raise --seq-len or leave it out, or choose another --format."
            )
        yield page


class _TurnTokens:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        count = int.from_bytes(storage.read(uri, 0, 4), "little")
        self._offsets = np.frombuffer(self._read(4, 4 * (count + 2)), "<u4")
        self._places = self._decode(self._read(4 * (count + 2), self._offsets.item(0)), _Places)

    def _read(self, start: int, stop: int) -> bytes:
        data = bytearray(stop - start)
        storage.read_into(self._uri, start, memoryview(data))
        return bytes(data)

    def _decode(self, data: bytes, kind: Any) -> Any:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise TokenbeamError(f"{self._uri} is damaged: {error}") from error

    def __getitem__(self, span: slice) -> Array:
        starts = self._places.token_starts
        first = bisect.bisect_right(starts, span.start) - 1
        stop = bisect.bisect_left(starts, span.stop)
        offsets = self._offsets[first : stop + 1].tolist()
        data = self._read(offsets[0], offsets[-1])
        tokens = np.full(span.stop - starts[first], self._places.pad_id, np.int32)
        for start, low, high in zip(starts[first:stop], offsets, offsets[1:]):
            turns = self._decode(data[low + 4 - offsets[0] : high - offsets[0]], list[_Turn])
            ids = [id for turn in turns for id in turn.input_ids + turn.labels + turn.trailing_ids]
            wanted = ids[: span.stop - start]
            at = start - starts[first]
            tokens[at : at + len(wanted)] = wanted
        return tokens[span.start - starts[first] :]


class MdsTurns(Format):
    MOST_TOKENS = 400_000_000  # offsets have 32 bits, and an id takes about 7 bytes
    is_flat = False

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config

    def write(
        self, shard: ShardInfo, pages: Iterator[Page], tokens: storage.Sink, *sidecars: storage.Sink
    ) -> None:
        places, sizes, position = _Places([], pad_id=0), [], 0
        # The header has every sample's size, so the samples wait in a file.
        with tempfile.TemporaryFile() as samples:
            for group in groups_of(shard.layout, _whole(pages)):
                assert group.trained is not None
                bounds = group.piece_bounds.tolist()
                for start, stop, is_padding in zip(bounds, bounds[1:], group.is_padding):
                    if is_padding:
                        places.pad_id = group.tokens.item(start)
                        continue
                    sample = _sample(group.tokens[start:stop], group.trained[start:stop])
                    sizes.append(samples.write(sample))
                    places.token_starts.append(position + start)
                position += len(group.tokens)
            config = msgspec.json.encode(self._config | msgspec.structs.asdict(places))
            offsets = 4 * (len(sizes) + 2) + len(config) + bounds_of(sizes)
            if offsets[-1] >= 1 << 32:
                raise UsageError("An mds shard must stay under 4 GiB. Lower --shard-tokens.")
            tokens.write(np.append(len(sizes), offsets).astype("<u4").tobytes() + config)
            samples.seek(0)
            shutil.copyfileobj(samples, tokens)

    def open(self, uri: str, shard: Shard, dtype: np.dtype[Any], mapped: bool) -> TokenFile:
        return _TurnTokens(uri)
