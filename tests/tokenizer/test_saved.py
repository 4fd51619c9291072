"""A dataset's `tokenizer/` has what the tokenizer had, as `AutoTokenizer` sees both."""

import json
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.support import TEXTS, asset, small_tokenizer, write
from tokenbeam.tokenizer.resolve import load_tokenizer

KEPT = ["mask_token", "sep_token", "cls_token", "unk_token", "model_max_length", "chat_template"]
TEMPLATES = {"default": "{{ messages[0].content }} é", "tool_use": "{{ tools }}"}


def save(frozen, folder):
    for name, data in frozen.files().items():
        write(folder / name, data)
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("name", ["bert", "roberta", "gpt2", "t5", "smollm2", "mistral"])
def test_roles_and_ids_stay(tmp_path, name):
    frozen, original = load_tokenizer(asset(name)), AutoTokenizer.from_pretrained(asset(name))
    saved = save(frozen, tmp_path)
    for key in KEPT:
        assert getattr(saved, key) == getattr(original, key), key
    assert set(saved.all_special_tokens) == set(original.all_special_tokens)
    texts = [*TEXTS[:20], " a ".join(saved.all_special_tokens)]
    plain = Tokenizer.from_file(f"{asset(name)}/tokenizer.json")
    expected = [plain.encode(text, add_special_tokens=False).ids for text in texts]
    assert saved(texts, add_special_tokens=False)["input_ids"] == expected
    again = load_tokenizer(tmp_path)
    assert (again.identity, again.files()) == (frozen.identity, frozen.files())


def test_a_role_for_a_plain_word_adds_no_token(tmp_path):
    folder = Path(shutil.copytree(small_tokenizer(), tmp_path / "model"))
    config = {"mask_token": "he", "additional_special_tokens": ["<new>"], "add_prefix_space": True}
    write(folder / "tokenizer_config.json", json.dumps(config))
    saved, text = save(load_tokenizer(folder), tmp_path / "saved"), "other <new> there"
    plain = Tokenizer.from_file(f"{folder}/tokenizer.json")
    assert saved(text)["input_ids"] == plain.encode(text).ids


@pytest.mark.parametrize("templates", [TEMPLATES, TEMPLATES["default"]], ids=["named", "single"])
@pytest.mark.parametrize("source", ["object", "folder", "config", "hub"])
def test_chat_templates_and_settings_stay(tmp_path, hub, source, templates):
    original = AutoTokenizer.from_pretrained(
        small_tokenizer(), padding_side="left", extra_special_tokens={"image_token": "<pad>"}
    )
    original.chat_template, folder = templates, tmp_path / "model"
    original.save_pretrained(folder, save_jinja_files=source != "config")
    paths = filter(Path.is_file, folder.rglob("*"))
    repo = f"org/{tmp_path.name}"  # downloads are cached by name
    hub.add(repo, {str(path.relative_to(folder)): path.read_bytes() for path in paths})
    frozen = load_tokenizer({"object": original, "hub": repo}.get(source, folder))
    saved = save(frozen, tmp_path / "saved")
    assert frozen.chat_template == saved.chat_template == templates
    assert (saved.padding_side, saved.image_token) == ("left", "<pad>")


def test_convert_and_mix_carry_it_on(cli, corpus, tmp_path):
    model = Path(shutil.copytree(asset("bert"), tmp_path / "model"))
    write(model / "chat_template.jinja", TEMPLATES["default"])
    cli("tokenize", corpus, "--tokenizer", model, "--output", tmp_path / "a")
    cli("convert", tmp_path / "a", "--format", "parquet", "--output", tmp_path / "b")
    cli("mix", f"{tmp_path}/a=1", f"{tmp_path}/b=1", "--output", tmp_path / "c")
    for name in "abc":
        saved = AutoTokenizer.from_pretrained(tmp_path / name / "tokenizer")
        assert (saved.mask_token, saved.chat_template) == ("[MASK]", TEMPLATES["default"])
