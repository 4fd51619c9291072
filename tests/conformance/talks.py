"""Conversations for the trainers' checks, tokenized by the real command."""

import json
import subprocess

import numpy as np

import tokenbeam
from tests.support import command, small_tokenizer

ROW = 256
# Each turn ends in EOS, so a trainer that finds documents by it would split them.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<eos>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
TALKS = [[(f"What is {n}+{k}?", f"It is {n + k}.") for k in range(1 + n % 2)] for n in range(24)]


def write_chat(out, format, *options):
    """Returns each conversation's ids and labels, having checked that these are the answers."""
    source, template = out.with_name("talks.jsonl"), out.with_name("template.jinja")
    template.write_text(TEMPLATE)
    with source.open("w") as lines:
        for talk in TALKS:
            said = (pair for turn in talk for pair in zip(("user", "assistant"), turn))
            messages = [{"role": role, "content": text} for role, text in said]
            print(json.dumps({"messages": messages}), file=lines)
    words = ["--chat", "--chat-template", template, "--tokenizer", small_tokenizer()]
    words += ["--output", out, "--format", format, "--num-shards", 2, *options]
    subprocess.run(command("tokenize", source, *words), check=True, stdout=subprocess.DEVNULL)
    dataset = tokenbeam.open(out)
    masked = [(ids.astype(int), dataset.mask(n)) for n, ids in enumerate(dataset)]
    answers = ["".join(f"{answer}<eos>" for _, answer in talk) for talk in TALKS]
    assert sorted(dataset.decode(ids[mask]) for ids, mask in masked) == sorted(answers)
    return [[ids.tolist(), np.where(mask, ids, -100).tolist()] for ids, mask in masked]
