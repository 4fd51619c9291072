"""Checks that a manifest agrees with itself, and with the small files about the whole dataset."""

import hashlib
import posixpath
from collections.abc import Iterator

import msgspec

from tokenbeam.core.manifest import SOURCES, Manifest, Split, read_file, read_sources
from tokenbeam.core.markers import resolve_mode
from tokenbeam.dataset.paths import split_paths
from tokenbeam.formats import FORMATS

_TOKENIZER, _CONFIG = "tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json"


def _split_faults(manifest: Manifest, name: str, split: Split) -> Iterator[str]:
    sums = [
        (split.documents, [shard.documents for shard in split.stream]),
        (split.tokens, [shard.tokens for shard in split.shards]),
    ]
    for shard in split.stream:
        sums.append((shard.documents, [index.documents for index in shard.indexes]))
        sums.append((shard.tokens, [index.tokens for index in shard.indexes]))
    if any(total != sum(parts) for total, parts in sums):
        yield f"the totals of {name} do not add up"
    sizes = [shard.tokens for shard in split.stream]
    sizes += [index.tokens for shard in split.stream for index in shard.indexes]
    if not split.documents or min(sizes, default=0) < 1:
        yield f"{name} is empty, or has an empty shard"

    paths = [
        *(shard.path for shard in split.shards),
        *(sidecar.path for shard in split.shards for sidecar in shard.sidecars),
        *(index.path for shard in split.shards for index in shard.indexes),
        *(mask.path for shard in split.shards for mask in shard.masks),
    ]
    if split.remainder:
        paths += [file.path for file in (split.remainder, *split.remainder.indexes)]
    segments = sum(len(shard.indexes) for shard in split.shards)
    expected = split_paths(manifest.options, name, segments, bool(split.remainder))
    # The folder of a split named val_NAME is not the same in every release.
    if list(map(posixpath.basename, paths)) != list(map(posixpath.basename, expected)):
        yield f"the files of {name} are not all listed, once each and in order"

    row = manifest.options.seq_len or 1
    left_over = split.remainder.tokens if split.remainder else 0
    if left_over >= row or any(shard.tokens % row for shard in split.shards):
        yield f"the shards of {name} do not hold whole rows"


def manifest_faults(manifest: Manifest) -> Iterator[str]:
    """What is wrong with a manifest on its own."""
    if manifest.format not in FORMATS or manifest.format != manifest.options.format:
        yield f"its format, {manifest.format}, is not the one that was written"
        return
    if manifest.dtype != FORMATS[manifest.format].dtype(manifest.tokenizer.vocab_size):
        yield f"its dtype, {manifest.dtype}, does not go with its format and vocabulary"
    if not manifest.splits:
        yield "it has no split"
    for name, split in manifest.splits.items():
        yield from _split_faults(manifest, name, split)
    needed = {SOURCES, _TOKENIZER, _CONFIG, "tokenizer/special_tokens_map.json"}
    for path in sorted(needed - {file.path for file in manifest.files}):
        yield f"it does not list {path}"


class _Saved(msgspec.Struct):
    adds_bos: bool


class _Config(msgspec.Struct):
    tokenbeam: _Saved


def file_faults(folder: str, manifest: Manifest) -> Iterator[str]:
    """Where a manifest is at odds with its tokenizer or its sources, whose checksums are right."""
    info, options = manifest.tokenizer, manifest.options
    if hashlib.sha256(read_file(folder, _TOKENIZER)).hexdigest() != info.sha256:
        yield f"its tokenizer is not {_TOKENIZER}"
    try:
        config = msgspec.json.decode(read_file(folder, _CONFIG), type=_Config)
        sources = read_sources(folder)
    except msgspec.DecodeError as error:
        yield f"{_CONFIG} or {SOURCES} cannot be read: {error}"
        return
    asked = FORMATS[manifest.format].markers if options.markers == "auto" else options.markers
    mode = resolve_mode(
        asked, template_adds_bos=config.tokenbeam.adds_bos, bos_token=options.bos_token
    )
    if options.train_on:
        mode = "none"
    if manifest.markers != mode:
        yield f"its markers are {manifest.markers}, where its options give {mode}"
    if not all(0 <= source.input < len(manifest.inputs) for source in sources):
        yield f"it lacks inputs that {SOURCES} refers to"
