"""`tokenbeam.open`."""

import json
import multiprocessing
import operator
import shutil
import subprocess
import sys
from itertools import chain

import numpy as np
import psutil
import pytest
from tokenizers import Tokenizer

import tokenbeam
from tests.environments import REPOSITORY
from tests.support import TEXTS, build, documents, reference, write_jsonl


def test_documents_windows_and_text(corpus, out):
    build(corpus, out, shuffle=False, num_shards=7, id_field="id")
    dataset, expected = tokenbeam.open(out), reference(TEXTS)
    assert len(dataset) == 300 and dataset[np.int64(-1)].tolist() == expected[-1]
    assert not dataset[0].flags.owndata and not dataset[0].flags.writeable
    assert (dataset.decode(dataset[5]), dataset.decode(dataset[5], markers=False)) == (
        TEXTS[5] + "<eos>",
        TEXTS[5],
    )
    assert dataset.source(105) == ("part-1.jsonl", 6, "doc-5")
    stream, windows = list(chain(*expected)), dataset.windows(1025, stride=1024)
    assert [w.tolist() for w in windows] == [
        stream[at : at + 1025] for at in range(0, len(stream) - 1024, 1024)
    ]
    assert windows[0].dtype == np.int64
    for sequence in (dataset, windows):
        with pytest.raises(IndexError):
            sequence[len(sequence)]
    with pytest.raises(tokenbeam.TokenbeamError, match="It has: train"):
        tokenbeam.open(out, "val")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_can_share_it(corpus, out, method):
    build(corpus, out, format="parquet", num_shards=3)
    windows = tokenbeam.open(out).windows(64)
    expected = [windows[n].tolist() for n in (0, 500, -1)]
    with multiprocessing.get_context(method).Pool(2) as pool:
        found = pool.starmap(operator.getitem, [(windows, n) for n in (0, 500, -1)])
    assert [window.tolist() for window in found] == expected


def test_it_holds_no_file_open(tmp_path, out):
    build(write_jsonl(tmp_path / "a.jsonl", ["a"] * 200), out, num_shards=200)
    dataset, before = tokenbeam.open(out), psutil.Process().num_fds()
    kept = list(dataset)
    assert len(kept) == 200 and psutil.Process().num_fds() <= before


def test_reading_imports_nothing_heavy(corpus, out):
    build(corpus, out)
    script = f"import sys, tokenbeam; d = tokenbeam.open({str(out)!r})"
    script += "; d.decode(d[0]); d.windows(4)[0]; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"apache_beam", "torch", "transformers", "pandas", "google.cloud.storage"}


@pytest.mark.parametrize(
    "folder",
    sorted((REPOSITORY / "tests/stored").glob("v*/*/")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)
def test_datasets_of_every_format_version_open(cli, folder, out):
    """Each folder was written by the release that brought its version. Never remake one."""
    texts = [
        json.loads(line)["text"]
        for line in (folder.parent / "source.jsonl").read_text().splitlines()
    ]
    found = []
    for split in ("train", "val"):
        dataset = tokenbeam.open(folder, split)
        for number, ids in enumerate(dataset):
            found.append(dataset.decode(ids, markers=False))
            assert found[-1] == texts[dataset.source(number).row - 1]
    assert sorted(found) == sorted(texts)
    cli("verify", folder)
    cli("convert", folder, "--output", out, "--no-shuffle")
    assert documents(out) == documents(folder)


def test_a_stored_dataset_mixes_with_a_new_one_whose_tokenizer_has_grown(
    cli, corpus, tmp_path, out
):
    old = REPOSITORY / "tests/stored/v1/npy"
    grown = Tokenizer.from_file(f"{old}/tokenizer/tokenizer.json")
    grown.add_tokens(["expression"])
    shutil.copytree(old / "tokenizer", tmp_path / "grown")
    grown.save(f"{tmp_path}/grown/tokenizer.json")
    cli("tokenize", corpus, "--tokenizer", tmp_path / "grown", "--output", tmp_path / "new")
    cli("mix", f"{old}=1", f"{tmp_path}/new=9", "--output", out)
    assert {*map(tuple, documents(old))} < {*map(tuple, documents(out))}
    assert tokenbeam.open(out).manifest.tokenizer.vocab_size == grown.get_vocab_size()
