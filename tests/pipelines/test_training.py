"""The recipe that a job ends with, and its copy in docs/training.md."""

import glob
import json
import re
import shlex

import msgspec
import pytest
import yaml

from tests.environments import REPOSITORY
from tests.support import TEXTS, asset, manifest_of, small_tokenizer, write_jsonl
from tokenbeam import storage
from tokenbeam.core.manifest import read_manifest
from tokenbeam.formats import FORMATS

PAGE = (REPOSITORY / "docs/training.md").read_text()
RECIPES = re.findall(r"```sh\ntokenbeam (.*?)\n```\n\n```\w+\n(.*?)```", PAGE, re.S)


@pytest.fixture
def recipe(cli, corpus):
    def recipe(output, *words):
        printed = cli("tokenize", corpus, "--output", output, *words).out
        return printed.partition("\nTo train with ")[2].partition(":\n")[2]

    return recipe


def shell_words(text):
    return shlex.split(text.replace("\\\n", ""), comments=True)


def test_the_page_has_every_format():
    assert set(re.findall(r"--format ([\w-]+)", PAGE)) == set(FORMATS)
    assert len(RECIPES) == len(FORMATS) + 1  # and one without --format


@pytest.mark.parametrize(("command", "shown"), RECIPES, ids=range(len(RECIPES)))
def test_the_page_shows_what_is_printed(cli, tmp_path, command, shown):
    write_jsonl(tmp_path / "corpus/a.jsonl", TEXTS)
    printed = cli(*shell_words(command.replace("/data", str(tmp_path)))).out
    printed = printed.replace(manifest_of(tmp_path / "out")["job"][:12], "JOB")
    assert printed.replace(str(tmp_path), "/data").endswith(f":\n{shown}")


def test_build_nanogpt_is_named_only_on_request(cli, corpus, out):
    assert "nanogpt" not in cli("tokenize", corpus, "--output", out).out.replace(str(out), "")
    assert manifest_of(out)["notes"] == []
    printed = cli("tokenize", corpus, "--output", out, "--format", "npy").out
    assert printed.startswith("Nothing to do") and "needs a validation file" in printed


def test_megatrons_flags_survive_a_shell(recipe, tmp_path):
    out = tmp_path / "it's $(here)"
    words = shell_words(recipe(out, "--format", "megatron", "--num-shards", 2))
    flags = dict(zip(words[::2], words[1::2], strict=True))
    assert (flags["--tokenizer-model"], flags["--eval-iters"]) == (f"{out}/tokenizer", "0")
    blends = json.loads(storage.read_all(flags["--per-split-data-args-path"]))
    assert (blends["valid"], blends["test"]) == (None, None)
    assert [f"{name}.bin" for name in blends["train"][1::2]] == sorted(map(str, out.glob("*.bin")))

    replaced = recipe(out, "--format", "megatron", "--num-shards", 2, "--seed", 1, "--overwrite")
    assert flags["--data-cache-path"] not in shell_words(replaced)


def test_recipes_for_a_bucket(recipe, s3):
    bucket = s3.bucket()
    text = recipe(f"{bucket}/n", "--format", "datatrove", "--tokenizer", small_tokenizer(wide=True))
    assert text.startswith(f'# First copy "{bucket}/n/tokenizer" to ./tokenizer\n')
    dataset = yaml.safe_load(text)["data_stages"][0]["data"]["dataset"]
    metadata = storage.read_all(f"{dataset['dataset_folder']}/shard.ds.metadata")
    assert metadata.startswith(b"./tokenizer|4\n")
    assert (dataset["tokenizer_name"], dataset["token_size_in_bytes"]) == ("./tokenizer", 4)

    words = shell_words(recipe(f"{bucket}/m", "--format", "megatron"))
    assert {"--no-mmap-bin-files", "--object-storage-cache-path", "dataset/blend.json"} < {*words}
    assert json.loads(storage.read_all(f"{bucket}/m/blend.json"))["train"][1].startswith(bucket)

    assert recipe(f"{bucket}/g", "--format", "nanogpt").splitlines() == [
        f'# First copy "{bucket}/g" to ./dataset',
        "python train.py --dataset=../dataset",
    ]


@pytest.mark.parametrize(
    ("words", "shards"), [([], 2), (["--num-shards", 1], 1), (["--shard-tokens", "100M"], 1)]
)
def test_modded_nanogpt_gets_two_shards_by_default(recipe, tmp_path, words, shards):
    text = recipe(tmp_path / "[a]", "--format", "llmc", "--tokenizer", asset("gpt2"), *words)
    pattern = json.loads(re.search(r"train_files: str = (.*)", text)[1])
    assert len(glob.glob(pattern)) == shards
    assert ("give --num-shards 2" in text) == (shards == 1)


@pytest.mark.parametrize(
    ("tokens", "lowered", "fraction"),
    [
        (10_485_762, None, None),
        (10_485_761, "8388608", "0.0115"),  # its loader wants two tokens after the last batch
        (2_000_000, None, "0.0116"),
    ],
)
def test_modded_nanogpts_validation_tokens(recipe, out, tokens, lowered, fraction):
    recipe(out, "--format", "llmc", "--tokenizer", asset("gpt2"), "--val-fraction", 0.1)
    manifest = read_manifest(str(out))
    manifest.splits["train"].tokens = 1_000_000_000
    val = manifest.splits["val"]
    val.tokens, val.shards = tokens, [msgspec.structs.replace(val.shards[0], tokens=tokens)]
    text = "\n".join(FORMATS["llmc"].recipe(manifest, "/data"))
    assert re.findall(r"val_tokens: int = (\d+)", text) == ([lowered] if lowered else [])
    assert re.findall(r"--val-fraction (0\.\d+)", text) == ([fraction] if fraction else [])
