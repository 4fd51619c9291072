"""Conversations from every layout and file type, through the commands and the transforms."""

import csv
import json
import random
import subprocess
import sys

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import tokenbeam
from tests.chat.talks import make_conversation
from tests.support import build, documents, make_texts, pipeline, small_tokenizer, write_jsonl
from tokenbeam import transforms
from tokenbeam.core.options import Reading
from tokenbeam.corpus.corpus import find_corpus
from tokenbeam.errors import TokenbeamError
from tokenbeam.tools.card import card
from tokenbeam.transforms.plumbing.coders import BatchCoder

TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ greeting }}"
    "{% for m in messages %}"
    "{% if m.role == 'bard' %}{{ raise_exception('no bards') }}{% endif %}"
    "<bos>{{ m.role }}\n{{ m.content }}"
    "{% if m.tool_calls is defined %}{{ m.tool_calls | tojson }}{% endif %}<eos>"
    "{% endfor %}{% if add_generation_prompt %}<bos>assistant\n{% endif %}"
)


def talk(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def save(path, records):
    names = list(dict.fromkeys(name for record in records for name in record))
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1))
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, names)
            writer.writeheader()
            for record in records:
                writer.writerow(
                    {k: v if isinstance(v, str) else json.dumps(v) for k, v in record.items()}
                )
    else:
        table = pa.table({name: [record.get(name) for record in records] for name in names})
        (pq.write_table if path.suffix == ".parquet" else feather.write_feather)(table, path)
    return path


def batches(path, **options):
    corpus = find_corpus([str(path)], reading=Reading(chat=True, **options), workers=1)
    return [batch for unit in range(len(corpus.units)) for batch in corpus.read(unit)]


def read(path, **options):
    return [one for batch in batches(path, **options) for one in batch.conversations]


def trained(folder, split="train"):
    dataset = tokenbeam.open(folder, split)
    return [dataset.decode(ids[dataset.mask(n)]) for n, ids in enumerate(dataset)]


@pytest.fixture
def chat(tmp_path):
    (tmp_path / "t.jinja").write_text(TEMPLATE)
    return {"chat": True, "chat_template": tmp_path / "t.jinja"}


@pytest.fixture
def talks(tmp_path):
    records = [{"id": f"t{n}", "messages": talk(f"q{n}", f"a{n}")} for n in range(20)]
    return save(tmp_path / "talks.jsonl", records)


SUFFIXES = ["jsonl", "json", "parquet", "arrow", "csv"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_file_type_gives_the_same_conversations(tmp_path, suffix):
    made = [make_conversation(random.Random(seed)) for seed in range(60)]
    records = [{"messages": c.messages} | ({"tools": c.tools} if c.tools else {}) for c in made]
    assert read(save(tmp_path / f"a.{suffix}", records)) == made


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_layouts_are_recognized_by_their_fields(tmp_path, suffix):
    shared = [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]
    records = [
        {"conversations": shared, "system": "s"},
        {"prompt": "q", "completion": "a"},
        {"instruction": "q", "input": "", "output": "a"},
        {"instruction": "q", "input": "i", "output": "a", "history": [["x", "y"]]},
        {"prompt": "q", "messages": talk("q", "a")},
    ]
    assert [one.messages for one in read(save(tmp_path / f"a.{suffix}", records))] == [
        [{"role": "system", "content": "s"}, *talk("q", "a")],
        talk("q", "a"),
        talk("q", "a"),
        talk("x", "y", "q\n\ni", "a"),
        talk("q", "a"),
    ]


def test_messages_take_the_form_that_templates_expect(tmp_path):
    parts = [{"type": "text", "text": "a\ud800"}, {"type": "text", "text": "b"}]
    call = {"function": {"name": "f", "arguments": '{"x": null}'}}
    messages = [
        {"role": "user", "content": parts, "tool_calls": None},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    record = {"log": {"said": messages}, "tools": '[{"name": "f"}]'}
    (batch,) = batches(save(tmp_path / "a.jsonl", [record]), text_field="log.said")
    parsed = {"function": {"name": "f", "arguments": {"x": None}}}
    assert batch.conversations[0].messages == [
        {"role": "user", "content": "a\ufffdb"},
        {"role": "assistant", "content": None, "tool_calls": [parsed]},
    ]
    assert batch.conversations[0].tools == [{"name": "f"}]
    assert batch.ledger.repaired == 1
    assert BatchCoder().decode(BatchCoder().encode(batch)).conversations == batch.conversations


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ({"messages": talk("q", "a"), "prompt": "q", "completion": "a"}, "two_layouts"),
        ({"conversations": [{"from": "bing", "value": "a"}]}, "bad_conversation"),
        ({"messages": [{"content": "a"}]}, "bad_conversation"),
        ({"messages": talk("q", None)}, "bad_conversation"),
        ({"messages": "hello"}, "bad_conversation"),
        ({"messages": 5}, "bad_conversation"),
        ({"messages": talk([{"type": "image_url", "image_url": "x"}], "a")}, "not_text"),
        ({"messages": talk("<image>", "a"), "images": ["x.png"]}, "not_text"),
        ({"prompt": "q"}, "missing_field"),
        ({"messages": []}, "empty"),
        ('{"messages": [], "messages": [{"role": "user", "content": "q"}]}', "repeated_field"),
    ],
)
def test_bad_records(tmp_path, line, reason):
    path = tmp_path / "a.jsonl"
    line = line if isinstance(line, str) else json.dumps(line)
    path.write_text(json.dumps({"messages": talk("q", "a")}) + f"\n{line}\n")
    (batch,) = batches(path, on_bad_record="skip")
    assert (len(batch), batch.ledger.skipped) == (1, {reason: 1})


def test_a_named_layout_settles_two(tmp_path):
    path = save(
        tmp_path / "a.jsonl", [{"messages": talk("x", "y"), "prompt": "q", "completion": "a"}]
    )
    assert read(path, chat_layout="prompt-completion")[0].messages == talk("q", "a")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_errors_suggest_the_option(cli, tmp_path, chat, suffix):
    path = save(tmp_path / f"a.{suffix}", [{"id": "x", "messages": talk("q", "a")}])
    assert "pass --chat" in cli("count", path, status=1).err
    path = save(tmp_path / f"b.{suffix}", [{"id": "x", "said": talk("q", "a")}])
    error = cli("count", path, "--chat", status=1).err
    assert "'said'" in error
    assert "--text-field" in error


def test_ids_equal_those_of_transformers(tmp_path, chat):
    from transformers import AutoTokenizer

    made = [make_conversation(random.Random(seed)) for seed in range(30)]
    records = [
        {"messages": c.messages, "tools": c.tools, "chat_template_kwargs": {"greeting": "Hi"}}
        for c in made
    ]
    manifest = build(save(tmp_path / "a.jsonl", records), tmp_path / "o", shuffle=False, **chat)
    theirs = AutoTokenizer.from_pretrained(tmp_path / "o" / "tokenizer")
    assert documents(tmp_path / "o") == [
        theirs.apply_chat_template(c.messages, c.tools, greeting="Hi", return_dict=False)
        for c in made
    ]
    assert "--tokenizer=tokenizer --chat --chat-date=2026-01-01" in card(manifest, "a/b")


def test_verify_compares_with_the_source(tmp_path, chat, talks):
    chat["chat_template"].write_text("{{ strftime_now('%d %b %Y') }}" + TEMPLATE)
    build(talks, tmp_path / "o", chat_date="2020-02-03", **chat)
    dataset = tokenbeam.open(tmp_path / "o")
    assert dataset.decode(dataset[0]).startswith("03 Feb 2020")
    build(write_jsonl(tmp_path / "p.jsonl", make_texts(5)), tmp_path / "p")
    tokenbeam.mix([tmp_path / "p", tmp_path / "o"], tmp_path / "m", workers=1)
    assert (
        tokenbeam.verify(tmp_path / "m", against_source=True, workers=1).compared_with_source == 25
    )
    talks.write_text(talks.read_text().replace("a7", "b7"))
    with pytest.raises(TokenbeamError, match="differs from row 8"):
        tokenbeam.verify(tmp_path / "o", against_source=True, workers=1)


def test_only_the_completion_is_trained(tmp_path, chat):
    messages = talk("q1", "a1", "q2", "a2", "q3", "a3")
    path = save(tmp_path / "a.jsonl", [{"prompt": messages[:3], "completion": messages[3:]}])
    build(path, tmp_path / "o", **chat)
    assert trained(tmp_path / "o") == ["a2<eos>a3<eos>"]
    counts = tokenbeam.count(path, tokenizer=small_tokenizer(), workers=1, **chat).total
    dataset = tokenbeam.open(tmp_path / "o")
    assert (counts.tokens, counts.trained_tokens) == (len(dataset[0]), dataset.mask(0).sum())


def test_what_the_template_rejects_is_a_bad_record(tmp_path, chat):
    every = [talk("q", "a"), [{"role": "bard", "content": "la"}], talk("q"), talk("r", "b")]
    path = save(tmp_path / "a.jsonl", [{"messages": messages} for messages in every])
    with pytest.raises(TokenbeamError, match=r"a\.jsonl, record 2: .*no bards"):
        build(path, tmp_path / "o", **chat)
    manifest = build(path, tmp_path / "p", on_bad_record="skip", shuffle=False, **chat)
    assert manifest.skipped == {"template_failed": 1, "nothing_to_train": 1}
    assert json.loads((tmp_path / "p" / "rejects.jsonl").read_text())["row"] == 2
    assert trained(tmp_path / "p") == ["a<eos>", "b<eos>"]


def test_selection(tmp_path, chat):
    items = [text for text in make_texts(60, 1) if len(text) > 400][:20]
    records = [{"id": n, "messages": talk(item, "a")} for n, item in enumerate(items)]
    records += [
        {"id": 50 + n, "messages": talk(f"q{n}", "drop" if n < 2 else "a")} for n in range(12)
    ]
    path = save(tmp_path / "a.jsonl", records)
    options = chat | {"where": "text not like '%drop'", "id_field": "id", "val_fraction": 0.3}
    build(path, tmp_path / "all", **options)
    bench = write_jsonl(tmp_path / "b.jsonl", items)
    manifest = build(path, tmp_path / "o", decontaminate=bench, **options)
    held_out = documents(tmp_path / "o", "val")
    assert held_out == documents(tmp_path / "all", "val")
    assert manifest.skipped["filtered"] == 2
    assert (
        0 < manifest.skipped["contaminated"] == 30 - len(held_out) - len(documents(tmp_path / "o"))
    )
    assert len(read(path, max_documents=4)) == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--train-on", "last"], "needs --chat"),
        (["--chat"], "has no chat template"),
        (["--chat", "--chat-template", "nowhere.jinja"], "missing or empty"),
        (["--chat", "--chat-date", "today"], "YYYY-MM-DD"),
        (["--chat", "--template", "{id}"], "--chat-template"),
    ],
)
def test_refusals(cli, tmp_path, talks, words, message):
    assert message in cli("tokenize", talks, "--output", tmp_path / "o", *words, status=2).err
    assert not (tmp_path / "o").exists()


def test_special_tokens_are_in_doubt_only_in_answers(tmp_path, chat):
    build(save(tmp_path / "a.jsonl", [{"messages": talk("<pad>", "a")}]), tmp_path / "a", **chat)
    path = save(tmp_path / "b.jsonl", [{"messages": talk("q", "<pad>")}])
    with pytest.raises(TokenbeamError, match="assistant spells"):
        build(path, tmp_path / "b", **chat)
    build(path, tmp_path / "b", special_tokens="keep", **chat)
    assert documents(tmp_path / "b")[0][-2:] == [2, 0]


def test_transforms(tmp_path, chat, talks):
    def encode():
        return transforms.TokenizeChat(small_tokenizer(), chat_template=chat["chat_template"])

    with pipeline() as p:
        documents = (
            p
            | transforms.ReadDocuments(talks, chat=True)
            | transforms.FilterDocuments(lambda r: r["messages"][0]["content"] == "q3")
            | transforms.MapDocuments(lambda r: {"messages": r["messages"] + talk("more", "b")})
        )
        documents | "One" >> encode() | "A" >> transforms.WriteTokenShards(tmp_path / "a")
        made = p | beam.Create([{"prompt": "q", "completion": "c"}])
        records = (documents | transforms.ToRecords(), made) | beam.Flatten()
        records | "Two" >> encode() | "B" >> transforms.WriteTokenShards(tmp_path / "b")
    assert trained(tmp_path / "a") == ["a3<eos>b<eos>"]
    assert sorted(trained(tmp_path / "b")) == ["a3<eos>b<eos>", "c<eos>"]
    with pytest.raises(TokenbeamError, match="need TokenizeChat"):
        (
            pipeline()
            | transforms.ReadDocuments(talks, chat=True)
            | transforms.Tokenize(small_tokenizer())
        )


def test_plain_text_loads_no_jinja(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["one"])
    program = (
        "import sys, tokenbeam; "
        "tokenbeam.tokenize(sys.argv[1], sys.argv[2], tokenizer=sys.argv[3], workers=1); "
        "assert 'jinja2' not in sys.modules"
    )
    words = [sys.executable, "-c", program, path, tmp_path / "o", small_tokenizer()]
    subprocess.run(words, check=True)
