"""The names of a dataset's files, relative to its folder."""

from tokenbeam.core.options import Layout
from tokenbeam.formats import get_format
from tokenbeam.formats.base import Format

CLAIM = ".tokenbeam-claim.json"
WORK = ".tokenbeam-work"


def shard_path(layout: Layout, split: str, number: int, count: int) -> str:
    format = get_format(layout.format)
    path = format.masked_path if layout.is_masked else format.path
    return path(layout.name or format.prefix or "", split, number, count)


def sidecar_paths(format: Format, layout: Layout, shard: str) -> list[str]:
    """The files that a trainer reads with a shard. Those of its mask come last."""
    masks = format.mask_sidecars(shard) if layout.is_masked else []
    return [*format.sidecars(shard, layout), *masks]


def index_path(split: str, number: int | None) -> str:
    """Without a number, the index of the split's remainder."""
    if number is None:
        return f"index/{split}-remainder.parquet"
    return f"index/{split}-{number:06d}.parquet"


def mask_paths(layout: Layout, split: str, number: int | None) -> list[str]:
    """With conversations, the file of a byte for each token that an index describes."""
    return [index_path(split, number).removesuffix("parquet") + "mask"] if layout.train_on else []


def remainder_path(split: str) -> str:
    return f"index/{split}-remainder.tokens"


def split_paths(layout: Layout, split: str, segments: int, remainder: bool) -> list[str]:
    """The shards, sidecars, indexes and masks of a split that is written in this many segments."""
    format = get_format(layout.format)
    # In a format of one file a split, all segments have the same path.
    shards = list(dict.fromkeys(shard_path(layout, split, n, segments) for n in range(segments)))
    return [
        *shards,
        *(sidecar for shard in shards for sidecar in sidecar_paths(format, layout, shard)),
        *(index_path(split, number) for number in range(segments)),
        *(mask for number in range(segments) for mask in mask_paths(layout, split, number)),
        *([remainder_path(split), index_path(split, None)] if remainder else []),
    ]
