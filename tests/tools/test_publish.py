"""Uploads, through the real client, to a stand-in of the Hub."""

import json
import re
import shlex
from unittest.mock import Mock

import datasets
import pytest
from huggingface_hub import DatasetCard, HfApi, snapshot_download
from transformers import AutoTokenizer

from tests.servers.hub import TOKEN
from tests.support import (
    TEXTS,
    asset,
    build,
    documents,
    jsonl,
    manifest_of,
    reference,
    small_tokenizer,
    token_files,
    write,
)
from tests.writer.test_masks import make_turns, write_talks
from tokenbeam.formats import FORMATS


@pytest.fixture(autouse=True)
def _logged_in(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)


def test_parquet_loads_with_the_datasets_library(cli, hub, corpus, out):
    build(corpus, out, format="parquet", seq_len=128, num_shards=3, val_fraction=0.2)
    assert (
        cli("publish", out, "org/rows", "--json").json["private"] and hub.repos["org/rows"].private
    )
    loaded = datasets.load_dataset("org/rows")
    for ours, theirs in (("train", "train"), ("val", "validation")):
        stream = [id for ids in documents(out, ours) for id in ids]
        assert list(loaded[theirs]["input_ids"]) == [
            stream[at : at + 128] for at in range(0, len(stream) - 127, 128)
        ]
    folder = snapshot_download("org/rows", repo_type="dataset")
    assert {
        f"tokenizer/{name}.json" for name in ("tokenizer", "tokenizer_config", "special_tokens_map")
    } <= hub.repos["org/rows"].files.keys()
    assert (
        AutoTokenizer.from_pretrained(f"{folder}/tokenizer")(TEXTS[0]).input_ids
        == reference(TEXTS[:1], after=())[0]
    )
    assert "pretokenized" in DatasetCard.load(f"{folder}/README.md").data.tags


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_private_goes_up_and_the_copy_is_whole(cli, hub, gcs, tmp_path, format):
    bucket, out = gcs.bucket(), tmp_path / "secret-folder" / "out"
    write(f"{bucket}/secret-folder/a.jsonl", jsonl(TEXTS) + b"{oops}\n")
    cli(
        "tokenize",
        f"{bucket}/secret-folder",
        "--output",
        out,
        "--format",
        format,
        "--seq-len",
        64,
        "--on-bad-record",
        "skip",
    )
    cli("publish", out, repo := f"org/{format}")
    everything = b"".join(hub.repos[repo].files.values())
    for secret in ("secret-folder", bucket[5:], str(tmp_path), small_tokenizer(), TOKEN):
        assert secret.encode() not in everything
    copy = snapshot_download(repo, repo_type="dataset")
    cli("verify", copy)
    assert documents(copy) == documents(out)


def test_the_card_reproduces_the_dataset(cli, hub, out, tmp_path, monkeypatch, capsys):
    hub.add("org/text", {"train.jsonl": jsonl(TEXTS)})
    cli(
        "tokenize",
        "hf://datasets/org/text",
        "--output",
        out,
        "--seed",
        7,
        "--num-shards",
        2,
        "--id-field",
        "id",
    )
    cli("publish", out, "org/tokens", "--public")
    assert not hub.repos["org/tokens"].private
    card = hub.repos["org/tokens"].files["README.md"].decode()
    hub.repos["org/text"].commit({"train.jsonl": jsonl(["changed since"])})
    monkeypatch.chdir(snapshot_download("org/tokens", repo_type="dataset"))
    command = re.search("```sh\ntokenbeam (.*) --output=out\n```", card)[1]
    cli(
        *shlex.split(command.replace("--tokenizer=", "--tokenizer ")),  # or `cli` adds its own
        "--output",
        tmp_path / "again",
    )
    assert token_files(tmp_path / "again") == token_files(out)
    exec(re.search("```python\n(.*?)```", card, re.S)[1], {})
    assert capsys.readouterr().out.removesuffix("<eos>\n") in TEXTS


def test_an_interrupted_upload_resumes_and_the_manifest_is_last(cli, hub, gcs, corpus, monkeypatch):
    monkeypatch.setattr("tokenbeam.tools.publish.FILES_A_COMMIT", 4)
    build(corpus, out := f"{gcs.bucket()}/out", num_shards=6)

    def fault(request):
        if "/commit/" in request.path and hub.count("/commit/") == 3:
            request.reply(400, {"error": "gone away"})
            return True
        return None

    hub.fault = fault
    assert "gone away" in cli("publish", out, "org/set", status=1).err
    repo = hub.repos["org/set"]
    assert "manifest.json" not in repo.files
    cli("publish", out, "org/set")
    assert repo.history[-1] == ["manifest.json"]
    assert hub.count("PUT /blobs/") == len(hub.blobs) == 12
    assert "Nothing to do" in cli("publish", out, "org/set").out


def test_what_is_there_is_not_replaced_or_exposed_unasked(cli, hub, corpus, tmp_path, monkeypatch):
    build(corpus, tmp_path / "old", num_shards=3)
    build(corpus, tmp_path / "new", num_shards=1)
    hub.add("org/open", {})
    assert "exists and is public" in cli("publish", tmp_path / "old", "org/open", status=1).err
    cli("publish", tmp_path / "old", "org/set")
    assert "--overwrite" in cli("publish", tmp_path / "new", "org/set", status=1).err
    cli("publish", tmp_path / "new", "org/set", "--overwrite")
    assert [name for name in hub.repos["org/set"].files if name.endswith(".npy")] == [
        "shard_train_000000.npy"
    ]
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in cli("publish", tmp_path / "new", "org/other", status=1).err


@pytest.mark.parametrize("extra", ["masks", "tokenizer.model"])
def test_a_replaced_dataset_leaves_no_file_behind(cli, hub, corpus, tmp_path, extra):
    if extra == "masks":
        write_talks(make_turns(20, 0), tmp_path / "old", train_on="assistant")
    else:
        model = asset("mistral-sentencepiece")
        cli("tokenize", corpus, "--tokenizer", model, "--output", tmp_path / "old")
    build(corpus, tmp_path / "new")
    cli("publish", tmp_path / "old", "org/set")
    cli("publish", tmp_path / "new", "org/set", "--overwrite")
    cli("publish", tmp_path / "new", "org/fresh")
    assert set(hub.repos["org/set"].files) == set(hub.repos["org/fresh"].files)


def test_a_replaced_datasets_manifest_goes_before_any_upload(cli, hub, corpus, tmp_path):
    build(corpus, tmp_path / "old")
    build(corpus, tmp_path / "new", seed=1)
    cli("publish", tmp_path / "old", "org/set")
    (tmp_path / "new/shard_train_000000.npy").unlink()  # so that the upload stops
    cli("publish", tmp_path / "new", "org/set", "--overwrite", status=1)
    assert "shard_train_000000.npy" not in hub.repos["org/set"].files
    assert "manifest.json" not in hub.repos["org/set"].files


def test_damage_is_not_published(cli, hub, corpus, out):
    build(corpus, out)
    data = bytearray((out / "shard_train_000000.npy").read_bytes())
    data[200] ^= 1
    write(out / "shard_train_000000.npy", bytes(data))
    assert "checksum" in cli("publish", out, "org/set", status=1).err
    assert "manifest.json" not in hub.repos["org/set"].files


def test_the_card_reproduces_what_was_chosen(cli, hub, out, tmp_path):
    hub.add("org/text", {"train.jsonl": jsonl([*TEXTS, *TEXTS[:9]])})
    options = ["--dedup=near", "--similarity=0.7", "--where=length(text) > 200"]
    options.append(r"--template={id}\n\f{text}")
    cli("tokenize", "hf://datasets/org/text", "--output", out, *options)
    cli("publish", out, "org/tokens")
    files = hub.repos["org/tokens"].files
    assert (out / "removed.jsonl").exists() and "removed.jsonl" not in files
    command = re.search("```sh\ntokenbeam (.*) --output=out\n```", files["README.md"].decode())[1]
    words = [word for word in shlex.split(command) if not word.startswith("--tokenizer")]
    cli(*words, "--output", tmp_path / "again")
    assert set(options) <= set(words) and token_files(tmp_path / "again") == token_files(out)
    cli("verify", copy := snapshot_download("org/tokens", repo_type="dataset"))
    assert "no pairs to show" in cli("inspect", copy, "--removed").out


def test_a_local_benchmark_is_not_named(cli, hub, corpus, out):
    build(corpus, out)
    manifest = manifest_of(out)
    manifest["choosing"]["decontaminate"] = ["/home/secret/quiz.jsonl", "hf://datasets/org/quiz"]
    write(out / "manifest.json", json.dumps(manifest))
    cli("publish", out, "org/set")
    files = hub.repos["org/set"].files
    assert b"/home/secret" not in b"".join(files.values())
    flags = b"--decontaminate=BENCHMARK1 --decontaminate=hf://datasets/org/quiz"
    assert flags in files["README.md"]


def test_the_cap_on_commits_is_waited_out(cli, hub, corpus, out, monkeypatch):
    build(corpus, out)
    hub.commits.most, waits = 2, []

    def sleep(seconds):
        waits.append(seconds)
        hub.commits.ends = 0

    monkeypatch.setattr("tokenbeam.storage.backoff._announced", {})
    monkeypatch.setattr("tokenbeam.storage.backoff.time", Mock(sleep=sleep, monotonic=float))
    assert (
        cli("publish", out, "org/set").err.count("Waiting 3600 s, as the Hub limits requests.") == 1
    )
    assert list(map(int, waits)) == [3600] and hub.repos["org/set"].history[-1] == ["manifest.json"]


def test_a_spent_allowance_is_explained(cli, hub, corpus, out):
    build(corpus, out)
    hub.is_allowance_spent = True
    assert "allowance on the Hub is spent" in cli("publish", out, "org/set", status=1).err


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("Request failed after 5 retries", None),
        ("HTTP status client error (402 Payment Required)", "allowance on the Hub is spent"),
        ("HTTP status client error (403 Forbidden) for url (https://x/y?Key=k)", "https://x/y)"),
    ],
)
def test_xets_errors_are_retried_or_explained(cli, hub, corpus, out, monkeypatch, cause, message):
    build(corpus, out)
    errors, commit = [RuntimeError(f"CAS service error : {cause}")], HfApi.create_commit

    def failing_once(*args, **options):
        if errors:
            raise errors.pop()
        return commit(*args, **options)

    monkeypatch.setattr(HfApi, "create_commit", failing_once)
    if message:
        assert message in cli("publish", out, "org/set", status=1).err
    else:
        cli("publish", out, "org/set")
        assert "manifest.json" in hub.repos["org/set"].files
