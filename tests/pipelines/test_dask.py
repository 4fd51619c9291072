"""The same commands on a `dask.distributed` cluster of two worker processes."""

import sys

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from distributed import Client, LocalCluster

from tests.support import (
    TEXTS,
    documents,
    make_texts,
    reference,
    small_tokenizer,
    token_files,
    write,
    write_jsonl,
)
from tokenbeam import UsageError
from tokenbeam.transforms import CountTokens, ReadDocuments, Tokenize, WriteTokenShards


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distributed.utils._get_ip", lambda *_, **__: "127.0.0.1")
        with LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster:
            yield cluster


@pytest.fixture
def dask(cluster):
    return ["--runner", "DaskRunner", "--dask_client_address", cluster.scheduler_address]


def test_commands_write_the_same_bytes(cli, cluster, dask, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", make_texts(4000))
    for name, flags in (("local", []), ("dask", dask)):
        out = tmp_path / name
        cli(
            "tokenize",
            source,
            "--output",
            out / "a",
            "--num-shards",
            3,
            "--val-fraction",
            0.1,
            *flags,
        )
        cli(
            "convert",
            out / "a",
            "--output",
            out / "b",
            "--seq-len",
            64,
            "--max-tokens",
            "500k",
            *flags,
        )
        cli("mix", f"{out}/a=1", f"{out}/b=1", "--output", out / "c", *flags)
    for name in "abc":
        assert token_files(tmp_path / "dask" / name) == token_files(tmp_path / "local" / name)
    cli("verify", tmp_path / "dask" / "c", *dask)
    assert cli("count", source, "--json", *dask).json == cli("count", source, "--json").json
    with Client(cluster) as client:
        engines = client.run(lambda: "tokenbeam.tokenizer.engine" in sys.modules)
    assert list(engines.values()) == [True, True]


def test_a_job_that_failed_there_ends_here(cli, dask, corpus, out):
    write(corpus / "part-3.jsonl", "{oops}\n")
    assert "part-3.jsonl, line 1: " in cli("tokenize", corpus, "--output", out, *dask, status=1).err
    cli("tokenize", corpus, "--output", out, "--on-bad-record", "skip")
    assert sorted(documents(out)) == sorted(reference(TEXTS))


def test_a_collection_is_written_and_branches_are_refused(dask, corpus, out):
    with beam.Pipeline(DaskRunner(), PipelineOptions(dask[2:])) as p:
        p | beam.Create(TEXTS) | Tokenize(small_tokenizer()) | WriteTokenShards(out)
    p.result.client.close()
    assert sorted(documents(out)) == sorted(reference(TEXTS))
    with (
        pytest.raises(UsageError, match="drops all but one"),
        beam.Pipeline(DaskRunner(), PipelineOptions(dask[2:])) as p,
    ):
        tokens = p | ReadDocuments(corpus) | Tokenize(small_tokenizer())
        tokens | CountTokens()
        tokens | WriteTokenShards(out / "other")


def test_a_cluster_inside_this_process_is_refused(cli, corpus):
    flags = ["--runner", "DaskRunner", "--dask_client_address", "inproc://127.0.0.1/1/1"]
    assert "Use worker processes" in cli("count", corpus, *flags, status=2).err
