"""Coders that send arrays and texts as they lie in memory."""

import pickle
from collections import Counter
from typing import Any

import apache_beam as beam
import msgspec
import numpy as np
from apache_beam.coders.typecoders import registry

from tokenbeam.core.batches import BadRecord, Documents, TokenizedDocument, Tokens, Trail
from tokenbeam.core.coverage import Coverage
from tokenbeam.core.ragged import Ragged

_STRUCTS = (Documents, Tokens, TokenizedDocument, Trail, Ragged, BadRecord, Coverage)
_ARRAY, _COUNTER, _FIELDS = range(len(_STRUCTS), len(_STRUCTS) + 3)


def _pack(value: Any) -> Any:
    """Marks what MessagePack would not bring back as it was."""
    if isinstance(value, _STRUCTS):
        values = [_pack(inner) for inner in msgspec.structs.astuple(value)]
        return msgspec.msgpack.Ext(_STRUCTS.index(type(value)), msgspec.msgpack.encode(values))
    if isinstance(value, np.ndarray):
        return msgspec.msgpack.Ext(_ARRAY, value.dtype.str.encode() + value.tobytes())
    if isinstance(value, Counter):
        return msgspec.msgpack.Ext(_COUNTER, msgspec.msgpack.encode(dict(value)))
    if isinstance(value, dict) and value:  # users' own fields, which may be of any type
        return msgspec.msgpack.Ext(_FIELDS, pickle.dumps(value))
    if isinstance(value, list) and value and isinstance(value[0], _STRUCTS):
        return [_pack(inner) for inner in value]
    return value


def _unpack(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        return np.frombuffer(bytes(data[3:]), bytes(data[:3]).decode())
    if code == _FIELDS:
        return pickle.loads(data)
    values = _DECODER.decode(data)
    return Counter(values) if code == _COUNTER else _STRUCTS[code](*values)


_DECODER = msgspec.msgpack.Decoder(ext_hook=_unpack)


class BatchCoder(beam.coders.Coder):
    def __init__(self, kind: type | None = None) -> None:
        self._kind = kind

    @classmethod
    def from_type_hint(cls, typehint: type, registry: object) -> Any:
        return cls(typehint)

    def to_type_hint(self) -> Any:
        return self._kind or Any

    def encode(self, value: Any) -> bytes:
        return msgspec.msgpack.encode(_pack(value))

    def decode(self, encoded: bytes) -> Any:
        return _DECODER.decode(encoded)

    def estimate_size(self, value: Documents | Tokens | TokenizedDocument) -> int:
        if isinstance(value, Documents):
            return sum(map(len, value.texts))
        return (value.ids.values if isinstance(value, Tokens) else value.ids).nbytes


for _kind in (Documents, Tokens, TokenizedDocument):
    registry.register_coder(_kind, BatchCoder)
