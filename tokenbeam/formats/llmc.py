"""The shards of llm.c and modded-nanogpt: a header of 256 numbers, then tokens."""

import struct
from typing import Any

import numpy as np

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.errors import UsageError
from tokenbeam.formats.base import HELD_OUT, Format, ShardInfo, set_apart

_HEADER_BYTES = 256 * 4
_MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}  # by bytes a token


class LlmC(Format):
    trainer = "llm.c"
    prefix = "fineweb"  # what modded-nanogpt looks for
    claims = rf"({HELD_OUT}/)?[^/]*_(train|val|test)_[^/]*\.bin"
    markers = "bos"
    needs_val = True

    def most_tokens(self, dtype: np.dtype[Any], layout: Layout) -> int:
        return (1 << 31) - 1

    def check(self, layout: Layout, vocab_size: int, splits: list[str]) -> None:
        if {"train", "val"} & set((layout.name or "").split("_")[1:]):
            raise UsageError(
                "llm.c finds its splits by '_train_' and '_val_'. Choose another --name."
            )

    def notes(self, manifest: Manifest) -> list[str]:
        notes = super().notes(manifest)
        if manifest.dtype == "uint32":
            notes.append(
                "These are 32-bit shards, which train_llama3.py reads and the C loader does not."
            )
        return notes

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return set_apart(split, f"{prefix}_{split}_{number:06d}.bin")

    def header(self, shard: ShardInfo) -> bytes:
        magic, version = _MAGIC_AND_VERSION[shard.dtype.itemsize]
        return struct.pack("<3i", magic, version, shard.tokens).ljust(_HEADER_BYTES, b"\0")
