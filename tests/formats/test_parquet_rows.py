"""The columns that trainers take, against rows that are built one token at a time."""

from itertools import groupby

import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests.support import EOS, TEXTS, build, documents, write_jsonl


def row_of(pieces, padding=()):
    return {
        "input_ids": [id for piece in (*pieces, padding) for id in piece],
        "labels": [id for piece in pieces for id in (-100, *piece[1:])] + [-100] * len(padding),
        "position_ids": [n for piece in (*pieces, padding) for n in range(len(piece))],
        "seq_lengths": [len(piece) for piece in (*pieces, padding) if piece],
    }


@pytest.mark.parametrize(
    ("width", "shards", "group"), [(1, 1, 5000), (37, 3, 100), (300, 2, 900), (9000, 1, 500)]
)
def test_concat_rows_mark_their_documents(tmp_path_factory, small, width, shards, group):
    folder = tmp_path_factory.mktemp("rows")
    source = write_jsonl(folder / "a.jsonl", TEXTS[:80])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenbeam.formats.parquet_rows._GROUP_TOKENS", group)
        build(source, folder / "out", format="parquet", seq_len=width, num_shards=shards)
    stream = [(n, id) for n, ids in enumerate(documents(folder / "out")) for id in ids]
    expected = []
    for at in range(0, len(stream) - width + 1, width):
        pieces = groupby(stream[at : at + width], key=lambda pair: pair[0])
        expected.append(row_of([[id for _, id in piece] for _, piece in pieces]))
    assert pq.read_table(folder / "out/data").to_pylist() == expected


def test_padding_with_eos_has_no_loss_and_a_real_eos_has(tmp_path, out, small):
    source = write_jsonl(tmp_path / "a.jsonl", TEXTS[:80])
    width = 4096
    build(source, out, format="parquet", seq_len=width, packing="best-fit", pad_token=EOS)
    assert max(map(len, documents(out))) < width
    assert tokenbeam.open(out).manifest.splits["train"].padding
    for row in pq.read_table(out / "data").to_pylist():
        ids, pieces = row["input_ids"], []
        while ids and ids[0] != EOS:
            end = ids.index(EOS) + 1
            pieces.append(ids[:end])
            ids = ids[end:]
        assert row == row_of(pieces, padding=ids)
