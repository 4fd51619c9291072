"""Megatron-Core's IndexedDataset: a `.bin` of tokens and an `.idx` of sequences."""

import json
import struct

import numpy as np

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Split
from tokenbeam.core.options import Layout
from tokenbeam.core.ragged import Array, bounds_of
from tokenbeam.formats.base import Format, ShardInfo
from tokenbeam.formats.recipes import LOCAL_COPY, copy_step, flags, has_shards, main_split

_TYPE_CODES = {"uint16": 8, "int32": 4}
_BLENDS = "blend.json"


def _blend(split: Split, folder: str) -> list[tuple[str, str]]:
    """Each shard's weight and prefix."""
    return [
        (str(shard.tokens), f"{folder}/{shard.path.removesuffix('.bin')}") for shard in split.shards
    ]


def _shard_folder(folder: str | None) -> str:
    """Where Megatron will find the shards. S3 is the one bucket that it reads."""
    if folder is None:
        return "."
    if storage.is_local(folder) or folder.startswith("s3://"):
        return folder
    return LOCAL_COPY


def _per_split_blends(manifest: Manifest, folder: str | None) -> bytes:
    """Megatron wants all three keys. Lists, unlike strings, let a path have spaces."""
    train = main_split(manifest.splits)
    blends: dict[str, list[str] | None] = {"train": None, "valid": None, "test": None}
    for key, name in (("train", train), ("valid", "val"), ("test", "test")):
        if has_shards(manifest, name) and (key == "train" or name != train):
            pairs = _blend(manifest.splits[name], _shard_folder(folder))
            blends[key] = [word for pair in pairs for word in pair]
    return json.dumps(blends, indent=2).encode() + b"\n"


class Megatron(Format):
    trainer = "Megatron"
    claims = r"[^/]*_\d{5}_text_document\.(bin|idx)|[^/]*\.blend\.txt|blend\.json"

    def dtype(self, vocab_size: int) -> str:
        return "uint16" if vocab_size < 65_500 else "int32"  # as Megatron's own writer chooses

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{prefix}_{split}_{number:05d}_text_document.bin"

    def sidecars(self, path: str, layout: Layout) -> list[str]:
        return [path.removesuffix(".bin") + ".idx"]

    def write_sidecar(self, shard: ShardInfo, lengths: Array, sink: storage.Sink) -> None:
        items, code = shard.items(lengths), _TYPE_CODES[shard.dtype.name]
        sink.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, code, len(items), len(items) + 1))
        sink.write(items.astype("<i4"))
        sink.write(bounds_of(items)[:-1] * shard.dtype.itemsize)
        sink.write(np.arange(len(items) + 1, dtype="<i8"))

    def extras(self, manifest: Manifest, folder: str | None) -> dict[str, bytes]:
        # Megatron splits a .txt at white space, and cannot read from gs://.
        usable = folder and len(folder.split()) == 1 and not folder.startswith("gs://")
        files = {_BLENDS: _per_split_blends(manifest, folder)}
        for name, split in manifest.splits.items():
            pairs = _blend(split, folder if folder and usable else ".")
            lines = (f"{weight} {prefix}\n" for weight, prefix in pairs)
            files[f"{name}.blend.txt"] = "".join(lines).encode()
        return files

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        on_s3 = folder.startswith("s3://")
        local, steps = folder, []
        if on_s3:
            local = LOCAL_COPY
            steps = [
                copy_step(f"{folder}/{name}", f"{local}/{name}") for name in (_BLENDS, "tokenizer")
            ]
        elif not storage.is_local(folder):
            local, steps = LOCAL_COPY, [copy_step(folder, LOCAL_COPY)]
        # Megatron keys its caches by path, so those of a replaced dataset would be taken for good.
        cache = f"{local}/megatron-cache/{manifest.job[:12]}"
        values: dict[str, str | None] = {
            "--per-split-data-args-path": f"{local}/{_BLENDS}",
            "--data-cache-path": cache,
            "--tokenizer-type": "HuggingFaceTokenizer",
            "--tokenizer-model": f"{local}/tokenizer",
        }
        if on_s3:
            values |= {"--object-storage-cache-path": cache, "--no-mmap-bin-files": None}
        if not has_shards(manifest, "val"):
            values["--eval-iters"] = "0"
        return [*steps, *flags(values)]
