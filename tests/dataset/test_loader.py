"""`dataset.loader`, against rows that are laid out token by token from `dataset[i]`."""

import multiprocessing
import operator
import pickle
import random
from itertools import groupby, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenbeam
from tests.environments import REPOSITORY
from tests.support import TEXTS, build, write_jsonl
from tokenbeam.dataset import rows
from tokenbeam.dataset.order import Order
from tokenbeam.formats import FORMATS

STORED = REPOSITORY / "tests/stored/v1"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(rows, "_FLAT_BLOCK_TOKENS", 500)
    monkeypatch.setattr(rows, "_DECODED_BLOCK_TOKENS", 300)


def described(sequences):
    """The ids, labels and positions of a row that holds these sequences."""
    return (
        [id for ids in sequences for id in ids],
        [id for ids in sequences for id in [-100, *ids[1:]]],
        [position for ids in sequences for position in range(len(ids))],
    )


def joined_rows(dataset, seq_len):
    stream = [(number, id) for number, ids in enumerate(dataset) for id in ids.tolist()]
    for start in range(0, dataset.num_tokens - seq_len + 1, seq_len):
        documents = groupby(stream[start : start + seq_len], operator.itemgetter(0))
        yield described([[id for _, id in tokens] for _, tokens in documents])


def one_epoch(loader):
    found = []
    for batch in islice(loader, -(-loader.rows_per_epoch // loader.batch_size)):
        arrays = [batch[key] for key in ("input_ids", "labels", "position_ids")]
        assert {(a.shape, a.dtype.name) for a in arrays} == {
            ((loader.batch_size, loader.seq_len), "int64")
        }
        bounds = [*np.flatnonzero(batch["position_ids"] == 0), batch["input_ids"].size]
        for side in "qk":
            assert batch[f"cu_seq_lens_{side}"].tolist() == bounds
            assert batch[f"cu_seq_lens_{side}"].dtype == np.int32
            assert batch[f"max_length_{side}"] == max(np.diff(bounds))
        found += zip(*(array.tolist() for array in arrays))
    return found[: loader.rows_per_epoch]


def check(dataset, seq_len=None):
    loader, layout = dataset.loader(7, seq_len), dataset.manifest.options
    found = one_epoch(loader)
    if layout.packing != "best-fit":
        assert sorted(found) == sorted(joined_rows(dataset, loader.seq_len))
        return
    assert sorted(ids for ids, _, _ in found) == sorted(w.tolist() for w in dataset.windows())
    pieces, padding = [], 0
    for ids, labels, positions in found:
        starts = [at for at, position in enumerate(positions) if position == 0]
        sequences = [ids[a:b] for a, b in zip(starts, [*starts[1:], None])]
        expected = described(sequences)
        if len(starts) > 1 and set(ids[starts[-1] :]) == {ids[-1]} and labels[-1] == -100:
            last = sequences.pop()  # padding, or else the lone last token of a long document
            expected[1][starts[-1] :] = [-100] * len(last)
            padding += len(last)
        assert (ids, labels, positions) == expected
        pieces += sequences
    width = layout.seq_len
    cut = [d[at : at + width].tolist() for d in dataset for at in range(0, len(d), width)]
    assert sorted(p for p in pieces if len(p) > 1) == sorted(p for p in cut if len(p) > 1)
    assert padding + sum(map(len, pieces)) == dataset.num_tokens


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("packing", [None, "concat", "best-fit"])
def test_an_epoch_has_every_row_with_its_boundaries(tmp_path, out, format, packing):
    if (format, packing) == ("mds", None):
        pytest.skip("MDS always has rows")
    options = {"seq_len": 96, "packing": packing} if packing else {}
    shards = 1 if format == "nanogpt" else 3
    source = write_jsonl(tmp_path / "a.jsonl", TEXTS[:60])
    build(source, out, format=format, num_shards=shards, **options)
    check(tokenbeam.open(out), None if packing else 96)
    if packing == "concat":
        check(tokenbeam.open(out), 37)


@pytest.mark.parametrize("name", ["npy", "nanogpt", "megatron-concat", "parquet-best-fit"])
def test_stored_datasets(name):
    dataset = tokenbeam.open(STORED / name)
    check(dataset, dataset.manifest.options.seq_len or 16)


def test_boundaries_need_no_markers(corpus, out, small):
    build(corpus, out, markers="none", format="nanogpt")
    check(tokenbeam.open(out), 50)


def test_padding_with_eos_has_no_loss_and_real_eos_has(tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", ["a", "b"])
    build(source, out, seq_len=7, packing="best-fit", pad_token="<eos>")
    batch = tokenbeam.open(out).loader(2, 7)[0]
    assert batch["labels"].tolist() == [[-100, 0, -100, 0, -100, -100, -100]] * 2
    assert batch["cu_seq_lens_q"].tolist() == [0, 2, 4, 7, 9, 11, 14]


@given(st.integers(1, 700), st.integers(1, 40), st.integers(0, 2**64 - 1))
def test_each_epoch_is_a_new_permutation(count, block_rows, seed):
    order = Order(count, block_rows, seed)
    both = order.between(0, 2 * count)
    assert sorted(both[:count]) == sorted(both[count:]) == list(range(count))
    assert both[:count] != both[count:] or count < 12
    assert order.between(count // 2, count + 1) == both[count // 2 : count + 1]


def test_the_order_is_mixed_at_any_size_and_never_changes():
    found = Order(20_000, 2000, seed=0).between(0, 20_000)
    assert sorted(found) == list(range(20_000))
    assert abs(np.corrcoef(found, range(20_000))[0, 1]) < 0.03
    assert abs(np.corrcoef(found[1:], found[:-1])[0, 1]) < 0.03
    assert Order(10**13, 1 << 14, seed=1).between(10**15, 10**15 + 3) == [
        5780842041487,
        9412104228175,
        4020826808769,
    ]


def test_a_step_is_the_same_on_any_number_of_ranks():
    dataset, chance = tokenbeam.open(STORED / "npy"), random.Random(0)
    whole = list(islice(dataset.loader(12, 16, seed=5), 60))
    assert not np.array_equal(whole[0]["input_ids"], dataset.loader(12, 16)[0]["input_ids"])
    for world_size in range(1, 13):
        step = chance.randrange(60)
        shares = [
            next(iter(dataset.loader(12, 16, rank=r, world_size=world_size, seed=5, step=step)))
            for r in range(world_size)
        ]
        assert np.ptp([len(share["labels"]) for share in shares]) <= 1
        for key in ("input_ids", "labels", "position_ids"):
            assert np.array_equal(np.vstack([share[key] for share in shares]), whole[step][key])


def test_an_epoch_reads_an_index_once_for_each_block_and_keeps_few(corpus, out, monkeypatch):
    build(corpus, out, num_shards=40)
    reads, read_index = [], rows.read_index
    monkeypatch.setattr(rows, "read_index", lambda *args: reads.append(1) or read_index(*args))
    dataset = tokenbeam.open(out)
    loader, blocks = dataset.loader(5, 50), dataset.num_tokens // 500 + 1
    for step in range(loader.rows_per_epoch // 5):
        loader[step]
    assert blocks > 100 and len(reads) <= blocks + 40
    assert loader._reader._block.cache_info().currsize <= 32


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_from_a_bucket(tmp_path, gcs, format):
    folder = f"{gcs.bucket()}/out"
    build(write_jsonl(tmp_path / "a.jsonl", TEXTS[:20]), folder, format=format, num_shards=2)
    check(tokenbeam.open(folder), 128)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_give_the_same_steps(method, monkeypatch):
    monkeypatch.undo()  # a spawned process has the real sizes
    loader = tokenbeam.open(STORED / "npy").loader(4, 16, rank=1, world_size=2, seed=3, step=9)
    with multiprocessing.get_context(method).Pool(1) as pool:
        found = pool.starmap(operator.getitem, [(loader, i) for i in range(5)])
    np.testing.assert_equal(found, list(islice(loader, 5)))
    np.testing.assert_equal(pickle.loads(pickle.dumps(loader))[4], found[4])


def test_a_failure_in_reading_ahead_reaches_the_loop(corpus, out):
    build(corpus, out)
    next(out.glob("index/train-*")).unlink()
    with pytest.raises(tokenbeam.TokenbeamError, match="missing"):
        next(iter(tokenbeam.open(out).loader(2, 8)))


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("npy", {"seq_len": None}, "needs seq_len"),
        ("npy", {"seq_len": 10**9}, "from 1 to"),
        ("npy", {"world_size": 5}, "all ranks together"),
        ("npy", {"rank": 1}, "below world_size"),
        ("npy", {"step": -1}, "negative"),
        ("parquet-best-fit", {"seq_len": 7}, "would cut"),
    ],
)
def test_refusals(name, arguments, message):
    with pytest.raises(tokenbeam.UsageError, match=message):
        tokenbeam.open(STORED / name).loader(4, **{"seq_len": 8} | arguments)
