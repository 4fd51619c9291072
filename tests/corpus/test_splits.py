"""Which split each file goes to, however the inputs are named."""

import pytest

from tests.corpus.test_matching import fill
from tests.support import documents, reference
from tokenbeam.core.options import Reading, Selection
from tokenbeam.corpus.matching.match import Matcher
from tokenbeam.errors import UsageError


def splits(*inputs, val=(), rule="auto"):
    matcher = Matcher(Selection(split_rule=rule), Reading(), {}, ())
    matcher.match(list(map(str, inputs)), list(map(str, val)))
    return {source.name: source.split for source in matcher.sources}


def namings(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [[folder], [folder / "*"], [folder / "**/*.*"], sorted(folder.iterdir()), files]


@pytest.mark.parametrize(
    "words",
    [
        "train-0.jsonl=train,test-0.jsonl=test",
        "wiki.train.txt=train,wiki.valid.txt=val,wiki.test.txt=test",
        "a.jsonl=train,interval.jsonl=train,Validation.jsonl.gz=val,test/a.jsonl=test",
        "The Test of Time.txt=train,a valid point.txt=train,Emma.txt=train",
        "The Test of Time.txt=train,a valid point.txt=train",
        "train set.jsonl=train,test set.jsonl=test",
        "wiki train.jsonl=train,wiki test.jsonl=test",
        "train/android-dev-forum.jsonl=train,dev/a.jsonl=val",
        "en/train/a.jsonl=train,en/test/a.jsonl=test,de/train/a.jsonl=train",
        "wiki.jsonl=train,dog-training.jsonl=train",
        "c4-validation.0.json=val,c4-validation.1.json=val",
        "wiki_test.jsonl=train",
    ],
)
def test_plain_layouts(tmp_path, words):
    expected = dict(pair.split("=") for pair in words.split(","))
    folder = fill(tmp_path / "dev", *expected)
    for inputs in namings(folder):
        assert splits(*inputs) == expected
        assert splits(*inputs, rule="none") == dict.fromkeys(expected, "train")


@pytest.mark.parametrize(
    ("other", "name", "split"),
    [
        ("wiki.jsonl", "android-dev-forum.jsonl", "val"),
        ("wiki.jsonl", "wiki_test.jsonl", "test"),
        ("wiki.jsonl", "wiki test.jsonl", "test"),
        ("wiki.jsonl", "code/test/a.jsonl", "test"),
        ("Emma.txt", "words/test.txt", "test"),
        ("train.jsonl", "train_test.jsonl", "test"),
        ("train_data/a.jsonl", "train_data2/a_test.jsonl", "test"),
    ],
)
def test_ambiguous_layouts_are_refused(tmp_path, other, name, split):
    for inputs in namings(fill(tmp_path, other, name)):
        with pytest.raises(UsageError, match=f"data: {name}. Give `split_rule"):
            splits(*inputs)
        assert splits(*inputs, rule="names") == {other: "train", name: split}
        assert splits(*inputs, rule="none") == {other: "train", name: "train"}
    assert splits(tmp_path, val=[tmp_path / name])[other.rpartition("/")[2]] == "train"


def test_names_that_merely_share_a_word_are_refused(tmp_path):
    with pytest.raises(UsageError, match="ios-dev-forum"):
        splits(fill(tmp_path, "android-dev-forum.jsonl", "ios-dev-forum.jsonl"))


def test_a_copy_of_a_hub_folder_keeps_its_own_split_names(tmp_path):
    names = {f"{split}-00000-of-00001.jsonl": split for split in ("train", "holdout")}
    assert splits(fill(tmp_path / "a/data", *names).parent) == names
    parts = [f"part-0000{n}-of-00002.jsonl" for n in range(2)]
    assert set(splits(fill(tmp_path / "b/data", *parts).parent).values()) == {"train"}


def test_the_command_line(cli, tmp_path, out):
    folder = fill(tmp_path / "in", "wiki.jsonl", "wiki_test.jsonl")
    assert "wiki_test.jsonl" in cli("tokenize", folder, "--output", out, status=2).err
    cli("tokenize", folder, "--output", out, "--split-rule", "names")
    assert documents(out, "test") == reference(["wiki_test.jsonl"])
    words = ("count", folder, "--split-rule", "names", "--split")
    counts = cli(*words, "test", "--json").json
    assert list(counts["splits"]) == ["test"]
    assert counts["passed_over"] == [{"name": "wiki.jsonl", "reason": "in the split train"}]
    assert "It has: train, test" in cli(*words, "nothing", status=2).err
