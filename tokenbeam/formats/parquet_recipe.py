"""The Python lines that train on a Parquet dataset with `Trainer` or with TRL."""

import glob
import re

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Split


def _load(folder: str, split: Split) -> str:
    shards = re.sub(r"\d{5}(?=-of-\d+\.parquet$)", "?????", split.shards[0].path)
    pattern = f"{glob.escape(folder)}/{shards}"
    return f"load_dataset('parquet', data_files={pattern!r}, split='train')"


def _tokenizer(folder: str) -> list[str]:
    path = f"{folder}/tokenizer"
    if storage.is_local(folder):
        return [f"tokenizer = AutoTokenizer.from_pretrained({path!r})"]
    return [f"tokenizer = AutoTokenizer.from_pretrained('tokenizer')  # a local copy of {path!r}"]


def recipe(manifest: Manifest, folder: str) -> list[str]:
    splits = {name: split for name, split in manifest.splits.items() if split.shards}
    if "train" not in splits:
        return []
    loads, datasets = [f"train = {_load(folder, splits['train'])}"], "train_dataset=train"
    if "val" in splits:
        loads.append(f"val = {_load(folder, splits['val'])}")
        datasets += ", eval_dataset=val"
    if manifest.options.seq_len:
        # The other collators add an attention mask or new positions, and so join a row's documents.
        imported, collator = "DefaultDataCollator", "DefaultDataCollator()"
        arguments = [
            "# FlashAttention keeps a row's documents apart only in batches of one row.",
            "args = TrainingArguments(output_dir='run', per_device_train_batch_size=1)",
        ]
    else:
        imported = "DataCollatorWithFlattening"
        collator = "DataCollatorWithFlattening(return_flash_attn_kwargs=True)"
        arguments = ["args = TrainingArguments(output_dir='run')"]
    return [
        "from datasets import load_dataset",
        *loads,
        "model.config.use_cache = False  # your model; with a cache, documents see each other",
        "# With Trainer:",
        f"from transformers import {imported}, Trainer, TrainingArguments",
        *arguments,
        f"Trainer(model, args, data_collator={collator}, {datasets}).train()",
        "# Or with SFTTrainer:",
        "from transformers import AutoTokenizer",
        "from trl import SFTConfig, SFTTrainer",
        *_tokenizer(folder),
        "args = SFTConfig(output_dir='run', max_length=None)",
        f"SFTTrainer(model, args, processing_class=tokenizer, {datasets}).train()",
    ]
