"""`convert` on rows of ids that were masked, padded or packed elsewhere."""

from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests.support import build, documents, small_tokenizer
from tests.writer.test_masks import found, labelled, make_turns, write_talks

IDS = [[5, 6, 7, 8], [9, 10, 11]]
MASK = [[0, 0, 1, 1], [0, 1, 0]]
LABELS = [[-100, -100, 7, 8], [-100, 10, -100]]
EXPECTED = {(-5, -6, 7, 8): 1, (-9, 10, -11): 1}
PACK = [[5, 6, 7, 8, 9, 10, 11]]


@pytest.fixture
def convert(tmp_path, out):
    def convert(columns, **options):
        table = pa.table({"input_ids": IDS, **columns})
        pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=1000)
        return tokenbeam.convert(path, out, tokenizer=small_tokenizer(), overwrite=True, **options)

    return convert


@pytest.mark.parametrize(
    "columns",
    [
        {"labels": LABELS, "assistant_masks": MASK},
        {"completion_mask": [list(map(bool, row)) for row in MASK]},
        {
            "input_ids": [[5, 6, 7, 8, 2], [2, 2, 9, 10, 11]],
            "attention_mask": [[1, 1, 1, 1, 0], [0, 0, 1, 1, 1]],
            "loss_mask": [[0.0, 0, 1, 1, 1], [0, 0, 0, 1, 0]],
        },
        {"input_ids": PACK, "seq_lengths": [[4, 3]], "labels": [LABELS[0] + LABELS[1]]},
        {"input_ids": PACK, "seq_start_id": [[0, 4]], "loss_mask": [[0, 1, 1, 0, 1, 0, 0]]},
    ],
)
def test_each_kind_of_mask(convert, out, columns):
    assert convert(columns).options.train_on == "assistant"
    assert found(out) == EXPECTED


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"labels": [[6, 7, 8, -100], LABELS[1]]}, "record 1: .* neither the ids"),
        ({"loss_weights": [MASK[0], [0, 0.5, 0]]}, "record 2: .* other than 0 and 1"),
        ({"labels": IDS, "assistant_masks": MASK}, "mask different tokens"),
        ({"attention_mask": [[1, 0, 1, 1], [1, 1, 1]]}, "inside a text"),
        ({"seq_lengths": [[4], [1, 1]]}, "record 2: .* does not divide"),
        ({"seq_start_id": [[0, 5], [0]]}, "record 1: .* does not divide"),
        ({"seq_lengths": [[4], [1, 2]], "seq_start_id": [[0], [0, 2]]}, "record 2: .* at odds"),
    ],
)
def test_refusals(convert, columns, problem):
    with pytest.raises(tokenbeam.TokenbeamError, match=problem):
        convert(columns)


def test_train_on_all_drops_masks_even_senseless_ones(convert, out):
    convert({"labels": LABELS, "loss_mask": [[2], [2]]}, train_on="all", format="nanogpt")
    assert found(out) == Counter(map(tuple, IDS))
    with pytest.raises(tokenbeam.UsageError, match="needs a mask"):
        convert({}, train_on="assistant")


def test_a_late_mask_stops_the_job(convert, out):
    ids = [[5, 6, 7, 8] * 50] * 1001
    columns = {"input_ids": ids, "labels": [*ids[:-1], [-100, -100, *ids[0][2:]]]}
    with pytest.raises(tokenbeam.TokenbeamError, match=r"record 1,001: .*train_on=.assistant"):
        convert(columns)
    assert convert(columns, train_on="assistant").splits["train"].trained_tokens == 200_200 - 2
    assert convert(columns, train_on="all").options.train_on is None


@pytest.mark.parametrize("format", ["parquet", "megatron-bridge"])
def test_our_own_packs_come_back(tmp_path, out, format):
    talks = make_turns(50, 5)
    write_talks(talks, tmp_path / "talks", train_on="assistant")
    tokenbeam.convert(tmp_path / "talks", tmp_path / "packs", format=format, seq_len=160)
    packs = tokenbeam.open(tmp_path / "packs").shards[0].path
    (tmp_path / "packs" / packs).rename(tmp_path / "a.parquet")
    tokenbeam.convert(tmp_path / "a.parquet", out, tokenizer=small_tokenizer(), seq_len=200)
    assert found(out) == Counter(map(labelled, talks))
    tokenbeam.verify(out)


def test_our_own_plain_parquet_stays_plain(corpus, tmp_path, out):
    manifest = build(corpus, tmp_path / "plain", format="parquet", num_shards=1)
    expected = documents(tmp_path / "plain")
    (tmp_path / "plain" / manifest.splits["train"].shards[0].path).rename(tmp_path / "a.parquet")
    made = tokenbeam.convert(
        tmp_path / "a.parquet", out, tokenizer=small_tokenizer(), shuffle=False
    )
    assert (made.options.train_on, made.format_version) == (None, 1)
    assert documents(out) == expected


@pytest.mark.parametrize(
    ("columns", "longer"),
    [
        ({}, {"input_ids": [[5, 6, 7, 8, 12], IDS[1]]}),
        ({}, {"input_ids": [[12, 5, 6, 7, 8], IDS[1]]}),
        (
            {"attention_mask": [[1, 1, 0, 0], [0, 1, 1]]},
            {"attention_mask": [[1, 1, 1, 0], [1] * 3]},
        ),
        ({"input_ids": PACK, "seq_lengths": [[4, 3]]}, {"seq_lengths": [[7]]}),
        ({"input_ids": PACK, "seq_start_id": [[0, 4]]}, {"seq_start_id": [[0]]}),
    ],
)
@pytest.mark.parametrize("markers", ["none", "both"])
def test_verify_finds_a_document_with_less_than_its_source(
    convert, tmp_path, out, columns, longer, markers
):
    convert(columns, markers=markers)
    assert tokenbeam.verify(out, against_source=True).compared_with_source
    pq.write_table(pa.table({"input_ids": IDS} | columns | longer), tmp_path / "a.parquet")
    with pytest.raises(tokenbeam.TokenbeamError, match="differs from row 1 "):
        tokenbeam.verify(out, against_source=True)


def test_verify_allows_for_conversations_that_were_cut(convert, tmp_path, out):
    columns = {"input_ids": [[5, 6, 7, 8, 9, 10]], "completion_mask": [[0, 1, 1, 0, 1, 1]]}
    assert convert(columns, seq_len=4, too_long="cut").cut == 1
    tokenbeam.convert(out, tmp_path / "again")
    for folder in (out, tmp_path / "again"):
        assert tokenbeam.verify(folder, against_source=True).compared_with_source == 1
