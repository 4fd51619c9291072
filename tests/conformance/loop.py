"""Trains examples/train_loop.py on two ranks, resumes it on one, and compares an unbroken run."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tokenbeam
from tests import assets
from tests.environments import REPOSITORY, environment_from_pypi
from tests.support import command, make_texts, reference, write_jsonl

PACKAGES = ["torch", "transformers", "numpy", "pyarrow", "msgspec"]
ROW, BATCH, STOP, STEPS = 48, 5, 4, 10  # two ranks cannot share five rows evenly
TEXTS = make_texts(24, longest=200)
TOKENIZER = str(assets.ROOT / "gpt2")
EOS = 50256  # which pads the rows too


def run(python, *words):
    settings = {"PYTHONPATH": str(REPOSITORY), "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    settings["OMP_NUM_THREADS"] = "1"  # a model this small is slower with more
    words = [python, "-P", Path(__file__).with_name("loop_programs.py"), *map(str, words)]
    return subprocess.check_output(words, env=os.environ | settings, text=True, timeout=600)


def train(python, out, checkpoint, ranks, steps):
    """Returns the losses, and each row that was seen with the positions that predicted a token."""
    log, example = out.with_name("log"), REPOSITORY / "examples/train_loop.py"
    options = ["--steps", steps, "--batch-size", BATCH]
    printed = run(python, "torchrun", ranks, log, example, out, out.with_name(checkpoint), *options)
    by_rank = [json.loads(Path(f"{log}.{rank}").read_text()) for rank in range(ranks)]
    shares = [share for step in zip(*by_rank, strict=True) for share in step]
    rows = [row for share in shares for row in zip(share["input_ids"], share["predicts"])]
    return [float(loss) for loss in re.findall(r"loss (\S+)", printed)], rows


def check_targets(rows):
    """Each token of a piece but its first has a loss, EOS included, and nothing else has."""
    documents = reference(TEXTS, TOKENIZER, after=[EOS])
    pieces = [ids[at : at + ROW] for ids in documents for at in range(0, len(ids), ROW)]
    learned = []
    for ids, predicts in rows:
        assert not predicts[-1]
        edges = np.flatnonzero(np.diff([0, *predicts])).reshape(-1, 2)
        learned += [ids[start : stop + 1] for start, stop in edges]
    assert sorted(learned) == sorted(piece for piece in pieces if len(piece) > 1)


def main():
    python = environment_from_pypi(assets.ROOT.parent / "conformance" / "loop", PACKAGES)
    with tempfile.TemporaryDirectory() as scratch:
        source, out = write_jsonl(Path(scratch, "in.jsonl"), TEXTS), Path(scratch, "out")
        options = ["--seq-len", ROW, "--packing", "best-fit", "--markers", "eos"]
        words = command("tokenize", source, "--tokenizer", TOKENIZER, "--output", out, *options)
        subprocess.run(words, check=True, capture_output=True)
        dataset = tokenbeam.open(out)
        epoch = len(dataset.windows())
        assert dataset.manifest.splits["train"].padding and epoch < BATCH * STEPS

        first_losses, first_rows = train(python, out, "resumed.pt", ranks=2, steps=STOP)
        later_losses, later_rows = train(python, out, "resumed.pt", ranks=1, steps=STEPS)
        losses, rows = train(python, out, "unbroken.pt", ranks=1, steps=STEPS)
        assert first_rows + later_rows == rows and len(rows) == BATCH * STEPS
        check_targets(rows[:epoch])
        np.testing.assert_allclose(first_losses + later_losses, losses, rtol=0, atol=1e-4)
        assert len(losses) == STEPS and losses[-1] < losses[0]
        print(
            f"torchrun trains {STOP} steps on two ranks and resumes on one, as an unbroken run "
            f"does: loss {losses[0]:.3f} to {losses[-1]:.3f}",
            flush=True,
        )
        run(python, "data_loader", out)
        print("DataLoader gives each step once and in order, forked and spawned", flush=True)


if __name__ == "__main__":
    main()
