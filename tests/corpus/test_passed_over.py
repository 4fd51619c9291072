"""Every file among the inputs is read, or named as passed over."""

import os
import random

import datasets
import pytest

from tests.corpus.support import read_texts
from tests.corpus.test_hub import LAYOUTS, card, config
from tests.corpus.test_matching import fill
from tests.support import TEXTS, build, write
from tokenbeam import storage
from tokenbeam.core.options import Reading, Selection
from tokenbeam.corpus.matching.match import Matcher
from tokenbeam.dataset import ownership
from tokenbeam.errors import TokenbeamError


def match(*inputs, file_type=None, ignore=(), **selection):
    reading = Reading(file_type=file_type)
    matcher = Matcher(Selection(**selection), reading, {}, list(map(str, ignore)))
    matcher.match(list(map(str, inputs)), [])
    return matcher


def found(*inputs, **options):
    """The names that are read, and those that are passed over."""
    matcher = match(*inputs, **options)
    return [one.name for one in matcher.sources], [one.name for one in matcher.passed_over]


def star(folder, pattern="*"):
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


@pytest.mark.parametrize("seed", range(20))
def test_every_file_is_read_or_named(tmp_path, seed):
    chance = random.Random(seed)
    folders = ["", "a/", "a/b/", ".git/", "a/.cache/", "_temporary/", "__pycache__/", "__x/"]
    files = ["x.jsonl", "y.txt", "Notice.txt", "state.json", ".env", "_SUCCESS", "z.xml", "t.tar"]
    names = {"top.jsonl", *(chance.choice(folders) + chance.choice(files) for _ in range(15))}
    fill(tmp_path, *names)
    for inputs in ([tmp_path], [tmp_path / "*"], [tmp_path / "**"]):
        read, passed = found(*inputs, file_type=chance.choice([None, "text", "jsonl"]))
        assert passed == sorted(set(passed))
        for name in names:
            covering = [p for p in passed if p == name or (p[-1] == "/" and name.startswith(p))]
            assert len(covering) + read.count(name) == 1, name


def test_what_is_named_or_spelled_out_is_read(tmp_path):
    fill(tmp_path, "p/__init__.py", "p/a.py", "b.py", ".venv/c.py", "p/.ci/d.py", ".e.py")
    assert found(tmp_path / "**/*.py", file_type="text") == (
        ["b.py", "p/__init__.py", "p/a.py"],
        [".e.py", ".venv/", "p/.ci/"],
    )
    assert found(tmp_path / "*/.ci/*.py", file_type="text")[0] == ["d.py"]
    assert found(tmp_path / ".*.py", file_type="text")[0] == [".e.py"]
    folder = fill(tmp_path / "articles", "Notice.txt", "Owl.txt", "state.json", "x.json")
    assert found(folder) == (["Owl.txt", "x.json"], ["Notice.txt", "state.json"])
    assert found(folder / "*.txt") == (["Notice.txt", "Owl.txt"], [])
    assert found(*star(folder, "*.json")) == (["state.json", "x.json"], [])
    assert found(folder / "Notice.txt", folder / "x.json") == (["Notice.txt", "x.json"], [])


def test_text_files_beside_records(tmp_path):
    fill(tmp_path, "00.jsonl.zst", "SHA256SUMS.txt", "README.md", "LICENSE.txt", "urls.txt")
    expected = (["00.jsonl.zst"], ["LICENSE.txt", "README.md", "SHA256SUMS.txt", "urls.txt"])
    for inputs in ([tmp_path], [tmp_path / "*"], star(tmp_path)):
        assert found(*inputs) == found(*inputs, file_type="jsonl") == expected
    matcher = match(fill(tmp_path, "story.txt"))
    assert matcher.sources[-1].name == "story.txt" and "story.txt" in matcher.notes[0]


def test_archives_are_not_advised_a_file_type(tmp_path):
    fill(tmp_path, "a.jsonl", "b.tar.gz")
    assert "unpack" in match(tmp_path).passed_over[0].reason
    with pytest.raises(TokenbeamError, match=r"archive\. Unpack it"):
        match(tmp_path / "b.tar.gz")


def test_second_names(tmp_path):
    os.symlink(fill(tmp_path, "b.jsonl") / "b.jsonl", tmp_path / "a.jsonl")
    assert found(tmp_path) == found(*star(tmp_path), tmp_path) == (["b.jsonl"], ["a.jsonl"])


def test_very_many_files_are_summed_up(tmp_path):
    (fill(tmp_path, "a.jsonl", "b.xml") / "images").mkdir()
    for number in range(1001):
        (tmp_path / f"images/{number}.jpg").touch()
    assert found(tmp_path)[1] == ["b.xml", "images/**.jpg"]
    assert "1,001 files" in match(tmp_path).passed_over[1].reason


def test_a_card(tmp_path):
    fill(tmp_path, "a.jsonl", "b.jsonl", "c.csv", "d/1.jsonl", "d/2.jsonl", "d/3.csv", "e/f.jsonl")
    write(
        tmp_path / "README.md",
        card(config("default", train=["a.jsonl", "b.jsonl", "c.csv"], test="d/*")),
    )
    assert found(tmp_path) == (
        ["a.jsonl", "b.jsonl", "c.csv", "d/1.jsonl", "d/2.jsonl"],
        ["README.md", "d/3.csv", "e/f.jsonl"],
    )


@pytest.mark.parametrize("front", ["", "# to do", "date: 2024-02-30"])
def test_a_readme_that_lists_no_configs(tmp_path, front):
    write(fill(tmp_path, "a.jsonl") / "README.md", f"---\n{front}\n---\n")
    assert found(tmp_path) == (["a.jsonl"], ["README.md"])


def test_a_card_with_empty_yaml_on_the_hub(hub):
    hub.add("org/set", {"README.md": "---\n# to do\n---\n", "a.txt": "a"})
    assert found("hf://datasets/org/set")[0] == ["a.txt"]


@pytest.mark.parametrize(
    "files", [[{"path": "a.jsonl"}], [{"split": "train"}], {"train": None}, [2024], 5]
)
def test_malformed_data_files_are_refused(tmp_path, files):
    write(fill(tmp_path, "a.jsonl") / "README.md", card({"config_name": "a", "data_files": files}))
    with pytest.raises(TokenbeamError, match="data_files in the dataset's README"):
        match(tmp_path)


def test_a_hub_dataset(hub):
    hub.add("org/set", LAYOUTS["tinystories"])
    assert found("hf://datasets/org/set", split="train")[1] == [
        "**",
        ".gitattributes",
        "README.md",
        "TinyStories-train.txt",
        "TinyStories-valid.txt",
        "data/validation-00000-of-00001-869c898b519ad725.parquet",
    ]


def test_a_saved_dataset_is_read_by_its_list(tmp_path):
    rows = datasets.Dataset.from_dict({"text": TEXTS[:10]})
    for shards in (2, 3):
        rows.save_to_disk(str(tmp_path / "one"), num_shards=shards)
    folder = tmp_path / "one"
    for inputs in ([folder], [folder / "*.arrow"], star(folder)):
        assert read_texts(*inputs) == TEXTS[:10]
        assert "data-00000-of-00002.arrow" in found(*inputs)[1]
    assert read_texts(folder / "data-00000-of-00002.arrow") == TEXTS[:5]
    (folder / "data-00001-of-00003.arrow").unlink()
    with pytest.raises(TokenbeamError, match="missing files: data-00001-of-00003"):
        match(folder)

    for names in (["train", "old"], ["train", "holdout"]):
        datasets.DatasetDict(dict.fromkeys(names, rows)).save_to_disk(str(tmp_path / "two"))
    assert [source.split for source in match(tmp_path / "two").sources] == ["holdout", "train"]


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Spark", "_spark_metadata/0"),
    ],
)
def test_tables_are_refused(tmp_path, kind, mark):
    table = fill(tmp_path / "table", mark, "data/a.parquet")
    for input in (tmp_path, table, table / "*"):
        with pytest.raises(TokenbeamError, match=rf"table is a table \({kind}\)"):
            match(input)
    assert found(table / "**/*.parquet")[0] == ["a.parquet"]


@pytest.mark.parametrize("place", ["", "out", ".out"])
def test_own_output_changes_nothing(corpus, place):
    output = fill(corpus, "dump.xml") / place

    def look():
        patterns = (corpus, corpus / "*", corpus / "**/*.[jp]*")
        return [found(pattern, ignore=[output]) for pattern in patterns]

    before = look()
    ownership.write_claim(str(output), "job", ["train-0.parquet"])
    fill(output, "train-0.parquet", ".tokenbeam-work/pins.json")
    assert look() == before
    build(corpus, output, format="parquet")
    assert look() == before


def test_other_outputs_are_named(cli, corpus):
    read = found(corpus)[0]
    build(corpus, corpus / "other", format="parquet")
    cli("count", corpus, "--output", corpus / "n.json")
    assert found(corpus) == found(*star(corpus)) == (read, ["n.json", "other/"])
    assert found(corpus, ignore=[corpus / "n.json"]) == (read, ["other/"])
    assert found(corpus / "**/*.[jp][sa][or][nq]?*") == (read, ["other/"])


def test_few_files_are_opened_to_find_counts(cli, corpus, tmp_path, monkeypatch):
    folder = fill(tmp_path / "many", *(f"{n}.json" for n in range(300)))
    cli("count", corpus, "--output", folder / "n.json")
    opened, read = [], storage.read
    monkeypatch.setattr(storage, "read", lambda *args: opened.append(args) or read(*args))
    assert found(folder)[1] == ["n.json"] and len(opened) == 1


def test_an_unknown_file_type_is_refused(tmp_path):
    with pytest.raises(TokenbeamError, match="`file_type` must be one of jsonl, parquet"):
        match(write(tmp_path / "a.txt", "text"), file_type="xml")
