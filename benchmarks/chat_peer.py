"""`datasets.map` with `apply_chat_template`: `python chat_peer.py TOKENIZER TEMPLATE INPUT OUTPUT`.

This runs in the peers' environment. The time that it prints is that of reading and mapping, less
that of the same for one conversation a core. So it has no start-up, and scales with the input.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import datasets
from transformers import PreTrainedTokenizerFast

CORES = len(os.sched_getaffinity(0))


def main(name: str, template: str, source: str, out: str) -> dict[str, float]:
    # AutoTokenizer would drop SmolLM2's splitting of digits, and so give other ids.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    tokenizer.chat_template = Path(template).read_text()

    def encode(batch: Any) -> Any:
        return tokenizer.apply_chat_template(
            batch["messages"], return_dict=True, return_assistant_tokens_mask=True
        )

    def timed(paths: list[Path]) -> tuple[Any, float]:
        started = time.perf_counter()
        talks = datasets.Dataset.from_json(list(map(str, paths)), cache_dir=out)
        mapped = talks.map(encode, batched=True, num_proc=CORES, remove_columns=["messages"])
        return mapped, time.perf_counter() - started

    paths = sorted(Path(source).iterdir())
    lines = paths[0].read_bytes().splitlines(keepends=True)
    for attempt in ("cold", "warm"):
        (few := Path(out, f"{attempt}.jsonl")).write_bytes(b"".join(lines[:CORES]))
        _, start_up = timed([few])
    mapped, seconds = timed(paths)
    masks = mapped["assistant_masks"]
    return {
        "tokens": sum(map(len, masks)),
        "trained_tokens": sum(map(sum, masks)),
        "seconds": seconds - start_up,
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
