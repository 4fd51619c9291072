"""One-dimensional NumPy files, as build-nanogpt loads them."""

import io
from typing import Any

import numpy as np

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.errors import UsageError
from tokenbeam.formats.base import HELD_OUT, Format, ShardInfo, is_held_out, set_apart
from tokenbeam.formats.recipes import has_shards, literal

_MODEL_VOCABULARY = 50304  # as train_gpt2.py has it


def _header(dtype: np.dtype[Any], count: int) -> bytes:
    buffer = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


class Npy(Format):
    trainer = "build-nanogpt"
    claims = (
        rf"({HELD_OUT}/)?[^/]*(train|val|_\d{{6}})[^/]*\.npy"
        r"|[^/]+/[^/]*-\d{6}\.(tokens|mask)\.npy"
    )
    takes_mask = True  # for our own loader
    reads_buckets = False

    def check(self, layout: Layout, vocab_size: int, splits: list[str]) -> None:
        in_sight = [split for split in splits if not is_held_out(split)]
        for word in ("train", "val"):
            rule = f"build-nanogpt takes every file whose name contains '{word}' for that split"
            if word in (layout.name or ""):
                raise UsageError(f"{rule}. Choose another --name.")
            others = [split for split in in_sight if word in split and split != word]
            if word in splits and others:
                raise UsageError(
                    f"{rule}, which would include {others[0]}. Choose one with --split."
                )

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        if manifest.options.is_masked:
            return []  # build-nanogpt reads no mask, so the summary shows the loader
        # This is the default format, so what concerns build-nanogpt alone is here and not a note.
        lines = ["# In train_gpt2.py:", f"data_root = {literal(folder)}"]
        if manifest.tokenizer.vocab_size > _MODEL_VOCABULARY:
            lines.append(f"model = GPT(GPTConfig(vocab_size={manifest.tokenizer.vocab_size}))")
        if not has_shards(manifest, "val"):
            lines.append("# It needs a validation file: add --val-fraction or --val-input.")
        return lines

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return set_apart(split, f"{prefix}_{split}_{number:06d}.npy")

    def masked_path(self, prefix: str, split: str, number: int, count: int) -> str:
        """build-nanogpt wants files that are named for their split, and so stops at these."""
        return f"{split}/{prefix}-{number:06d}.tokens.npy"

    def mask_sidecars(self, path: str) -> list[str]:
        return [path.removesuffix(".tokens.npy") + ".mask.npy"]

    def header(self, shard: ShardInfo) -> bytes:
        return _header(shard.dtype, shard.tokens)

    def mask_header(self, shard: ShardInfo) -> bytes:
        return _header(np.dtype(bool), shard.tokens)
