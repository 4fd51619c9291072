"""MosaicML's MDS, with llm-foundry's `tokens` column, or with a mask its `turns`."""

import json
from typing import Any

import numpy as np

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Shard
from tokenbeam.core.options import Layout
from tokenbeam.errors import UsageError
from tokenbeam.formats.base import Format, ShardInfo
from tokenbeam.formats.mds_turns import TURNS_COLUMN, MdsTurns
from tokenbeam.formats.recipes import LOCAL_COPY, SEQ_LEN, has_shards, literal, main_split


def _config(layout: Layout) -> dict[str, Any]:
    """Rows of one size need no framing, so they lie end to end."""
    tokens_column = {
        "column_encodings": [f"ndarray:int32:{layout.seq_len}"],
        "column_names": ["tokens"],
        "column_sizes": [4 * (layout.seq_len or 0)],
    }
    return {
        **(TURNS_COLUMN if layout.is_masked else tokens_column),
        "compression": None,
        "format": "mds",
        "hashes": [],
        "size_limit": None,
        "version": 2,
    }


def _samples(shard: Shard, layout: Layout) -> int:
    return shard.documents if layout.is_masked else shard.tokens // (layout.seq_len or 1)


class Mds(Format):
    trainer = "MosaicML Streaming"
    claims = r"[^/]+/([^/]*\.mds|index\.json)"
    takes_mask = True

    def for_layout(self, layout: Layout) -> Format:
        return MdsTurns(_config(layout)) if layout.is_masked else self

    def dtype(self, vocab_size: int) -> str:
        return "int32"

    def most_tokens(self, dtype: np.dtype[Any], layout: Layout) -> int:
        """Offsets have 32 bits. A row takes 4 bytes a token, and 4 for its offset."""
        if layout.is_masked:
            return MdsTurns.MOST_TOKENS
        row = layout.seq_len or 1
        most_rows = ((1 << 32) - 1024) // (4 * row + 4)
        return most_rows * row

    def check(self, layout: Layout, vocab_size: int, splits: list[str]) -> None:
        if not (layout.seq_len or layout.is_masked):
            raise UsageError(
                "--format mds needs --seq-len, since llm-foundry drops whatever part of a sample "
                "is longer than its max_seq_len."
            )

    def notes(self, manifest: Manifest) -> list[str]:
        if not manifest.options.is_masked:
            return []
        notes = ["llm-foundry adds EOS to a last response that lacks it, and trains on that too."]
        if not manifest.options.seq_len:
            notes.append(
                "llm-foundry cuts a conversation that is longer than its max_seq_len. "
                "With --seq-len, none is."
            )
        return notes

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        place = [f"    local: {literal(folder)}"]
        if not storage.is_local(folder):
            place = [f"    remote: {literal(folder)}", f"    local: {LOCAL_COPY}"]
        loaders = {"train_loader": main_split(manifest.splits)}
        if has_shards(manifest, "val"):
            loaders["eval_loader"] = "val"
        lines = ["# In llm-foundry's YAML:"]
        name, settings = "text", []
        if manifest.options.is_masked:
            name = "finetuning"
            settings = [
                "    decoder_only_format: true",
                "    target_prompts: none",
                "    target_responses: all  # by default, only the last is trained",
            ]
        for loader, split in loaders.items():
            lines += [f"{loader}:", f"  name: {name}", "  dataset:", *place, *settings]
            lines += [
                f"    split: {literal(split)}",
                f"    max_seq_len: {manifest.options.seq_len or SEQ_LEN}",
            ]
        return lines

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{split}/{prefix}.{number:05d}.mds"

    def header(self, shard: ShardInfo) -> bytes:
        """The count of rows, the offset of each row and of the end, and then the config."""
        rows = len(shard.items())
        config = json.dumps(_config(shard.layout)).encode()
        config += b" " * (-len(config) % 4)  # up to a multiple of 4, which keeps the tokens aligned
        header_bytes = 4 * (rows + 2) + len(config)
        row_bytes = 4 * (shard.tokens // rows)
        offsets = header_bytes + row_bytes * np.arange(rows + 1)
        return np.append(rows, offsets).astype("<u4").tobytes() + config

    def extras(self, manifest: Manifest, folder: str | None) -> dict[str, bytes]:
        files = {}
        for name, split in manifest.splits.items():
            shards = [
                _config(manifest.options)
                | {
                    "samples": _samples(shard, manifest.options),
                    "raw_data": {
                        "basename": shard.path.split("/")[1],
                        "bytes": shard.bytes,
                        "hashes": {},
                    },
                    "zip_data": None,
                }
                for shard in split.shards
            ]
            files[f"{name}/index.json"] = json.dumps({"shards": shards, "version": 2}).encode()
        return files
