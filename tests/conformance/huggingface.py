"""Trains on Parquet with `Trainer` and `SFTTrainer`, by the recipe that a job prints."""

import json
import os
import subprocess
import tempfile
from itertools import groupby
from pathlib import Path
from unittest import mock

import tokenbeam
from tests import assets
from tests.conformance import talks
from tests.environments import environment_from_pypi
from tests.support import asset, command, documents, make_texts, small_tokenizer, write_jsonl
from tokenbeam.formats import get_format

ROW = 64
LAYOUTS = {
    "concat": ["--seq-len", ROW],
    # Padding with EOS, so that only the labels tell the two apart.
    "best-fit": ["--seq-len", ROW, "--packing", "best-fit", "--pad-token", "<eos>"],
    "documents": [],
}
ON_CPU = (
    "use_cpu=True, bf16=False, num_train_epochs=1, report_to=[], save_strategy='no', "
    "disable_tqdm=True, gradient_checkpointing=False"
)


def environment():
    folder = assets.ROOT.parent / "conformance" / "trl"
    return environment_from_pypi(folder, ["trl", "torch"])


def run_jobs(python, jobs, scratch):
    """The results of `training.py` for these jobs."""
    jobs = [job | {"result": str(scratch / f"result-{n}.json")} for n, job in enumerate(jobs)]
    (scratch / "jobs.json").write_text(json.dumps(jobs))
    words = [python, "-W", "ignore", Path(__file__).with_name("training.py"), "jobs.json"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HOME": str(scratch)}
    env = os.environ | offline | {"OMP_NUM_THREADS": "1"}
    subprocess.run(words, cwd=scratch, env=env, stdout=subprocess.DEVNULL, check=True)
    return [json.loads(Path(job["result"]).read_text()) for job in jobs]


def recipes(folder):
    """Yields the trainer, whether it is padding-free, and the recipe with settings for a CPU."""
    manifest = tokenbeam.open(folder).manifest
    text = "\n".join(get_format("parquet").recipe(manifest, str(folder)))
    start, trainers = text.split("# With Trainer:")
    plain, sft = trainers.split("# Or with SFTTrainer:")

    def code(lines, settings):
        return start + lines.replace("output_dir='run'", f"output_dir='run', {ON_CPU}, {settings}")

    batches = "per_device_train_batch_size=4"
    yield "SFTTrainer", False, code(sft, batches)
    yield "SFTTrainer", True, code(sft, f"{batches}, padding_free=True")
    if manifest.options.seq_len:
        yield "Trainer", False, code(plain.replace(", per_device_train_batch_size=1", ""), batches)
        yield "Trainer", True, code(plain, "seed=0")
    else:
        yield "Trainer", True, code(plain, batches)
        padded = (
            "\nfrom transformers import AutoTokenizer, DataCollatorForSeq2Seq"
            f"\ntokenizer = AutoTokenizer.from_pretrained({f'{folder}/tokenizer'!r})"
            "\ntokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token"
        ) + plain.replace(
            "DataCollatorWithFlattening(return_flash_attn_kwargs=True)",
            "DataCollatorForSeq2Seq(tokenizer)",
        )
        yield "Trainer", False, code(padded, batches)


def check_training(python, expected, scratch):
    """Trains an epoch on each dataset in each way.

    `expected` has, for each dataset's folder, its sequences as pairs of ids and labels. Padding is
    left out, and must get no loss.
    """
    cases = [(folder, *recipe) for folder in expected for recipe in recipes(folder)]
    jobs = [
        {"code": code, "vocab_size": tokenbeam.open(folder).manifest.tokenizer.vocab_size}
        for folder, _, _, code in cases
    ]
    for (folder, trainer, is_flat, _), result in zip(cases, run_jobs(python, jobs, scratch)):
        name = f"{trainer}, {'padding-free' if is_flat else 'padded'}, on {folder.name}"
        assert _with_loss(result["sequences"]) == _with_loss(expected[folder]), name
        assert (max(result["batch_rows"]) == 1) == is_flat, name
        print(f"{name}: {len(result['batch_rows'])} steps, with the right loss", flush=True)


def _with_loss(sequences):
    return sorted([ids, labels] for ids, labels in sequences if set(labels) != {-100})


def pieces_of(folder, layout):
    """The stretches of text that a model should see each on its own."""
    whole = documents(folder)
    if layout == "documents":
        return whole
    if layout == "best-fit":
        return [ids[at : at + ROW] for ids in whole for at in range(0, len(ids), ROW)]
    owners = [n for n, ids in enumerate(whole) for _ in ids]
    stream = [id for ids in whole for id in ids]
    places = range(len(stream) - len(stream) % ROW)
    pieces = groupby(places, key=lambda at: (at // ROW, owners[at]))
    return [[stream[at] for at in piece] for _, piece in pieces]


def tokenize(source, tokenizer, out, *options):
    words = ["--tokenizer", tokenizer, "--output", out, "--format", "parquet", *options]
    subprocess.run(command("tokenize", source, *words), check=True, capture_output=True)
    return out


def check_masking(python, source, scratch):
    out = tokenize(source, asset("bert"), scratch / "bert", "--seq-len", ROW)
    rows = [row.tolist() for row in tokenbeam.open(out).windows()]
    [result] = run_jobs(python, [{"tokenizer": f"{out}/tokenizer", "rows": rows}], scratch)
    mask, sep, cls = result["roles"]
    assert (mask, sep, cls) == (103, 102, 101)
    assert any(mask in row for row in result["input_ids"])
    assert not any({sep, cls} & set(row) for row in result["labels"])
    print("The masked-language collator works with the saved BERT tokenizer", flush=True)


def check(python):
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, XDG_CACHE_HOME=name):
        scratch, expected = Path(name), {}
        source = write_jsonl(scratch / "in.jsonl", [text[:200] for text in make_texts(24)])
        for layout, options in LAYOUTS.items():
            out = scratch / "a user's [data]" / layout
            tokenize(source, small_tokenizer(), out, "--num-shards", 2, *options)
            expected[out] = [(ids, [-100, *ids[1:]]) for ids in pieces_of(out, layout)]
        expected[scratch / "chat"] = talks.write_chat(
            scratch / "chat", "parquet", "--seq-len", talks.ROW
        )
        check_training(python, expected, scratch)
        check_masking(python, source, scratch)


def main():
    check(environment())
