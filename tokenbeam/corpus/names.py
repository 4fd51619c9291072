"""What a file's name says: its type, its compression, and whether it is data at all."""

import functools
import re

_EXTENSIONS = {
    "jsonl": ("jsonl", "json", "ndjson", "jsonlines", "jsonline", "jl", "ldjson"),
    "parquet": ("parquet", "pq", "parq"),
    "arrow": ("arrow", "arrows", "feather", "ipc"),
    "csv": ("csv",),
    "tsv": ("tsv", "tab"),
    "text": ("txt", "text"),
}
_TYPES = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions}
_CODECS = {"gz": "gz", "gzip": "gz", "zst": "zst", "zstd": "zst", "bz2": "bz2", "xz": "xz"}
KNOWN = ", ".join(f".{extensions[0]}" for extensions in _EXTENSIONS.values())

_CLUTTER = re.compile(
    r"""(?:^|/)(?:
        (?:\.|__)[^/]*(?:/.*)? | _(?:temporary|delta_log)/.*
        | _(?:success|failure|started|committed|metadata|common_metadata)(?:_[^/]*)?
        | (?:readme|licen[cs]e|notice|citation)(?:\.(?:md|txt|rst|cff))?
        | [^/]*\.(?:crc|lock|md5|sha256) | thumbs\.db | desktop\.ini | ~\$[^/]*
        # kept by the datasets library; its cache files repeat the data
        | (?:dataset_infos?|dataset_dict|state|config|dummy_data)\.json | cache-\w+\.arrow
    )$""",
    re.IGNORECASE | re.VERBOSE,
)


def is_clutter(name: str) -> bool:
    return _CLUTTER.search(name) is not None


def classify(name: str) -> tuple[str | None, str | None]:
    """The file's type and its compression, where its extensions give them."""
    stem, _, extension = name.lower().rpartition(".")
    if codec := _CODECS.get(extension):
        return _TYPES.get(stem.rpartition(".")[2]), codec
    return _TYPES.get(extension) if stem else None, None


def has_wildcard(pattern: str) -> bool:
    return any(c in pattern for c in "*?[")


@functools.lru_cache(256)
def glob_regex(pattern: str) -> str:
    """`*` stays within a folder. `**` crosses folders, and `**/` also matches none."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(match: re.Match[str]) -> str:
        if (members := match[2]) is not None:
            return "[" + "^" * bool(match[1]) + re.escape(members).replace(r"\-", "-") + "]"
        return wildcards.get(match[0]) or re.escape(match[0])

    return re.sub(r"\*\*/?|\[(!?)([^\]/]+)\]|.", translate, pattern, flags=re.DOTALL)
