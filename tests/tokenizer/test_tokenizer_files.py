"""Config files that add to a tokenizer, and vocabularies that are no `tokenizer.json`."""

import base64
import hashlib
import json
import pickle
import shutil
from pathlib import Path

import pytest
import tiktoken
from msgspec.structs import replace
from tokenizers import Tokenizer

from tests import assets
from tests.support import CJK, TEXTS, asset, documents, small_tokenizer, write, write_jsonl
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.markers import choose_markers, find_token
from tokenbeam.tokenizer.reference import Reference, covering
from tokenbeam.tokenizer.resolve import load_tokenizer

LISTED = {"900": {"content": "<tool>"}, "901": {"content": "<end>", "special": True}}


@pytest.fixture
def folder(tmp_path):
    """The small tokenizer with these config files."""

    def make(**configs):
        shutil.copytree(small_tokenizer(), tmp_path / "model")
        for name, config in configs.items():
            write(tmp_path / f"model/{name}.json", json.dumps(config))
        return tmp_path / "model"

    return make


def test_digits_are_an_id():
    pythia = load_tokenizer(asset("pythia"))
    markers = choose_markers(pythia, "both", bos_token="1", eos_token="0")
    assert (markers.before, markers.after) == ([1], [0])
    assert find_token(pythia, "17", "--pad-token").text == "0"
    with pytest.raises(UsageError, match="is not a token"):
        find_token(pythia, "000000099999", "--pad-token")


@pytest.mark.parametrize("name", [*assets.HUB, "llama3", "mistral"])
def test_a_complete_definition_keeps_its_hash(name):
    data = Path(asset(f"{name}/tokenizer.json")).read_bytes()
    frozen = load_tokenizer(asset(name))
    assert (frozen.sha256, frozen.lacks) == (hashlib.sha256(data).hexdigest(), {})


@pytest.mark.parametrize(
    "configs",
    [
        {"tokenizer_config": {"added_tokens_decoder": LISTED, "eos_token": "<end>"}},
        {
            "tokenizer_config": {},
            "added_tokens": {"<end>": 901, "<tool>": 900},
            "special_tokens_map": {"eos_token": {"content": "<end>"}},
        },
    ],
)
def test_tokens_that_only_configs_list_count(cli, folder, tmp_path, out, configs):
    path, source = folder(**configs), write_jsonl(tmp_path / "a.jsonl", ["a<tool>b"])
    cli("tokenize", source, "--output", out, "--tokenizer", path)
    library = Tokenizer.from_file(str(path / "tokenizer.json"))
    assert documents(out) == [[library.token_to_id("a"), 900, library.token_to_id("b"), 901]]
    grown, plain = load_tokenizer(path), load_tokenizer(small_tokenizer())
    assert 901 not in Reference(grown).encode(["<end>"]).values
    assert load_tokenizer(out / "tokenizer").identity == grown.identity
    assert covering(plain, grown) is grown and covering(grown, plain) is grown
    assert covering(plain, load_tokenizer(asset("bert"))) is None


@pytest.mark.parametrize("added", [{"<new>": 5}, {"<new>": 905}, {"<eos>": 900}])
def test_ids_that_disagree_are_refused(folder, added):
    with pytest.raises(TokenbeamError, match="Make the files agree"):
        load_tokenizer(folder(added_tokens=added))


def test_no_other_token_stands_in_for_a_named_marker(folder):
    path = folder(tokenizer_config={"eos_token": "<end>"}, config={"eos_token_id": 1})
    with pytest.raises(UsageError, match=r"'<end>', which its vocabulary lacks.*`eos_token`"):
        choose_markers(load_tokenizer(path))
    assert choose_markers(load_tokenizer(path), eos_token="<eos>").after == [0]


def test_a_special_token_with_no_id_cannot_be_kept(folder):
    frozen = load_tokenizer(folder(special_tokens_map={"additional_special_tokens": ["<x>"]}))
    with pytest.raises(UsageError, match="'<x>', which its vocabulary lacks"):
        Reference(replace(frozen, keeps_special=True))


def test_ranks_load_only_with_their_pattern(tmp_path):
    ranks = dict(list(tiktoken.get_encoding("r50k_base")._mergeable_ranks.items())[:2000])
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
    path = write(tmp_path / "model/tokenizer.model", b"".join(lines))
    write(tmp_path / "model/tokenizer_config.json", '{"tokenizer_class": "LlamaTokenizer"}')
    for source in (path, path.parent):
        with pytest.raises(TokenbeamError, match="tiktoken_pattern"):
            load_tokenizer(source)

    pattern, texts = r"\S{1,3}|\s", [*TEXTS[:20], *CJK]
    config = {"tokenbeam": {"tiktoken_pattern": pattern}, "eos_token": "<end>"}
    write(tmp_path / "model/tokenizer_config.json", json.dumps(config))
    write(tmp_path / "model/added_tokens.json", '{"<end>": 2003}')
    library = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    for frozen in map(load_tokenizer, (path, path.parent)):
        ids, _ = load_engine(frozen).encode(texts)
        assert [ids[i].tolist() for i in range(len(ids))] == library.encode_ordinary_batch(texts)
        assert choose_markers(frozen).after == [2003]


def test_a_vocabulary_and_merges_load_only_with_their_class(tmp_path):
    library = Tokenizer.from_file(f"{small_tokenizer()}/tokenizer.json")
    library.model.save(str(tmp_path))
    for source in (tmp_path, tmp_path / "vocab.json", tmp_path / "merges.txt"):
        with pytest.raises(TokenbeamError, match="do not say how text is split"):
            load_tokenizer(source)
    write(tmp_path / "tokenizer_config.json", '{"tokenizer_class": "GPT2Tokenizer"}')
    ids = Reference(load_tokenizer(tmp_path)).encode(TEXTS[:1])
    assert ids.values.tolist() == library.encode(TEXTS[0]).ids


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("tekken.json", b'{"config": {}, "vocab": []}', "Tekken format"),
        ("tokenizer.model", pickle.dumps({"a": 0}), "pickle is never loaded"),
        ("tokenizer.model", b"\n\x0e\n\x05<un", "a whole SentencePiece model"),
        ("tokenizer.model", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("tokenizer.json", b'{"model": 3}', "no tokenizer.json"),
    ],
)
def test_other_files_get_a_reason(tmp_path, name, data, reason):
    for source in (write(tmp_path / name, data), tmp_path):
        with pytest.raises(TokenbeamError, match=reason):
            load_tokenizer(source)
