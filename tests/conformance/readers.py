"""Prints a dataset's training items as JSON: `python readers.py READER FOLDER DTYPE ROW`.

Each reader runs in its own environment, which has no tokenbeam.
"""

import json
import sys
from pathlib import Path

import numpy as np


def megatron(folder, dtype, row):
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import get_blend_from_list

    prefixes, weights = get_blend_from_list((folder / "train.blend.txt").read_text().split())
    for prefix, weight in zip(prefixes, weights, strict=True):
        dataset = IndexedDataset(prefix)
        assert dataset.sequence_lengths.sum() == weight
        assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
        yield from (dataset[i] for i in range(len(dataset)))


def _token_size(folder):
    """As nanotron finds it."""
    return int(next(folder.glob("train/*.metadata")).read_text().splitlines()[0].split("|")[1])


def datatrove_rows(folder, dtype, row):
    from datatrove.utils.dataset import DatatroveFolderDataset

    dataset = DatatroveFolderDataset(f"{folder}/train", row - 1, token_size=_token_size(folder))
    return (dataset[i]["input_ids"] for i in range(len(dataset)))


def datatrove_documents(folder, dtype, row):
    from datatrove.pipeline.tokens.merger import get_data_reader, load_doc_ends

    size = _token_size(folder)
    for path in sorted(folder.glob("train/*.ds")):
        with Path(f"{path}.index").open("rb") as index:
            ends = load_doc_ends(index)
        yield from (
            np.frombuffer(data, f"<u{size}")
            for data in get_data_reader(path.open("rb"), ends, size)
        )


def olmo(folder, dtype, row):
    from olmo_core.data.utils import iter_document_indices, load_array_slice

    eos, dtype = (
        json.loads((folder / "manifest.json").read_text())["tokenizer"]["eos_id"],
        np.dtype(dtype).type,
    )
    for path in sorted(folder.glob("train/*.npy")):
        listed, scanned = (
            list(
                iter_document_indices(path, use_array_if_local=scan, eos_token_id=eos, dtype=dtype)
            )
            for scan in (False, True)
        )
        assert listed == scanned
        yield from (load_array_slice(path, start, end, dtype) for start, end in listed)


def mds(folder, dtype, row):
    from streaming import StreamingDataset

    dataset = StreamingDataset(local=f"{folder}/train", batch_size=1)
    return (dataset[i]["tokens"] for i in range(len(dataset)))


def litdata(folder, dtype, row):
    from litdata import StreamingDataset, TokensLoader

    return StreamingDataset(f"{folder}/train", item_loader=TokensLoader(block_size=row))


def parquet(folder, dtype, row):
    from datasets import load_dataset

    return load_dataset(str(folder), split="train", cache_dir=f"{folder}.cache")["input_ids"]


if __name__ == "__main__":
    reader, folder, dtype, row = sys.argv[1:]
    items = globals()[reader](Path(folder), dtype, int(row))
    print(json.dumps([np.asarray(item).tolist() for item in items]))
