"""nanoGPT's `train.bin` and `val.bin`: bare 16-bit tokens."""

import os
import pickle
import shlex

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.errors import UsageError
from tokenbeam.formats.base import Format

_GPT2_VOCABULARY = (50257, 50256)  # its size and its end-of-text id


def _is_gpt2(manifest: Manifest) -> bool:
    return (manifest.tokenizer.vocab_size, manifest.tokenizer.eos_id) == _GPT2_VOCABULARY


class NanoGpt(Format):
    trainer = "nanoGPT"
    prefix = None
    claims = r"(train|val|test)\.bin|meta\.pkl"
    needs_val = True
    reads_buckets = False
    single_file = True

    def check(self, layout: Layout, vocab_size: int, splits: list[str]) -> None:
        super().check(layout, vocab_size, splits)
        if vocab_size > 1 << 16:
            raise UsageError(
                f"nanoGPT reads 16-bit ids, and this tokenizer has {vocab_size:,}. Use --format "
                "npy, or a tokenizer with at most 65,536."
            )
        if layout.shard_tokens or (layout.num_shards or 1) > 1:
            raise UsageError(
                "nanoGPT reads one file a split. For shards, use --format npy or llmc."
            )

    def notes(self, manifest: Manifest) -> list[str]:
        notes = super().notes(manifest)
        if not _is_gpt2(manifest):
            notes.append(
                "meta.pkl gives train.py the vocabulary size, but sample.py must be told the "
                "tokenizer."
            )
        return notes

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        # train.py joins the value to "data", which leaves an absolute path as it is.
        dataset = folder if os.path.isabs(folder) else f"../{folder}"
        return [f"python train.py --dataset={shlex.quote(dataset)}"]

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{split}.bin"

    def extras(self, manifest: Manifest, folder: str | None) -> dict[str, bytes]:
        if _is_gpt2(manifest):  # the default there, and the file's presence breaks sample.py
            return {}
        return {"meta.pkl": pickle.dumps({"vocab_size": manifest.tokenizer.vocab_size}, protocol=4)}
