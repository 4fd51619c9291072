"""Coders that send arrays and texts as they lie in memory."""

import pickle
from typing import Any

import apache_beam as beam
import msgspec
import numpy as np
from apache_beam.coders.typecoders import registry

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.batches import PROVENANCE, Documents, Position, TokenizedDocument, Tokens
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.ragged import Ragged

_STRUCTS = (Documents, Tokens, TokenizedDocument, Position, Ragged)
_ARRAY, _PROVENANCE, _LEDGER, _FIELDS, _TUPLE = range(len(_STRUCTS), len(_STRUCTS) + 5)


def _pack(value: Any) -> Any:
    """Marks what MessagePack would not bring back as it was."""
    if isinstance(value, _STRUCTS):
        values = [_pack(inner) for inner in msgspec.structs.astuple(value)]
        return msgspec.msgpack.Ext(_STRUCTS.index(type(value)), msgspec.msgpack.encode(values))
    if isinstance(value, np.ndarray):
        if value.dtype == PROVENANCE:
            return msgspec.msgpack.Ext(_PROVENANCE, value.tobytes())
        return msgspec.msgpack.Ext(_ARRAY, value.dtype.str.encode() + value.tobytes())
    if isinstance(value, Ledger | tuple):
        code = _LEDGER if isinstance(value, Ledger) else _TUPLE
        return msgspec.msgpack.Ext(code, msgspec.msgpack.encode(value))
    if isinstance(value, dict) and value:  # users' own fields, which may be of any type
        return msgspec.msgpack.Ext(_FIELDS, pickle.dumps(value))
    if isinstance(value, list) and value and isinstance(value[0], Conversation):
        return msgspec.msgpack.Ext(_FIELDS, pickle.dumps(value))
    return value


def _unpack(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        return np.frombuffer(bytes(data[3:]), bytes(data[:3]).decode())
    if code == _FIELDS:
        return pickle.loads(data)
    if code == _PROVENANCE:
        return np.frombuffer(bytes(data), PROVENANCE)
    if code == _LEDGER:
        return msgspec.msgpack.decode(data, type=Ledger)
    values = _DECODER.decode(data)
    if code == _TUPLE:
        return tuple(values)
    kind = _STRUCTS[code]
    return kind(**dict(zip(kind.__struct_fields__, values)))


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
