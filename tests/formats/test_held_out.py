"""Splits named `val_NAME` stay out of the way of trainers that find `val` by a pattern."""

import pytest

from tests.support import TEXTS, documents, manifest_of, reference, write, write_jsonl
from tokenbeam.formats import FORMATS

SPLITS = {"train": TEXTS[:60], "val": TEXTS[60:80], "val_pretrain": TEXTS[80:100]}


@pytest.fixture
def make(cli, tmp_path, out):
    card = "---\nconfigs:\n- config_name: default\n  data_files:\n"
    for number, (name, texts) in enumerate(SPLITS.items()):
        write_jsonl(tmp_path / f"in/{number}.jsonl", texts)
        card += f"  - split: {name}\n    path: {number}.jsonl\n"
    write(tmp_path / "in/README.md", card + "---\n")

    def make(format, *words):
        options = ["--format", format, "--seq-len", 16, "--markers", "eos", *words]
        cli("tokenize", tmp_path / "in", "--output", out, *options)

    return make


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_writes_them(make, cli, out, format):
    make(format)
    cli("verify", out)
    for name, texts in SPLITS.items():
        assert sorted(documents(out, name)) == sorted(reference(texts))


@pytest.mark.parametrize(("format", "pattern"), [("npy", "*{}*"), ("llmc", "*_{}_*.bin")])
def test_a_trainers_pattern_finds_its_own_split_alone(make, cli, out, format, pattern):
    make(format)
    splits = manifest_of(out)["splits"]
    for name in ("train", "val"):
        found = [path.name for path in out.glob(pattern.format(name))]
        assert found == [shard["path"] for shard in splits[name]["shards"]]

    stray = write(out / splits["val_pretrain"]["shards"][0]["path"].replace("000000", "000007"), "")
    assert "is a stray" in cli("verify", out, status=1).err
    stray.unlink()
    make("olmo", "--overwrite")
    assert not (out / "held-out").exists()
