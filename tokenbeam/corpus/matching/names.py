"""What a file's name says: its type, its compression, and whether it is data at all."""

import functools
import re

from tokenbeam.corpus.filetypes import FILE_TYPES, get_file_type

_TYPES = {ending: name for name, file_type in FILE_TYPES.items() for ending in file_type.extensions}
_CODECS = {"gz": "gz", "gzip": "gz", "zst": "zst", "zstd": "zst", "bz2": "bz2", "xz": "xz"}
KNOWN = ", ".join(f".{file_type.extensions[0]}" for file_type in FILE_TYPES.values())

HIDDEN = "hidden"
BOOKKEEPING = "another program's bookkeeping"
PAPERWORK = "about the data, not part of it"

_BOOKKEEPING_FOLDER = re.compile(
    r"(?:^|/)(?:__MACOSX|__pycache__|_temporary|_delta_log|_spark_metadata)/"
)
_BOOKKEEPING_FILE = re.compile(
    r"""_(?:success|failure|started|committed|metadata|common_metadata)(?:_.*)?
    | .*\.(?:crc|lock|md5|sha1|sha256|sha512) | thumbs\.db | desktop\.ini | ~\$.*
    | (?:md5|sha\d*|b2|check)[-_]?sums?(?:\.txt)?
    | (?:dataset_infos?|dataset_dict|state|config|dummy_data)\.json""",
    re.IGNORECASE | re.VERBOSE,
)
_PAPERWORK = re.compile(
    r"(?:readme|licen[cs]e|notice|citation)(?:\.(?:md|txt|rst|cff))?", re.IGNORECASE
)
# Among articles these could be articles. Beside files of records they are not.
_COMPANION = re.compile(
    r"""(?:.*[-_. ])?
    (?:readme|licen[cs]es?|copying|copyright|change(?:log|s)|authors|version|requirements|robots
      |manifest|urls?|links|paths|files|file_?list|(?:md5|sha\d+)(?:sums?)?|checksums?|hashes|logs?)
    \.txt""",
    re.IGNORECASE | re.VERBOSE,
)
_ARCHIVE = re.compile(r".*\.(?:tar(?:\.\w+)?|tgz|tbz2?|txz|tzst|zip|7z|rar)", re.IGNORECASE)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or "/." in name


def bookkeeping_folder(name: str) -> str | None:
    """The start of this path, if it leads into a folder such as `_temporary/`."""
    match = _BOOKKEEPING_FOLDER.search(name)
    return name[: match.end()] if match else None


def clutter(name: str) -> str | None:
    """Why a file of this relative name is unlikely to be data, if it is."""
    last = name.rpartition("/")[2]
    if is_hidden(name):
        return HIDDEN
    if bookkeeping_folder(name) or _BOOKKEEPING_FILE.fullmatch(last):
        return BOOKKEEPING
    return PAPERWORK if _PAPERWORK.fullmatch(last) else None


def is_companion(name: str) -> bool:
    """Whether this is a text file of the kind that comes with a download, such as `urls.txt`."""
    return _COMPANION.fullmatch(name) is not None


def is_archive(name: str) -> bool:
    return _ARCHIVE.fullmatch(name) is not None


def extension(name: str) -> str:
    """The last extension in lower case, with its dot, or nothing."""
    _, dot, ending = name.rpartition(".")
    return dot + ending.lower() if dot and "/" not in ending else ""


def classify(name: str) -> tuple[str | None, str | None]:
    """The file's type and its compression, where its extensions give them."""
    stem, _, ending = name.lower().rpartition(".")
    if codec := _CODECS.get(ending):
        return _TYPES.get(stem.rpartition(".")[2]), codec
    return _TYPES.get(ending) if stem else None, None


def holds_records(file_type: str | None) -> bool:
    """Whether this is a known type whose records have fields, as plain text does not."""
    return file_type is not None and get_file_type(file_type).has_fields


def is_plain_text(file_type: str | None) -> bool:
    return file_type is not None and not get_file_type(file_type).has_fields


def has_wildcard(pattern: str) -> bool:
    return any(c in pattern for c in "*?[")


def _set_regex(members: str, is_negated: bool) -> str:
    """For what stands between a glob's brackets. As in a shell, a range such as `4-0` is empty."""
    ranges = [(one[0], one[-1]) for one in re.findall(r".-.|.", members, re.DOTALL)]
    inner = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in ranges if low <= high)
    if is_negated:
        return f"[^/{inner}]"
    return f"[{inner}]" if inner else "(?!)"


@functools.lru_cache(256)
def glob_regex(pattern: str) -> str:
    """`*` stays within a folder. `**` crosses folders, and `**/` also matches none."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(match: re.Match[str]) -> str:
        if (members := match[2]) is not None:
            return _set_regex(members, is_negated=bool(match[1]))
        return wildcards.get(match[0]) or re.escape(match[0])

    return re.sub(r"\*\*/?|\[(!?)([^\]/]+)\]|.", translate, pattern, flags=re.DOTALL)
