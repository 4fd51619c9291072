"""Trains a tiny Llama on CPU, and resumes from its checkpoint on any number of ranks.

    torchrun --nproc-per-node 2 train_loop.py DATASET checkpoint.pt --steps 100
    torchrun --nproc-per-node 1 train_loop.py DATASET checkpoint.pt --steps 200

It needs torch and transformers.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, LlamaConfig

import tokenbeam

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--steps", type=int, default=100, help="the step to stop before")
parser.add_argument("--batch-size", type=int, default=8, help="rows a step, on all ranks together")
parser.add_argument("--seq-len", type=int, help="by default, that of the dataset's rows")
args = parser.parse_args()

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
dataset = tokenbeam.open(args.dataset)

torch.manual_seed(0)
config = LlamaConfig.from_dict(
    {
        "vocab_size": dataset.manifest.tokenizer.vocab_size,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
)
model = AutoModelForCausalLM.from_config(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
done = 0
if args.checkpoint.exists():
    saved = torch.load(args.checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["done"]  # all that the loader needs
parallel = torch.nn.parallel.DistributedDataParallel(model)

loader = dataset.loader(args.batch_size, args.seq_len, rank=rank, world_size=world_size, step=done)
for step, arrays in zip(range(done, args.steps), loader):
    batch = torch.utils.data.default_convert(arrays)
    # Ranks have different counts of targets, so each divides its sum by the count of all.
    targets = (batch["labels"] != -100).sum()
    dist.all_reduce(targets)
    # With a cache, transformers would let attention cross from one document to the next.
    loss = parallel(**batch, num_items_in_batch=targets, use_cache=False).loss
    (loss * world_size).backward()  # the ranks' gradients are averaged
    optimizer.step()
    optimizer.zero_grad()
    done = step + 1

    total = loss.detach()
    dist.all_reduce(total)
    if rank == 0:
        print(f"step {step} loss {total.item():.6f}", flush=True)

if rank == 0:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "done": done}
    partial = args.checkpoint.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(args.checkpoint)
dist.destroy_process_group()
