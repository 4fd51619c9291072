"""Builds Megatron's datasets from its data flags, and prints their tokens as JSON.

This runs in megatron-core's environment. That package has the datasets and the tokenizers but not
pretrain_gpt.py's parser, so the flags are handed over here.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch.distributed as dist
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import get_blend_from_list
from megatron.core.tokenizers import MegatronTokenizer

SPLITS = ("train", "valid", "test")
SEQ_LEN = 256
SAMPLES = 2000  # several epochs, so that every document is seen


def streams(dataset):
    """For each shard, its samples in the order in which they were cut."""
    for index in range(0, len(dataset), 50):  # as the trainer reads them
        assert len(dataset[index]["tokens"]) == SEQ_LEN
    for shard in getattr(dataset, "datasets", [dataset]):
        samples = [shard[int(index)] for index in np.argsort(shard.shuffle_index)]
        tokens = np.concatenate([sample["tokens"] for sample in samples])
        labels = np.concatenate([sample["labels"] for sample in samples])
        assert np.array_equal(tokens[1:], labels[:-1])
        yield tokens.tolist()


def main():
    parser = argparse.ArgumentParser()
    for flag in ("--per-split-data-args-path", "--data-cache-path", "--tokenizer-model"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--tokenizer-type", choices=["HuggingFaceTokenizer"], required=True)
    parser.add_argument("--eval-iters", type=int, default=100)
    args = parser.parse_args()

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    blends = json.loads(Path(args.per_split_data_args_path).read_text())
    tokenizer = MegatronTokenizer.from_pretrained(args.tokenizer_model, {"library": "huggingface"})
    config = GPTDatasetConfig(
        random_seed=1,
        sequence_length=SEQ_LEN,
        blend_per_split=[get_blend_from_list(blends[split]) for split in SPLITS],
        path_to_cache=args.data_cache_path,
        tokenizer=tokenizer,
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    held_out = SAMPLES if args.eval_iters else 0
    sizes = [SAMPLES, held_out, held_out]
    datasets = BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()
    splits = {
        split: list(streams(dataset))
        for split, dataset in zip(SPLITS, datasets)
        if dataset is not None
    }
    print(json.dumps({"eod": tokenizer.eod, "splits": splits}))


if __name__ == "__main__":
    main()
