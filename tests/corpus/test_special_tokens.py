"""Text that spells special tokens: a stray one, a separator, or text that is already rendered."""

import pytest
from tokenizers import Tokenizer

from tests.support import (
    EOS,
    TEXTS,
    asset,
    documents,
    manifest_of,
    pipeline,
    reference,
    small_tokenizer,
    write,
    write_jsonl,
)
from tokenbeam import UsageError
from tokenbeam.transforms import ReadDocuments, Tokenize

CHATS = [f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\nYes" for text in TEXTS[:20]]


def test_rendered_chats_need_a_decision(cli, tmp_path):
    source, folder = write_jsonl(tmp_path / "a.jsonl", CHATS), asset("smollm2")
    words = [source, "--tokenizer", folder, "--markers", "none"]
    assert "--special-tokens keep" in cli("count", *words, status=2).err
    kept = Tokenizer.from_file(f"{folder}/tokenizer.json").encode_batch(CHATS)
    expected = {"keep": [one.ids for one in kept], "text": reference(CHATS, folder, after=())}
    for choice, ids in expected.items():
        out = tmp_path / choice
        cli("tokenize", *words, "--output", out, "--no-shuffle", "--special-tokens", choice)
        assert documents(out) == ids
    cli("mix", f"{tmp_path}/keep=1", f"{tmp_path}/text=1", "--output", tmp_path / "both")
    cli("verify", tmp_path / "both", "--against-source")
    with pytest.raises(UsageError, match="Most of the first documents"):
        pipeline() | ReadDocuments(source) | Tokenize(folder)


def test_a_stray_one_stays_text_and_is_counted(cli, tmp_path, out):
    texts = ["about <eos> and <pad>", *TEXTS, "<bos>", "< eos >"]
    result = cli("tokenize", write_jsonl(tmp_path / "a.jsonl", texts), "--output", out)
    assert sorted(documents(out)) == sorted(reference(texts))
    assert manifest_of(out)["spelled_special"] == 2 and "spelled in 2 documents" in result.out


@pytest.mark.parametrize(("between", "others"), [("<eos>", 0), ("\n<eos>\n", 50)])
def test_stories_with_a_marker_between_them(cli, tmp_path, out, between, others):
    stories = [text.strip() for text in TEXTS[: 10 + others]]
    write(tmp_path / "in/stories.txt", between.join(stories[:10]))
    for n, story in enumerate(stories[10:]):
        write(tmp_path / f"in/{n}.txt", story)
    assert "--separator '<eos>'" in cli("count", tmp_path / "in", status=2).err
    cli("tokenize", tmp_path / "in", "--output", out, "--separator", "<eos>")
    assert sorted(documents(out)) == sorted(reference(stories))


def test_a_kept_marker_is_not_doubled_unasked(cli, tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", [f"{text}<eos>" for text in TEXTS[:9]])
    words = ["tokenize", source, "--output", out, "--special-tokens", "keep", "--no-shuffle"]
    assert "would get a second" in cli(*words, status=2).err
    cli(*words, "--markers", "none")
    assert documents(out) == reference(TEXTS[:9], small_tokenizer(), after=[EOS])
