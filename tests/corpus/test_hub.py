"""Hub datasets, read through the real client from a stand-in, with `datasets` as the oracle."""

import gzip
import io
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.corpus.support import read_texts
from tests.servers.hub import TOKEN
from tests.support import (
    TEXTS,
    documents,
    jsonl,
    make_texts,
    manifest_of,
    reference,
    snapshot,
    spawn,
)
from tokenbeam.core.options import Selection
from tokenbeam.corpus.corpus import find_corpus
from tokenbeam.corpus.matching.splits import our_name

ADDRESS = "hf://datasets/org/set"


def parquet(texts, group=40, **more):
    buffer = io.BytesIO()
    pq.write_table(
        pa.table({"text": texts, **more}), buffer, row_group_size=group, compression="none"
    )
    return buffer.getvalue()


def card(*configs):
    return f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# A dataset\n"


def config(name, **splits):
    return {"config_name": name, "data_files": [{"split": s, "path": p} for s, p in splits.items()]}


def filled(readme, *names):
    """Each file's one document is the file's name."""
    encoders = {
        "parquet": parquet,
        "gz": lambda t: gzip.compress(jsonl(t)),
        "jsonl": jsonl,
        "txt": "".join,
    }
    files = {name: encoders[name.rpartition(".")[2]]([name]) for name in names}
    return files | {".gitattributes": "", "README.md": readme}


LAYOUTS = {
    "fineweb-edu": filled(
        card(
            config("default", train="data/*/*"),
            config("sample-10BT", train="sample/10BT/*"),
            config("sample-100BT", train="sample/100BT/*"),
        ),
        "data/CC-MAIN-2013-20/train-00000-of-00002.parquet",
        "data/CC-MAIN-2013-20/train-00001-of-00002.parquet",
        "data/CC-MAIN-2024-10/000_00000.parquet",
        "sample/10BT/000_00000.parquet",
        "sample/10BT/001_00000.parquet",
        "sample/100BT/000_00000.parquet",
    ),
    "tinystories": filled(
        card(config("default", train="data/train-*", validation="data/validation-*")),
        "TinyStories-train.txt",
        "TinyStories-valid.txt",
        "data/train-00000-of-00002-2d5a1467fff1081b.parquet",
        "data/train-00001-of-00002-5852b56a2bd28fd9.parquet",
        "data/validation-00000-of-00001-869c898b519ad725.parquet",
    ),
    "wikitext": filled(
        card(
            *(
                config(c, **{s: f"{c}/{s}-*" for s in ("test", "train", "validation")})
                for c in ("wikitext-2-v1", "wikitext-103-v1")
            )
        ),
        *(
            f"{c}/{s}-00000-of-00001.parquet"
            for c in ("wikitext-2-v1", "wikitext-103-v1")
            for s in ("test", "train", "validation")
        ),
    ),
    "c4": filled(
        card(
            config("en", train="en/c4-train.*.json.gz", validation="en/c4-validation.*.json.gz"),
            config(
                "af",
                train=["multilingual/c4-af.*.json.gz"],
                validation=["multilingual/c4-af-validation.*.json.gz"],
            ),
        ),
        "en/c4-train.00000-of-00002.json.gz",
        "en/c4-train.00001-of-00002.json.gz",
        "en/c4-validation.00000-of-00001.json.gz",
        "en.noblocklist/c4-train.00000-of-00001.json.gz",
        "multilingual/c4-af.tfrecord-00000-of-00001.json.gz",
        "multilingual/c4-af-validation.tfrecord-00000-of-00001.json.gz",
    ),
    "sharded": filled(
        "",
        "data/train-00000-of-00001.parquet",
        "data/holdout-00000-of-00001.parquet",
        "test.parquet",
    ),
    "folders": filled("", "training/a.jsonl", "more/dev/b.jsonl", "eval/c.jsonl", "d_test.jsonl"),
    "file-names": filled("", "my_train.jsonl", "valid-1.jsonl", "contest.jsonl"),
    "unnamed": filled("", "a.jsonl", "b/c.jsonl", "notes.txt"),
    "data-dir": filled(
        card(
            {"config_name": "one", "data_dir": "1", "default": True},
            {"config_name": "two", "data_files": "2/*"},
        ),
        "1/train.jsonl",
        "1/test.jsonl",
        "2/test.jsonl",
    ),
}


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        *((layout, None) for layout in LAYOUTS if layout not in ("wikitext", "c4")),
        ("fineweb-edu", "sample-10BT"),
        ("wikitext", "wikitext-103-v1"),
        ("c4", "en"),
        ("c4", "af"),
        ("data-dir", "two"),
    ],
)
def test_configs_and_splits_are_those_of_the_datasets_library(hub, layout, name, monkeypatch):
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    hub.add(repo := f"org/{layout}-{name}", LAYOUTS[layout])
    oracle = datasets.load_dataset(repo, name, streaming=True)
    corpus, found = find_corpus([f"hf://datasets/{repo}"], selection=Selection(name), workers=1), {}
    for batch in (batch for n in range(len(corpus.units)) for batch in corpus.read(n)):
        found.setdefault(batch.split, []).extend(batch.texts)
    assert found == {
        our_name(split): [row["text"] for row in rows] for split, rows in oracle.items()
    }


def test_the_revision_is_pinned_and_recorded(cli, hub, out):
    repo = hub.add("org/set", {"train.parquet": parquet(["new"])})
    sha = repo.commit({"train.parquet": parquet(TEXTS), "dev.parquet": parquet(["held out"])}, "v1")
    cli("tokenize", ADDRESS, "--revision", "v1", "--output", out, "--no-shuffle")
    assert (documents(out), documents(out, "val")) == (reference(TEXTS), reference(["held out"]))
    assert manifest_of(out)["inputs"][0]["commit"] == sha
    assert all(sha in request for request in hub.requests if "/resolve/" in request)
    assert read_texts(ADDRESS) == ["new"] and read_texts(f"{ADDRESS}@v1/dev.*") == ["held out"]
    cli("verify", out, "--against-source")


def test_a_resumed_job_keeps_its_commit(cli, hub, out):
    repo = hub.add("org/set", {"a.jsonl": jsonl(TEXTS), "b.jsonl": b'{"text": "a"}\n{oops}\n'})
    cli("tokenize", ADDRESS, "--output", out, status=1)
    repo.commit({"a.jsonl": jsonl(["pushed meanwhile"])})
    cli("tokenize", ADDRESS, "--output", out, "--on-bad-record", "skip")
    assert sorted(documents(out)) == sorted(reference([*TEXTS, "a"]))


def test_requests_are_few_and_fetch_only_the_text(cli, hub, monkeypatch):
    texts = [make_texts(800, seed) for seed in range(6)]
    files = {
        f"data/{n}.parquet": parquet(some, 400, html=[5 * text for text in some])
        for n, some in enumerate(texts)
    }
    hub.add("org/set", files | {"README.md": card(config("default", train="data/*"))})
    monkeypatch.setattr("tokenbeam.storage.stream.GAP", 1000)  # as the files are scaled down
    assert cli("count", ADDRESS, "--json", "--workers", 2).json["documents"] == 4800
    assert hub.count("/api/") <= 4
    assert hub.count("/resolve/") <= 6 * 6 + 4  # two row groups and a footer, for a few processes
    assert hub.sent < 0.4 * sum(map(len, files.values()))


def test_rate_limits_and_dropped_connections(hub):
    data = jsonl(TEXTS)
    hub.add("org/set", {"a.jsonl": data})
    corpus, ranges = find_corpus([ADDRESS], workers=1), []

    def fault(request):
        ranges.append(request.headers["Range"])
        if len(ranges) == 1:
            request.reply(
                429,
                {},
                {
                    "RateLimit": '"resolvers";r=0;t=0',
                    "RateLimit-Policy": '"fixed window";"resolvers";q=5000;w=300',
                },
            )
            return True
        return 70_000

    hub.fault, hub.sent = fault, 0
    assert [text for batch in corpus.read(0) for text in batch.texts] == TEXTS
    assert ranges[:3] == [f"bytes={start}-{len(data) - 1}" for start in (0, 0, 70_000)]
    assert hub.sent == len(data)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("private", "If it is private, log in"), ("gated", "is gated. Accept its terms")],
)
def test_the_users_token_is_used_and_kept_secret(cli, hub, out, kind, message, monkeypatch):
    hub.add("org/set", {"a.parquet": parquet(TEXTS)}, **{kind: True})
    assert message in cli("count", ADDRESS, status=1).err
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("TOKENBEAM_DEBUG", "1")
    result = spawn("tokenize", ADDRESS, "--output", out)
    assert result.status == 0 and len(documents(out)) == len(TEXTS)
    assert TOKEN not in result.out + result.err
    assert TOKEN.encode() not in b"".join(snapshot(out).values())


def test_mistakes_are_named(cli, hub):
    hub.add("org/set", LAYOUTS["c4"])
    assert "Give --config: af, en" in cli("count", ADDRESS, status=2).err.replace(
        "en, af", "af, en"
    )
    assert (
        "has no config de. It has: en, af" in cli("count", ADDRESS, "--config", "de", status=2).err
    )
    assert (
        "It has: train, val"
        in cli("count", ADDRESS, "--config", "en", "--split", "x", status=2).err
    )
    assert "no such revision" in cli("count", ADDRESS, "--revision", "v9", status=1).err
    assert "is not on the Hub" in cli("count", "hf://datasets/org/nothing", status=1).err
    assert "hf://datasets/ORG/NAME" in cli("count", "hf://org/set", status=2).err


def test_a_loading_script_is_never_run(cli, hub):
    repo = hub.add(
        "org/set", {"set.py": "raise SystemExit", "urls.json": json.dumps({"text": "no data"})}
    )
    assert "has no Parquet conversion" in cli("count", ADDRESS, status=1).err
    repo.commit({"plain/partial-train/0000.parquet": parquet(TEXTS)}, "refs/convert/parquet")
    assert "holds only its first part" in cli("count", ADDRESS, status=1).err
    repo.commit({"plain/train/0000.parquet": parquet(TEXTS)}, "refs/convert/parquet")
    assert read_texts(ADDRESS) == TEXTS
