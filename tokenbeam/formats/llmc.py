"""The shards of llm.c and modded-nanogpt: a header of 256 numbers, then tokens."""

import glob
import math
import struct
from typing import Any

import numpy as np

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.errors import UsageError
from tokenbeam.formats.base import HELD_OUT, Format, ShardInfo, set_apart
from tokenbeam.formats.recipes import flags, literal, main_split

_HEADER_BYTES = 256 * 4
_MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}  # by bytes a token

# What modded-nanogpt's train_gpt.py takes for granted.
_GPT2_VOCABULARY, _GPT2_MARKER = 50257, 50256
_TRAIN_SHARDS = 2  # it opens the second while it reads the first
_VAL_TOKENS, _VAL_BATCH = 10_485_760, 2_097_152


def _pattern(manifest: Manifest, folder: str, split: str) -> str:
    name = f"{manifest.options.name or LlmC.prefix}_{split}_"
    return f"{glob.escape(folder)}/{name}*.bin"


def _usable_val_tokens(manifest: Manifest) -> int:
    """modded-nanogpt reads whole batches from each shard, and leaves two tokens or more."""
    shards = manifest.splits["val"].shards if "val" in manifest.splits else []
    return sum(max(0, shard.tokens - 2) // _VAL_BATCH * _VAL_BATCH for shard in shards)


def _more_val(manifest: Manifest) -> str:
    total = sum(split.tokens for name, split in manifest.splits.items() if name in ("train", "val"))
    wanted = 1.1 * _VAL_TOKENS  # since documents are held out by chance
    if total < 2 * wanted:
        return "give a --val-input that large"
    return f"give --val-fraction {math.ceil(10_000 * wanted / total) / 10_000}"


def _modded_recipe(manifest: Manifest, folder: str) -> list[str]:
    info, train = manifest.tokenizer, main_split(manifest.splits)
    if (info.vocab_size, info.bos_id) != (_GPT2_VOCABULARY, _GPT2_MARKER) or (
        not manifest.marker_counts.before
    ):
        return ["# modded-nanogpt needs --tokenizer r50k_base --markers bos."]
    lines = [
        "# For modded-nanogpt, in the Hyperparameters of train_gpt.py:",
        f"train_files: str = {literal(_pattern(manifest, folder, train))}",
        f"val_files: str = {literal(_pattern(manifest, folder, 'val'))}",
    ]
    if (usable := _usable_val_tokens(manifest)) < _VAL_TOKENS:
        if usable:
            lines.append(f"val_tokens: int = {usable}")
        lines.append(
            f"# It validates on {_VAL_TOKENS:,} tokens, and val is too small for that: "
            f"{_more_val(manifest)}."
        )
    if len(manifest.splits[train].shards) < _TRAIN_SHARDS:
        lines.append(f"# It needs {_TRAIN_SHARDS} training shards: give --num-shards 2.")
    return lines


class LlmC(Format):
    trainer = "llm.c"
    prefix = "fineweb"  # what modded-nanogpt looks for
    claims = rf"({HELD_OUT}/)?[^/]*_(train|val|test)_[^/]*\.bin"
    markers = "bos"
    needs_val = True
    reads_buckets = False

    def most_tokens(self, dtype: np.dtype[Any], layout: Layout) -> int:
        return (1 << 31) - 1

    def fewest_shards(self, vocab_size: int) -> int:
        return _TRAIN_SHARDS if vocab_size == _GPT2_VOCABULARY else 1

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

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        program, train_flag, val_flag = "./train_gpt2cu", "-i", "-j"
        if manifest.dtype == "uint32":
            program = "python train_llama3.py"
            train_flag, val_flag = "--input_bin", "--input_val_bin"
        patterns: dict[str, str | None] = {
            train_flag: _pattern(manifest, folder, main_split(manifest.splits)),
            val_flag: _pattern(manifest, folder, "val"),
        }
        return [f"{program} \\", *flags(patterns), *_modded_recipe(manifest, folder)]

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return set_apart(split, f"{prefix}_{split}_{number:06d}.bin")

    def header(self, shard: ShardInfo) -> bytes:
        magic, version = _MAGIC_AND_VERSION[shard.dtype.itemsize]
        return struct.pack("<3i", magic, version, shard.tokens).ljust(_HEADER_BYTES, b"\0")
