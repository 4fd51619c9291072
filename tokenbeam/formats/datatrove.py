"""datatrove's `.ds` files, with the index and the metadata that nanotron reads."""

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.core.ragged import Array, bounds_of
from tokenbeam.formats.base import Format, ShardInfo
from tokenbeam.formats.recipes import copy_step, literal, main_split
from tokenbeam.storage import Sink

_SI_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_COPIED_TOKENIZER = "./tokenizer"
_MASKED = "-masked"  # ends a split's folder, so that nanotron's settings for plain shards fail


def _metric(count: int) -> str:
    """Three figures and an SI prefix, as in `1.23 MT`."""
    figures, _, exponent = f"{count:.2e}".partition("e")
    group, shift = divmod(int(exponent), 3)
    value, decimals = float(figures) * 10**shift, 2 - shift
    return f"{value:.{decimals}f} {_SI_PREFIXES[group]}T"


def _tokenizer_name(manifest: Manifest, folder: str | None) -> str:
    """nanotron passes this to `AutoTokenizer`, so it is a Hub id or a folder."""
    if manifest.tokenizer.commit:
        return manifest.tokenizer.name
    if manifest.tokenizer.name == "r50k_base":
        return "openai-community/gpt2"
    if not folder or not storage.is_local(folder):
        return _COPIED_TOKENIZER
    if "|" in folder or "\n" in folder:  # which separate the metadata's fields
        return _COPIED_TOKENIZER
    return f"{folder}/tokenizer"


def _token_bytes(manifest: Manifest) -> int:
    return 2 if manifest.dtype == "uint16" else 4


class Datatrove(Format):
    trainer = "nanotron"
    claims = r"[^/]+/[^/]*\.ds(\.index|\.metadata|\.loss)?"
    takes_mask = True  # datatrove's own tools do, though nanotron does not

    def notes(self, manifest: Manifest) -> list[str]:
        if not manifest.options.is_masked:
            return []
        return [
            "The masks are in datatrove's .loss files, which nanotron does not read: it would "
            "train on the prompts too. Use a loader that reads them."
        ]

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{split}/{number:05d}_{prefix}.ds"

    def masked_path(self, prefix: str, split: str, number: int, count: int) -> str:
        return self.path(prefix, split + _MASKED, number, count)

    def mask_sidecars(self, path: str) -> list[str]:
        return [f"{path}.loss"]

    def sidecars(self, path: str, layout: Layout) -> list[str]:
        return [f"{path}.index"]

    def write_sidecar(self, shard: ShardInfo, lengths: Array, sink: Sink) -> None:
        sink.write(bounds_of(lengths)[1:])

    def extras(self, manifest: Manifest, folder: str | None) -> dict[str, bytes]:
        first = f"{_tokenizer_name(manifest, folder)}|{_token_bytes(manifest)}"
        counts: dict[str, int] = {}
        for name, split in manifest.splits.items():
            counts |= {shard.path: shard.tokens for shard in split.shards}
            place = name + _MASKED if manifest.options.is_masked else name
            counts[f"{place}/{manifest.options.name or self.prefix}.ds"] = split.tokens
        return {
            f"{path}.metadata": f"{first}\n{n}\n{_metric(n)}".encode() for path, n in counts.items()
        }

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        """nanotron looks for the metadata on a disk alone, so the settings repeat what it says."""
        if manifest.options.is_masked:
            return []
        tokenizer, vocab_size = _tokenizer_name(manifest, folder), manifest.tokenizer.vocab_size
        steps = []
        if tokenizer == _COPIED_TOKENIZER:
            steps.append(copy_step(f"{folder}/tokenizer", "tokenizer"))
        return [
            *steps,
            "data_stages:",
            "- name: train",
            "  start_training_step: 1",
            "  data:",
            "    seed: 42",
            "    dataset:",
            f"      dataset_folder: {literal(f'{folder}/{main_split(manifest.splits)}')}",
            f"      tokenizer_name: {literal(tokenizer)}",
            f"      token_size_in_bytes: {_token_bytes(manifest)}",
            f"      vocab_size: {vocab_size}",
            "tokenizer:",
            f"  tokenizer_name_or_path: {literal(tokenizer)}",
            "model:",
            "  model_config:",
            f"    vocab_size: {vocab_size}",
        ]
