"""The transforms inside other people's pipelines."""

import json
import pickle
import random
import subprocess
import sys

import apache_beam as beam
import numpy as np
import pytest
import tiktoken
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.testing.util import assert_that, equal_to
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.environments import REPOSITORY
from tests.support import (
    TEXTS,
    asset,
    build,
    documents,
    jsonl,
    pipeline,
    reference,
    small_tokenizer,
    token_files,
    write,
    write_jsonl,
)
from tokenbeam import Dataset, UsageError
from tokenbeam import open as open_dataset
from tokenbeam.transforms import (
    BadRecords,
    CountTokens,
    Deduplicate,
    ReadDocuments,
    ReadTokens,
    ToIds,
    Tokenize,
    ToRecords,
    WriteTokenShards,
)

SAMPLE = REPOSITORY / "examples" / "sample.jsonl"


def listed(tokens):
    return tokens | ToIds() | beam.Map(lambda document: document.ids.tolist())


@pytest.mark.parametrize("kind", ["name", "transformers", "tokenizers", "tiktoken"])
def test_strings_go_straight_in_with_any_kind_of_tokenizer(kind):
    tokenizer = {
        "name": lambda: asset("gpt2"),
        "transformers": lambda: AutoTokenizer.from_pretrained(asset("gpt2")),
        "tokenizers": lambda: Tokenizer.from_file(asset("gpt2/tokenizer.json")),
        "tiktoken": lambda: tiktoken.get_encoding("r50k_base"),
    }[kind]()
    texts = [*TEXTS[:50], "a <|endoftext|> b"]
    with pipeline() as p:
        assert_that(
            listed(p | beam.Create(texts) | Tokenize(tokenizer)),
            equal_to(reference(texts, asset("gpt2"), after=())),
        )


def test_each_transform_twice_in_one_pipeline_writes_the_command_lines_bytes(corpus, tmp_path):
    with pipeline() as p:
        for seed in (1, 2):
            tokens = (
                p
                | f"Read{seed}" >> ReadDocuments(corpus)
                | f"Tokenize{seed}" >> Tokenize(small_tokenizer())
            )
            manifest = tokens | f"Write{seed}" >> WriteTokenShards(
                tmp_path / str(seed), seed=seed, num_shards=2
            )
            counts = (
                tokens
                | f"Count{seed}" >> CountTokens()
                | f"Total{seed}" >> beam.Map(lambda c: c.total.tokens)
            )
            written = manifest | f"Written{seed}" >> beam.Map(lambda m: m.splits["train"].tokens)
            assert_that(
                (counts, written) | f"Both{seed}" >> beam.Flatten(),
                equal_to([sum(map(len, reference(TEXTS)))] * 2),
                f"Check{seed}",
            )
    for seed in (1, 2):
        build(corpus, tmp_path / f"plain{seed}", seed=seed, num_shards=2)
        assert token_files(tmp_path / str(seed)) == token_files(tmp_path / f"plain{seed}")


def test_a_collection_in_any_order_gives_the_same_bytes_and_scatters_copies(small, tmp_path):
    texts = [*TEXTS, *["the same again"] * 100]
    for workers in (1, 3):
        random.Random(workers).shuffle(texts)
        with pipeline(workers) as p:
            (
                p
                | beam.Create(texts)
                | Tokenize(small_tokenizer())
                | WriteTokenShards(tmp_path / str(workers), num_shards=3)
            )
    assert token_files(tmp_path / "1") == token_files(tmp_path / "3")
    found = documents(tmp_path / "1")
    assert sorted(found) == sorted(reference(texts))
    places = [n for n, ids in enumerate(found) if [ids] == reference(["the same again"])]
    assert np.histogram(places, 4, (0, 400))[0].min() > 12


def test_filters_keep_fields_ids_and_splits(cli, corpus, out):
    write_jsonl(corpus / "validation.jsonl", ["held out, and long enough to stay"])
    with pipeline() as p:
        (
            p
            | ReadDocuments(corpus, keep_fields=["id"])
            | ToRecords()
            | beam.Filter(lambda record: record["id"].endswith("0"))
            | Tokenize(small_tokenizer())
            | ToIds()
            | beam.Filter(lambda document: len(document.ids) > 5)
            | WriteTokenShards(out, small_tokenizer(), id_field="id")
        )
    assert sorted(documents(out)) == sorted(ids for ids in reference(TEXTS[::10]) if len(ids) > 6)
    assert open_dataset(out, "val").source(0).id == "doc-0"
    cli("verify", out)


def test_counting_by_a_key_and_metrics():
    records = [{"body": text, "lang": "ab"[n % 2]} for n, text in enumerate(TEXTS)]
    expected = {key: sum(map(len, reference(TEXTS[n::2]))) for n, key in enumerate("ab")}
    p = pipeline()
    counts = (
        p
        | beam.Create(records)
        | Tokenize(small_tokenizer(), text_field="body")
        | CountTokens(by="lang")
    )
    assert_that(
        counts | beam.Map(lambda c: {key: one.tokens for key, one in c.keys.items()}),
        equal_to([expected]),
    )
    counters = p.run().metrics().query(MetricsFilter().with_namespace("tokenbeam"))["counters"]
    assert {counter.key.metric.name: counter.committed for counter in counters} == {
        "documents": 300,
        "bytes": len("".join(TEXTS).encode()),
        "tokens": sum(expected.values()) - 300,
    }


def test_empty_collections(out):
    with pipeline() as p:
        counts = p | beam.Create([]) | Tokenize(small_tokenizer()) | CountTokens()
        assert_that(counts | beam.Map(lambda c: c.total.tokens), equal_to([0]))
    with pytest.raises(Exception, match="no documents"), pipeline() as p:
        p | beam.Create([""]) | Tokenize(small_tokenizer()) | WriteTokenShards(out)


def test_bad_records_come_as_a_collection(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl(["one"]) + b'{oops}\n{"text": 3}\n')
    with pipeline() as p:
        bad = (
            p
            | ReadDocuments(path, on_bad_record="skip")
            | BadRecords()
            | beam.Map(lambda b: (b.file, b.row, b.reason))
        )
        assert_that(bad, equal_to([(str(path), 2, "invalid_json"), (str(path), 3, "not_text")]))
        loose = (
            p
            | beam.Create([{"text": "a"}, {"body": "b"}, 5])
            | Tokenize(small_tokenizer(), on_bad_record="skip")
        )
        assert_that(
            loose | "Loose" >> BadRecords() | beam.Map(lambda b: b.reason),
            equal_to(["missing_field", "not_text"]),
            "Other",
        )
    with pytest.raises(Exception, match="on_bad_record='skip'"), pipeline() as p:
        p | beam.Create([5]) | Tokenize(small_tokenizer())


def test_batches_survive_a_shuffle_without_pickle(corpus, out, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenbeam.transforms.plumbing.coders.pickle", None)
    with pipeline() as p:
        texts = p | ReadDocuments(corpus)
        tokens = texts | "A" >> beam.Reshuffle() | Tokenize(small_tokenizer())
        each = tokens | "B" >> beam.Reshuffle() | ToIds()
        each | "C" >> beam.Reshuffle() | WriteTokenShards(out, small_tokenizer())
        for collection in (texts, tokens, each):
            assert (
                type(beam.coders.registry.get_coder(collection.element_type)).__name__
                == "BatchCoder"
            )
    assert sorted(documents(out)) == sorted(reference(TEXTS))


def test_a_dataset_is_read_back(corpus, out):
    build(corpus, out, seq_len=64, packing="best-fit")
    with pipeline() as p:
        assert_that(listed(p | ReadTokens(out)), equal_to(reference(TEXTS, after=())))
    assert isinstance(pickle.loads(pickle.dumps(open_dataset(out))), Dataset)


def test_mistakes_are_refused_when_the_pipeline_is_built(corpus, out):
    with pytest.raises(UsageError, match="not both"):
        WriteTokenShards(out, shard_tokens=1, num_shards=1)
    tokens = pipeline() | ReadDocuments(corpus) | Tokenize(small_tokenizer())
    with pytest.raises(UsageError, match="keep_fields"):
        tokens | CountTokens(by="language")
    with pytest.raises(UsageError, match="needs `tokenizer`"):
        tokens | ToIds() | WriteTokenShards(out)
    with pytest.raises(UsageError, match="global window"):
        (
            tokens
            | beam.WindowInto(beam.window.FixedWindows(5))
            | "Windowed" >> CountTokens(markers="none")
        )


def example(name, *words, cwd):
    """Runs beside packages that share our folders' names."""
    for package in ("transforms", "pipelines"):
        write(cwd / package / "__init__.py", "raise ImportError")
    script = write(cwd / "job.py", (REPOSITORY / "examples" / name).read_bytes())
    return subprocess.check_output([sys.executable, script, SAMPLE, *words], text=True, cwd=cwd)


def test_examples(tmp_path, out):
    records = list(map(json.loads, SAMPLE.read_text("utf-8").splitlines()))
    texts, small = [record["text"] for record in records], small_tokenizer()
    example("filter_and_write.py", out, "--tokenizer", small, cwd=tmp_path)
    assert sorted(documents(out)) == sorted(
        reference([text for text in texts if len(text.split()) >= 20])
    )
    german = reference(
        [record["text"] for record in records if record["language"] == "de"], after=()
    )
    assert f"'de': 2 documents, {sum(map(len, german))} tokens" in example(
        "count_by_language.py", "--tokenizer", small, "--runner", "FnApiRunner", cwd=tmp_path
    )
    shown = example("compare_tokenizers.py", small, asset("t5"), cwd=tmp_path)
    for name in (small, asset("t5")):
        assert f"{name}: {sum(map(len, reference(texts, name, after=())))} tokens" in shown


def test_tokens_are_not_written_under_another_tokenizer(corpus, tmp_path, out):
    build(corpus, source := tmp_path / "a")
    with pytest.raises(UsageError, match="were made by small"):
        pipeline() | ReadTokens(source) | WriteTokenShards(out, asset("gpt2"))
    with pytest.raises(UsageError, match="were made by small"):
        pipeline() | ReadTokens(source) | Deduplicate("near", tokenizer=asset("gpt2"))
    with pytest.raises(Exception, match="not made by gpt2"), pipeline() as p:
        p | ReadTokens(source) | ToIds() | WriteTokenShards(out, asset("gpt2"))
