"""The dataset card of a published dataset."""

import re
import shlex

import msgspec
import yaml

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Choosing, Encoding, Layout, Reading, flag
from tokenbeam.errors import printable

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", "\f": r"\f", "\0": r"\0"})


def job_mark(job: str) -> str:
    """By this, an interrupted upload knows its own files."""
    return f"<!-- tokenbeam job {job} -->"


def _block(text: str, language: str) -> str:
    """A code block that its text cannot close."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _flags(options: Choosing | Encoding | Layout | Reading) -> list[str]:
    defaults = type(options)()
    words = []
    for field, value in msgspec.structs.asdict(options).items():
        if value == getattr(defaults, field) or field == "keep_fields":
            continue
        if field == "shuffle":
            words.append("--no-shuffle")
        elif value is True:
            words.append(flag(field))
        elif field == "decontaminate":
            words += [f"--decontaminate={benchmark}" for benchmark in value]
        elif field in ("separator", "template"):
            words.append(f"{flag(field)}={value.translate(_ESCAPES)}")
        else:
            words.append(f"{flag(field)}={value}")
    return words


def _input_words(manifest: Manifest) -> list[str]:
    words = []
    for number, input in enumerate(manifest.inputs, 1):
        if input.commit and input.config:
            root = input.folder.partition("@")[0]
            words += [f"{root}@{input.commit}", f"--config={input.config}"]
        elif input.commit:
            words.append(input.folder)
        else:
            words.append("INPUT" if len(manifest.inputs) == 1 else f"INPUT{number}")
    splits = list(manifest.splits)
    if manifest.options.val_fraction:  # which makes a split that the input does not have
        splits = [split for split in splits if split != "val"]
    if len(splits) == 1 and manifest.inputs[0].config:
        words.append(f"--split={splits[0]}")
    return words


def _command(manifest: Manifest) -> str:
    info, datasets = manifest.tokenizer, manifest.datasets
    if len(datasets) > 1:
        words = ["mix"]
        for one in datasets:
            words.append(one.name if one.is_whole else f"{one.name}={one.weight:.12f}".rstrip("0"))
        if any(one.tokens > one.available_tokens for one in datasets):
            epochs = 1 + max(one.tokens // one.available_tokens for one in datasets)
            words.append(f"--max-epochs={epochs}")
    elif datasets:
        words = ["convert", datasets[0].name]
        if len(manifest.splits) == 1:
            words.append(f"--split={next(iter(manifest.splits))}")
    else:
        name = f"{info.name}@{info.commit}" if info.commit else info.name
        if manifest.inputs[0].reading.chat:  # the saved one has the template that was used
            name = "custom"
        words = ["tokenize" if info.engine else "convert", *_input_words(manifest)]
        words += [
            f"--tokenizer={'tokenizer' if name == 'custom' else name}",
            *_flags(manifest.inputs[0].reading),
            *_flags(manifest.inputs[0].encoding),
        ]
    words += [*_flags(manifest.choosing), *_flags(manifest.options)]
    return shlex.join(["tokenbeam", *words, "--output=out"])


def _hub_split(split: str) -> str:
    return "validation" if split == "val" else re.sub(r"\W", "_", split)


def _front_matter(manifest: Manifest) -> str:
    front: dict[str, object] = {"tags": ["tokenbeam", "pretokenized"]}
    front["task_categories"] = ["text-generation"]
    if manifest.format == "parquet":
        files = [
            {
                "split": _hub_split(name),
                "path": re.sub(r"\d{5}(?=-of-\d+\.parquet$)", "*", split.shards[0].path),
            }
            for name, split in manifest.splits.items()
            if split.shards
        ]
        front["configs"] = [{"config_name": "default", "data_files": files}]
    else:
        front["viewer"] = False  # it would take the indexes for the data
    return yaml.safe_dump(front, sort_keys=False)


def _loading(manifest: Manifest, repo: str) -> str:
    split = next(iter(manifest.splits))
    if manifest.format == "parquet":
        return (
            "from datasets import load_dataset\n\n"
            f"dataset = load_dataset({repo!r}, split={_hub_split(split)!r})\n"
            "ids = dataset[0]['input_ids']"
        )
    return (
        "import tokenbeam\nfrom huggingface_hub import snapshot_download\n\n"
        f"dataset = tokenbeam.open(snapshot_download({repo!r}, repo_type='dataset'), {split!r})\n"
        "print(dataset.decode(dataset[0]))"
    )


def card(manifest: Manifest, repo: str) -> str:
    """The manifest must already be free of private names."""
    info, rows = manifest.tokenizer, manifest.options.seq_len
    table = ["| split | documents | tokens | shards |", "| --- | ---: | ---: | ---: |"]
    table += [
        f"| `{name}` | {split.documents:,} | {split.tokens:,} | {len(split.shards):,} |"
        for name, split in manifest.splits.items()
    ]
    facts = {
        "format": f"{manifest.format}, {manifest.dtype}" + (f", rows of {rows:,}" if rows else ""),
        "tokenizer": f"{info.name}, {info.vocab_size:,} ids, sha256 {info.sha256}",
        "markers": manifest.markers,
        "BOS": f"{info.bos_token} ({info.bos_id})",
        "EOS": f"{info.eos_token} ({info.eos_id})",
        "left out": ", ".join(f"{n:,} {reason}" for reason, n in manifest.skipped.items())
        or "nothing",
    }
    content = "text for pretraining"
    if manifest.options.train_on:
        content = "conversations, with a mask of the tokens that are trained on"
    sections = [
        f"---\n{_front_matter(manifest)}---\n{job_mark(manifest.job)}",
        f"# {repo.rpartition('/')[2]}",
        f"Tokenized {content}. The ids are those of the tokenizer in `tokenizer/`.",
        "\n".join(table),
        _block("\n".join(f"{label:<10} {fact}" for label, fact in facts.items()), "text"),
        "## Loading",
        _block(_loading(manifest, repo), "python"),
        "## Reproducing",
        _block(_command(manifest), "sh"),
        "`manifest.json` has each file's checksum and the library versions. `index/` has each "
        "document's length, source file and row. The terms of the source text apply to this data.",
    ]
    return "\n\n".join(sections) + "\n"
