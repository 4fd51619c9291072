"""Whatever happened in a folder before, a job leaves a fresh run's bytes there, or refuses.

Each history stops jobs at random, and changes options, input files and engines in between.
`HISTORIES=500 pytest tests/writer/test_histories.py` runs many more of them.
"""

import contextlib
import errno
import gzip
import json
import multiprocessing
import os
import random
import shutil

import pytest

from tests.chat.test_input import TEMPLATE, talk
from tests.corpus.test_reading import FILES, SEPARATOR
from tests.support import jsonl, make_texts, manifest_of, small_tokenizer, snapshot
from tokenbeam.core.ragged import Ragged
from tokenbeam.pipelines.cli import arguments
from tokenbeam.storage.local import LocalStore
from tokenbeam.tokenizer.engine import Engine

# These choose no work: they name the output, need a service, or only change what is printed.
NOT_DRAWN = {
    "--hf-token-secret",
    "--help",
    "--output",
    "--json",
    "--quiet",
    "--dry-run",
    "--no-wait",
}
NOT_DRAWN |= {"--config", "--revision"}
FAVOURED = ["--max-document-bytes", "--on-bad-record", "--engine", "--seq-len", "--num-shards"]
OVERSIZED = "an oversized record " * 1500
KINDS = FILES | {
    "a.txt": lambda texts: SEPARATOR.join(texts).encode(),
    "bad.jsonl": lambda texts: jsonl(texts[:20]) + b'{oops}\n{"text": 5}\n' + jsonl(texts[20:]),
    "bad.jsonl.gz": lambda texts: gzip.compress(jsonl(texts[:9]) + b"[\n" + jsonl(texts[9:])),
}


def option_values(root):
    """Some values for each option of the real parser. None leaves the option out."""
    known = {
        "--text-field": ["text", "id"],
        "--id-field": ["id"],
        "--split": ["train"],
        "--val-input": [root / "held-out.jsonl"],
        "--separator": [SEPARATOR, r"\n\n"],
        "--max-documents": [30, 90],
        "--max-document-bytes": ["20k", "10M"],
        "--tokenizer": [small_tokenizer(), small_tokenizer(wide=True)],
        "--bos-token": ["<pad>"],
        "--eos-token": ["<bos>"],
        "--pad-token": ["<bos>"],
        "--val-fraction": [0.1, 0.3],
        "--shard-tokens": ["9k", "20k"],
        "--num-shards": [2, 7],
        "--name": ["mine"],
        "--where": ["length(text) > 300", "text like '%the%'"],
        "--template": ["Title\n{text}"],
        "--decontaminate": [root / "held-out.jsonl"],
        "--benchmark-fields": ["text"],
        "--benchmark-splits": ["train"],
        "--chat-template": [root / "a.jinja", root / "b.jinja"],
        "--chat-date": ["2025-05-05"],
        "--similarity": [0.5],
        "--seed": [1, 2],
        "--max-tokens": ["10k", "30k"],
        "--seq-len": [64, 100, "16M"],
        "--work-dir": [root / "work-1", root / "work-2"],
        "--workers": [1, 2, 3],
    }
    parser = arguments.parser_of("tokenize")
    values = {}
    for action in parser._actions:
        flag = next(reversed(action.option_strings), None)
        if flag and flag not in NOT_DRAWN:
            found = [True] if action.nargs == 0 else action.choices or known.get(flag)
            assert found, f"List some values for the new option {flag} here."
            values[flag] = [None, *found]
    return values


@contextlib.contextmanager
def stopping_after(count):
    """The disk is full from one write on, for the launcher and its forked workers alike."""
    left, real = multiprocessing.Value("i", count, lock=False), LocalStore.create

    def create(*args):
        left.value -= 1
        if left.value < 0:
            raise OSError(errno.ENOSPC, "stopped")
        return real(*args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalStore, "create", create)
        yield


@pytest.fixture
def engines_differ(monkeypatch):
    """The fast engine is wrong unnoticed, so that any of its work in another's dataset shows."""
    real = Engine.encode

    def encode(self, texts):
        ids, failures = real(self, texts)
        if self.name == "fastokens":
            ids = Ragged.of([[*ids[n], 7] for n in range(len(ids))])
        return ids, failures

    monkeypatch.setattr(Engine, "encode", encode)


class History:
    def __init__(self, seed, root, cli):
        self.chance, self.root, self.cli = random.Random(seed), root, cli
        self.values, self.out = option_values(root), root / "out"
        self.options = {"--on-bad-record": "skip", "--workers": 2, "--num-shards": 7}
        self.works = dict(self.options)  # the last options that a fresh run took
        self.log, self.compared = [], 0
        (root / "in").mkdir()
        (root / "held-out.jsonl").write_bytes(jsonl(make_texts(9, 99)))
        (root / "a.jinja").write_text(TEMPLATE)
        (root / "b.jinja").write_text("{{ strftime_now('%Y') }}" + TEMPLATE)
        for _ in range(2):
            self.write_file()

    def write_file(self):
        name = self.chance.choice([*KINDS, *["lines.json.gz", "bad.jsonl.gz", "a.jsonl"] * 4])
        texts = make_texts(self.chance.randint(30, 120), self.chance.randrange(50))
        texts.insert(self.chance.randrange(30), OVERSIZED)
        data = KINDS[name](texts)
        path = self.root / "in" / f"{self.chance.randrange(3)}" / name
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        self.log.append(f"write {path}")

    def forge_file(self):
        """Changes a file, and keeps its size and time."""
        for path in sorted(self.root.glob("in/*/*")):
            if b" the " in (data := path.read_bytes()):
                before = path.stat()
                path.write_bytes(data.replace(b" the ", b" teh ", 9))
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
                self.log.append(f"forge {path}")

    def change_option(self):
        flag = self.chance.choice([*self.values, *FAVOURED * 4])
        others = [value for value in self.values[flag] if value != self.options.get(flag)]
        self.options[flag] = self.chance.choice(others)

    def run(self, output, options):
        words = ["tokenize", self.root / "in", "--output", output]
        for flag, value in options.items():
            if value is not None:
                words += [flag] if value is True else [flag, value]
        result = self.cli(*words, status=None)
        self.log.append(f"{' '.join(map(str, words))} -> {result.status} {result.err}")
        return result

    def contents(self, folder):
        manifest, files = manifest_of(folder), snapshot(folder)
        del files["manifest.json"], files["index/sources.json"]
        # Megatron's blend and datatrove's metadata name their own folder.
        files = {name: data.replace(bytes(folder), b"") for name, data in files.items()}
        return manifest["splits"], manifest["skipped"], files

    def finish(self):
        result = self.run(self.out, self.options)
        if "Pass --overwrite" in result.err:
            result = self.run(self.out, self.options | {"--overwrite": True})
        fresh, options = self.root / "new", self.options | {"--work-dir": None, "--workers": 1}
        if "Nothing to do" in result.out:  # the reference's dataset serves for any engine
            is_fast = manifest_of(self.out)["tokenizer"]["engine"] == "fastokens"
            options["--engine"] = options.get("--engine") if is_fast else "reference"
        shutil.rmtree(fresh, ignore_errors=True)
        assert bool(self.run(fresh, options).status) == bool(result.status), "\n".join(self.log)
        if result.status:
            self.options = dict(self.works)
            return
        is_same = self.contents(self.out) == self.contents(fresh)
        assert is_same, "\n".join(self.log)
        self.works, self.compared = dict(self.options), self.compared + 1

    def step(self):
        if self.out.exists() and self.chance.random() < 0.4:
            shutil.rmtree(self.out)
        self.change_option()
        for _ in range(self.chance.randint(1, 2)):
            with stopping_after(self.chance.randrange(10, 90)):
                self.run(self.out, self.options | {"--overwrite": True})
            if (self.out / "manifest.json").exists():
                self.cli("verify", self.out)
            changes = [self.change_option] * 5 + [self.forge_file, self.write_file, lambda: None]
            self.chance.choice(changes)()
        self.finish()


class ChatHistory(History):
    FLAGS = ("--chat-template", "--chat-date", "--train-on", "--too-long", "--seq-len", "--seed")

    def __init__(self, seed, root, cli):
        super().__init__(seed, root, cli)
        self.options |= {"--chat": True, "--chat-template": root / "a.jinja", "--seq-len": 100}
        self.options["--engine"] = "reference"  # the fast one is wrong here, which masks show
        self.works = dict(self.options)

    def write_file(self):
        texts = make_texts(self.chance.randint(90, 200), self.chance.randrange(50), longest=40)
        lines = [json.dumps({"messages": talk(text, "Yes.", "Why?", text)}) for text in texts]
        path = self.root / "in" / f"{self.chance.randrange(3)}" / "talks.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines))
        self.log.append(f"write {path}")

    def change_option(self):
        flag = self.chance.choice(self.FLAGS)
        others = [value for value in self.values[flag] if value != self.options.get(flag)]
        self.options[flag] = self.chance.choice([value for value in others if value])


COUNT = int(os.environ.get("HISTORIES", 6))
HISTORIES = [(History, n) for n in range(COUNT)] + [(ChatHistory, n) for n in range(COUNT // 6)]


@pytest.mark.parametrize(("kind", "seed"), HISTORIES)
def test_any_history_ends_in_a_fresh_runs_bytes(cli, tmp_path, small, engines_differ, kind, seed):
    history = kind(seed, tmp_path, cli)
    for _ in range(20):
        history.step()
        if history.compared == 3:
            return
    pytest.fail(f"Nearly every run was refused:\n{json.dumps(history.log, indent=1)}")
