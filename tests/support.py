"""Text, tokenizers and helpers that many tests share."""

import functools
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tokenbeam
from tests import assets
from tokenbeam import storage
from tokenbeam.core.manifest import read_manifest
from tokenbeam.corpus.corpus import find_corpus

PROSE = "\n".join(topics.values())
CJK = [
    "春天来了，河边的柳树发出了新芽。孩子们在草地上放风筝。",
    "今日は天気がいいので、図書館まで歩いて行きました。カタカナとｶﾀｶﾅ。",
    "오늘 아침에는 비가 왔지만 오후에는 맑아졌습니다.",
    "Вчера мы читали книгу о море. مرحبا بالعالم नमस्ते दुनिया สวัสดี 👩‍👩‍👧 e\u0301",
]
EOS, BOS, PAD = 0, 1, 2  # of the small tokenizer


def make_texts(count, seed=0, longest=1200):
    """Distinct documents of varied length, each beginning with its number."""
    chance = random.Random(seed)
    starts = [chance.randrange(len(PROSE) - longest) for _ in range(count)]
    return [
        f"{seed}.{n} {PROSE[at : at + chance.randrange(longest)]}{chance.choice(['', '', *CJK])}"
        for n, at in enumerate(starts)
    ]


TEXTS = make_texts(300)


@functools.cache
def small_tokenizer(wide=False):
    """The folder of a byte-level BPE that loads in no time. A wide one has ids past 16 bits."""
    folder = Path(os.environ["XDG_CACHE_HOME"], "wide" if wide else "small")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<eos>", "<bos>", "<pad>"]
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([PROSE[:100_000]], trainer)
    definition = json.loads(tokenizer.to_str())
    if wide:
        vocab = definition["model"]["vocab"]
        filler = {f"unused{n}": n for n in range(3, 70_003)}
        definition["model"]["vocab"] = {
            t: id + 70_000 * (id > 2) for t, id in vocab.items()
        } | filler
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    config = {"eos_token": "<eos>", "bos_token": "<bos>", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


@functools.cache
def _plain_tokenizer(folder):
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def reference(texts, folder=None, before=(), after=(EOS,)):
    """Ids straight from the `tokenizers` library."""
    encodings = _plain_tokenizer(folder or small_tokenizer()).encode_batch(
        texts, add_special_tokens=False
    )
    return [[*before, *encoding.ids, *after] for encoding in encodings]


def asset(name):
    return str(assets.ROOT / name)


def jsonl(texts, **more):
    records = ({"id": f"doc-{n}", "text": text, **more} for n, text in enumerate(texts))
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def write(path, data):
    storage.write_all(str(path), data.encode() if isinstance(data, str) else data, durable=False)
    return path


def write_jsonl(path, texts, **more):
    return write(path, jsonl(texts, **more))


def documents(folder, split="train"):
    return [ids.tolist() for ids in tokenbeam.open(folder, split)]


def manifest_of(folder):
    return json.loads(storage.read_all(f"{folder}/manifest.json"))


def token_files(folder):
    """The bytes of every shard and sidecar, by name."""
    shards = [s for split in read_manifest(str(folder)).splits.values() for s in split.stream]
    files = [file for shard in shards for file in (shard, *shard.sidecars)]
    return {file.path: storage.read_all(f"{folder}/{file.path}") for file in files}


def snapshot(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


def build(source, output, workers=2, unit_bytes=None, **options):
    """Runs `tokenbeam.tokenize` in this process, with the work cut as for so many workers."""

    def cut_as_asked(*args, **settings):
        return find_corpus(*args, **settings | {"workers": workers, "unit_bytes": unit_bytes})

    with mock.patch("tokenbeam.pipelines.loading.find_corpus", cut_as_asked):
        return tokenbeam.tokenize(
            source, output, tokenizer=small_tokenizer(), workers=1, quiet=True, **options
        )


def pipeline(workers=2, *flags):
    options = PipelineOptions([f"--direct_num_workers={workers}", "--no_save_main_session", *flags])
    return beam.Pipeline("FnApiRunner", options)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def with_tokenizer(words):
    words = list(map(str, words))
    wanted = words[0] in ("tokenize", "count") and "--tokenizer" not in words
    return [*words, "--tokenizer", small_tokenizer()] if wanted else words


def command(*words):
    return [sys.executable, "-m", "tokenbeam", *with_tokenizer(words)]


def spawn(*words, **settings):
    """Runs a command as a process of its own."""
    done = subprocess.run(command(*words), capture_output=True, text=True, timeout=120, **settings)
    return Result(done.returncode, done.stdout, done.stderr)
