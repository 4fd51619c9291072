"""A mask stays with its tokens on every way that they can go."""

import random
from collections import Counter

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests.support import EOS, build, make_texts, pipeline, reference, small_tokenizer, write_jsonl
from tokenbeam.transforms import ReadTokens, ToIds, TokenizedDocument, WriteTokenShards

ROW = 64


def make_turns(count, seed):
    """Conversations as lists of (prompt, answer), each a list of ids."""
    rng = random.Random(seed)

    def words():
        return [rng.randrange(1, 200) for _ in range(rng.randrange(1, 20))]

    return [[(words(), words()) for _ in range(rng.randrange(1, 5))] for _ in range(count)]


def element(turns):
    ids = [id for turn in turns for said in turn for id in said]
    mask = [flag for ask, say in turns for flag in [0] * len(ask) + [1] * (len(say) - 1) + [3]]
    return TokenizedDocument(np.array(ids), mask=np.array(mask))


def labelled(turns, trained=lambda number, turns: True):
    """Each id, negative where it is not trained."""
    return tuple(
        id * sign
        for number, (ask, say) in enumerate(turns)
        for said, sign in ((ask, -1), (say, 1 if trained(number, turns) else -1))
        for id in said
    )


def found(folder):
    dataset = tokenbeam.open(folder)
    signs = (np.where(dataset.mask(i), 1, -1) for i in range(len(dataset)))
    return Counter(tuple((ids * sign).tolist()) for ids, sign in zip(dataset, signs))


def write_talks(talks, folder, **options):
    with pipeline(1) as p:
        write = WriteTokenShards(folder, small_tokenizer(), format="parquet", **options)
        p | beam.Create(list(map(element, talks))) | write


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("talks") / "talks", make_turns(200, 0)
    write_talks(made, folder, train_on="assistant", num_shards=3)
    return folder, made


def test_the_shuffle_keeps_masks_and_adds_no_marker(talks):
    folder, made = talks
    manifest = tokenbeam.open(folder).manifest
    assert found(folder) == Counter(map(labelled, made))
    assert (manifest.format_version, manifest.markers) == (2, "none")
    assert manifest.splits["train"].trained_tokens == sum(len(s) for t in made for _, s in t)
    labels = pq.read_table(folder / "data")["labels"].to_pylist()
    expected = [tuple(id if id > 0 else -100 for id in labelled(turns)) for turns in made]
    assert Counter(map(tuple, labels)) == Counter(expected)
    tokenbeam.verify(folder)


def test_rows_hold_whole_conversations_and_the_loader_their_labels(talks, tmp_path):
    folder, made = talks
    manifest = tokenbeam.convert(folder, tmp_path, format="parquet", seq_len=ROW)
    short = [labelled(turns) for turns in made if len(labelled(turns)) <= ROW]
    assert found(tmp_path) == Counter(short)
    assert manifest.skipped == {"too_long": len(made) - len(short)}
    rows = pq.read_table(tmp_path / "data").to_pylist()
    batch = tokenbeam.open(tmp_path).loader(len(rows))[0]
    assert sorted(batch["labels"].tolist()) == sorted(row["labels"] for row in rows)
    pieces = np.split(batch["labels"].ravel(), batch["cu_seq_lens_q"][1:-1])
    said = Counter(tuple(piece.tolist()) for piece in pieces if (piece > 0).any())
    assert said == Counter(tuple(id if id > 0 else -100 for id in one) for one in short)
    tokenbeam.verify(tmp_path)


def test_a_cut_keeps_the_whole_turns_that_fit(talks, tmp_path):
    folder, made = talks
    manifest = tokenbeam.convert(folder, tmp_path, format="parquet", seq_len=24, too_long="cut")
    starts = [[t[:n] for n in range(1, len(t) + 1) if len(labelled(t[:n])) <= 24] for t in made]
    assert found(tmp_path) == Counter(labelled(fits[-1]) for fits in starts if fits)
    assert manifest.skipped == {"too_long": starts.count([])}
    assert manifest.cut == sum(bool(fits) and fits[-1] != t for fits, t in zip(starts, made)) > 0


def test_the_last_turn_alone_or_everything(talks, tmp_path):
    folder, made = talks
    tokenbeam.convert(folder, tmp_path / "last", format="parquet", train_on="last")
    assert found(tmp_path / "last") == Counter(
        labelled(turns, lambda number, turns: number == len(turns) - 1) for turns in made
    )
    with pytest.raises(tokenbeam.UsageError, match="cannot be told"):
        tokenbeam.convert(tmp_path / "last", tmp_path / "back", train_on="assistant")
    with pytest.raises(tokenbeam.UsageError, match="reads no mask"):
        tokenbeam.convert(folder, tmp_path / "all", format="nanogpt")
    tokenbeam.convert(folder, tmp_path / "all", format="nanogpt", train_on="all")
    assert found(tmp_path / "all") == Counter(tuple(map(abs, labelled(t))) for t in made)
    tokenbeam.verify(tmp_path / "all")


def test_plain_text_in_a_mix_is_all_trained_and_may_be_split(talks, tmp_path):
    folder, made = talks
    texts = make_texts(30)
    build(write_jsonl(tmp_path / "in.jsonl", texts), tmp_path / "plain")
    tokenbeam.mix([folder, tmp_path / "plain"], tmp_path / "mix", format="parquet", seq_len=200)
    plain = list(map(tuple, reference(texts, after=(EOS,))))
    assert max(map(len, plain)) > 200
    assert found(tmp_path / "mix") == Counter([*map(labelled, made), *plain])
    tokenbeam.verify(tmp_path / "mix")
    tokenbeam.convert(tmp_path / "mix", tmp_path / "again", format="parquet")
    assert found(tmp_path / "again") == found(tmp_path / "mix")


def test_duplicates_go_and_the_others_keep_their_masks(tmp_path):
    made = make_turns(40, 1)
    write_talks(made * 2, tmp_path / "twice", train_on="assistant")
    tokenbeam.convert(tmp_path / "twice", tmp_path / "once", format="parquet", dedup="near")
    assert found(tmp_path / "once") == Counter(map(labelled, made))


def test_a_step_of_ones_own_keeps_masks(talks, tmp_path):
    folder, made = talks
    with pipeline(1) as p:
        kept = p | ReadTokens(folder) | ToIds() | beam.Filter(lambda one: len(one.ids) > 40)
        kept | WriteTokenShards(tmp_path, small_tokenizer(), format="parquet")
    assert found(tmp_path) == Counter(one for one in map(labelled, made) if len(one) > 40)


def test_masks_are_never_dropped_in_silence(tmp_path):
    with pytest.raises(Exception, match="needs `train_on`"):
        write_talks(make_turns(2, 0), tmp_path)
    with pytest.raises(tokenbeam.UsageError, match="would split"):
        write_talks([], tmp_path, train_on="assistant", seq_len=ROW, packing="concat")


def test_verify_sees_a_changed_mask(talks, tmp_path):
    tokenbeam.convert(talks[0], tmp_path, format="parquet")
    mask = tmp_path / "index/train-000000.mask"
    mask.write_bytes(b"\1" + mask.read_bytes()[1:])
    with pytest.raises(tokenbeam.TokenbeamError, match=r"train-000000\.mask"):
        tokenbeam.verify(tmp_path)
