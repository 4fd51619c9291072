"""litdata's chunks, for its `TokensLoader`."""

import json
from typing import Any

import numpy as np

from tokenbeam.core.hashing import fingerprint
from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.core.ragged import bounds_of
from tokenbeam.formats.base import Format, ShardInfo
from tokenbeam.formats.recipes import SEQ_LEN, literal, main_split

_DATA_FORMATS = {"uint16": "no_header_numpy:5", "int32": "no_header_numpy:2"}
_SINGLE_VALUE = json.dumps([1, {"type": None, "context": None, "children_spec": []}])


class LitData(Format):
    trainer = "litdata"
    prefix = None
    claims = r"[^/]+/(chunk-[^/]*\.bin|index\.json)"

    def dtype(self, vocab_size: int) -> str:
        return "uint16" if vocab_size <= 1 << 16 else "int32"

    def most_tokens(self, dtype: np.dtype[Any], layout: Layout) -> int:
        return ((1 << 32) - 16) // (dtype.itemsize + 4)  # even if each token is an item

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        split = literal(f"{folder}/{main_split(manifest.splits)}")
        loader = f"TokensLoader(block_size={manifest.options.seq_len or SEQ_LEN})"
        return [
            "from litdata import StreamingDataset, TokensLoader",
            "",
            f"dataset = StreamingDataset({split}, item_loader={loader})",
        ]

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{split}/chunk-0-{number}.bin"

    def header(self, shard: ShardInfo) -> bytes:
        """The count of items, and then the offset of each item and of the end."""
        items = shard.items()
        header_bytes = 4 * (len(items) + 2)
        offsets = header_bytes + bounds_of(items) * shard.dtype.itemsize
        return np.append(len(items), offsets).astype("<u4").tobytes()

    def extras(self, manifest: Manifest, folder: str | None) -> dict[str, bytes]:
        files = {}
        row = manifest.options.seq_len
        for name, split in manifest.splits.items():
            chunks = [
                {
                    "filename": shard.path.split("/")[1],
                    "chunk_bytes": shard.bytes,
                    "chunk_size": shard.tokens // row if row else shard.documents,
                    "dim": shard.tokens,
                }
                for shard in split.shards
            ]
            config = {
                "data_format": [_DATA_FORMATS[manifest.dtype]],
                "data_spec": _SINGLE_VALUE,
                "item_loader": "TokensLoader",
                "compression": None,
                "encryption": None,
                "chunk_size": None,
                "chunk_bytes": max((shard.bytes for shard in split.shards), default=0),
            }
            # litdata keys its download cache by `updated_at`, which the content serves as well.
            updated = fingerprint([shard.checksum for shard in split.shards])
            index = {"chunks": chunks, "config": config, "updated_at": str(int(updated[:12], 16))}
            files[f"{name}/index.json"] = json.dumps(index).encode()
        return files
