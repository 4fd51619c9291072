"""OLMo's token files, which are bare despite their `.npy`, with dolma's CSV of documents."""

import csv
import functools
import io
from collections.abc import Callable, Iterator

import pyarrow as pa

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.core.ragged import bounds_of, from_arrow
from tokenbeam.errors import UsageError
from tokenbeam.formats.base import Format, Page, ShardInfo
from tokenbeam.formats.recipes import SEQ_LEN, literal, main_split
from tokenbeam.storage import Sink

_CSV_ROWS = 1 << 16


def _escaped(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())


def _cell(text: str) -> str:
    """OLMo reads the CSV by lines, and spreadsheets run cells that look like formulas."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else _escaped(c) for c in text)
    return _escaped(text[0]) + text[1:] if text.startswith(("=", "+", "@", "-")) else text


def _csv_rows(
    index: pa.RecordBatch, bounds: list[int], name_of: Callable[[int], str]
) -> Iterator[tuple[object, ...]]:
    """A row for each piece that is not padding. Without ids, a document's row stands in."""
    sources, rows = from_arrow(index["source"]).tolist(), from_arrow(index["row"]).tolist()
    ids = map(_cell, index["id"].to_pylist()) if "id" in index.schema.names else rows
    for start, end, id, source, row in zip(bounds, bounds[1:], ids, sources, rows):
        if source >= 0:
            yield start, end, id, name_of(source), row


class Olmo(Format):
    trainer = "OLMo"
    prefix = "part"
    claims = r"[^/]+/([^/]*-|(token_ids|labels_mask)_[^/]*_)\d{5}\.(npy|csv\.gz)"
    takes_mask = True

    def check(self, layout: Layout, vocab_size: int, splits: list[str]) -> None:
        if layout.train_on and layout.seq_len and layout.seq_len.bit_count() > 1:
            raise UsageError("OLMo packs conversations only if --seq-len is a power of two.")

    def notes(self, manifest: Manifest) -> list[str]:
        if manifest.options.train_on and not manifest.options.seq_len:
            return [
                "OLMo cuts a conversation that is longer than its sequence_length. "
                "With --seq-len, none is."
            ]
        if manifest.marker_counts.after or manifest.options.train_on:
            return []
        return ["OLMo finds the documents of local files by EOS, and these do not end in it."]

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        info, split = manifest.tokenizer, main_split(manifest.splits)
        pad_id = info.eos_id if info.pad_id is None else info.pad_id
        ids = f"vocab_size={info.vocab_size}, eos_token_id={info.eos_id}, pad_token_id={pad_id}"
        config, patterns, settings = "NumpyFSLDatasetConfig", {"paths": "*.npy"}, []
        if manifest.options.is_masked:
            patterns = {"paths": "token_ids_*.npy", "label_mask_paths": "labels_mask_*.npy"}
        if manifest.options.train_on:
            config = "NumpyPackedFSLDatasetConfig"
            settings = [
                "    use_array_if_local=False,  # or else each EOS would end a conversation",
                "    generate_doc_lengths=True,",
            ]
        return [
            f"from olmo_core.data import NumpyDatasetDType, {config}, TokenizerConfig",
            "",
            f"dataset = {config}(",
            *(
                f"    {key}=[{literal(f'{folder}/{split}/{glob}')}],"
                for key, glob in patterns.items()
            ),
            *settings,
            "    expand_glob=True,",
            f"    dtype=NumpyDatasetDType.{manifest.dtype},",
            f"    tokenizer=TokenizerConfig({ids}),",
            f"    sequence_length={manifest.options.seq_len or SEQ_LEN},",
            '    work_dir="olmo-cache",',
            ")",
        ]

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{split}/{prefix}-0-{number:05d}.npy"

    def masked_path(self, prefix: str, split: str, number: int, count: int) -> str:
        """As open-instruct names them."""
        return f"{split}/token_ids_{prefix}_{number:05d}.npy"

    def mask_sidecars(self, path: str) -> list[str]:
        return [path.replace("/token_ids_", "/labels_mask_")]

    def sidecars(self, path: str, layout: Layout) -> list[str]:
        return [path.removesuffix(".npy") + ".csv.gz"]

    def write(self, shard: ShardInfo, pages: Iterator[Page], tokens: Sink, *sidecars: Sink) -> None:
        from isal import igzip  # which readers of the format can do without

        @functools.cache
        def name_of(source: int) -> str:
            return _cell(shard.sources[source].name)

        position = 0
        with (
            igzip.IGzipFile("", "wb", fileobj=sidecars[0], mtime=0) as packed,
            io.TextIOWrapper(packed, "utf-8", newline="") as text,
        ):
            for page in pages:
                for block in page.blocks():
                    tokens.write(block)
                for index in page.index.to_batches(_CSV_ROWS):
                    bounds = (position + bounds_of(from_arrow(index["length"]))).tolist()
                    csv.writer(text).writerows(_csv_rows(index, bounds, name_of))
                    position = bounds[-1]
