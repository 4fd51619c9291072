"""What the formats' recipes share. A recipe is the lines of flags or settings for a trainer."""

import json
import shlex

from tokenbeam.core.manifest import Manifest, Split

LOCAL_COPY = "dataset"  # where a recipe expects a dataset whose bucket its trainer cannot read
SEQ_LEN = 2048  # what a recipe shows for a dataset without rows


def main_split(splits: dict[str, Split]) -> str:
    return "train" if "train" in splits else max(splits, key=lambda name: splits[name].tokens)


def has_shards(manifest: Manifest, split: str) -> bool:
    return split in manifest.splits and bool(manifest.splits[split].shards)


def literal(text: str) -> str:
    """A string on one line, as both Python and YAML read it."""
    return json.dumps(text, ensure_ascii=False)


def copy_step(source: str, target: str) -> str:
    return f"# First copy {literal(source)} to ./{target}"


def flags(values: dict[str, str | None]) -> list[str]:
    """One flag a line, to paste at the end of a shell command."""
    lines = [
        flag if value is None else f"{flag} {shlex.quote(value)}" for flag, value in values.items()
    ]
    return [f"{line} \\" for line in lines[:-1]] + lines[-1:]


def loader_recipe(manifest: Manifest, folder: str) -> list[str]:
    """For a training loop of one's own, in any format."""
    split = main_split(manifest.splits)
    seq_len = min(SEQ_LEN, manifest.splits[split].tokens)
    sizes = "batch_size=8" if manifest.options.seq_len else f"batch_size=8, seq_len={seq_len}"
    return [
        "import tokenbeam",
        "",
        f"batches = tokenbeam.open({literal(folder)}, {literal(split)}).loader({sizes})",
    ]
