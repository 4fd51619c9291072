"""Megatron-Core's IndexedDataset: a `.bin` of tokens and an `.idx` of sequences."""

import struct

import numpy as np

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest
from tokenbeam.core.ragged import Array, bounds_of
from tokenbeam.formats.base import Format, ShardInfo

_TYPE_CODES = {"uint16": 8, "int32": 4}


class Megatron(Format):
    trainer = "Megatron"
    claims = r"[^/]*_\d{5}_text_document\.(bin|idx)|[^/]*\.blend\.txt"

    def dtype(self, vocab_size: int) -> str:
        return "uint16" if vocab_size < 65_500 else "int32"  # as Megatron's own writer chooses

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{prefix}_{split}_{number:05d}_text_document.bin"

    def sidecars(self, path: str) -> list[str]:
        return [path.removesuffix(".bin") + ".idx"]

    def write_sidecar(self, shard: ShardInfo, lengths: Array, sink: storage.Sink) -> None:
        items, code = shard.items(lengths), _TYPE_CODES[shard.dtype.name]
        sink.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, code, len(items), len(items) + 1))
        sink.write(items.astype("<i4"))
        sink.write(bounds_of(items)[:-1] * shard.dtype.itemsize)
        sink.write(np.arange(len(items) + 1, dtype="<i8"))

    def extras(self, manifest: Manifest, folder: str | None) -> dict[str, bytes]:
        # Megatron splits the file at white space, and cannot read from gs://.
        usable = folder and len(folder.split()) == 1 and not folder.startswith("gs://")
        base = f"{folder}/" if usable else "./"
        return {
            f"{name}.blend.txt": "".join(
                f"{shard.tokens} {base}{shard.path.removesuffix('.bin')}\n"
                for shard in split.shards
            ).encode()
            for name, split in manifest.splits.items()
        }
