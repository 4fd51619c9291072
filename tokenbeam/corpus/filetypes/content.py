"""Tells by its first bytes when a file is not text, whatever its name says."""

import codecs
import re

HEAD = 4096  # how many bytes are looked at

_SIGNATURES = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb".{257}ustar(\0|  \0)": "is a tar archive. Unpack it",
    rb"PK\x03\x04|PK\x05\x06": "is a ZIP archive or a spreadsheet. Unpack or export it",
    rb"7z\xbc\xaf\x27\x1c": "is a 7z archive. Unpack it",
    rb"Rar!\x1a\x07": "is a RAR archive. Unpack it",
    rb"!<arch>\n|07070[127][0-9A-Fa-f]{70}": "is an ar or cpio archive. Unpack it",
    rb"WARC/\d\.\d+\r?\nWARC-": "is a web archive (WARC or WET). Extract its texts",
    rb"%PDF-\d\.\d *[\r\n]": "is a PDF. Extract its text",
    rb"\xd0\xcf\x11\xe0": "is an Office document. Export its text",
    rb"SQLite format 3\0": "is an SQLite database. Export its records",
    rb"Obj\x01": "is an Avro file. Export its records",
    rb"PAR1\x15": "is a Parquet file. End its name in .parquet",
    rb"ARROW1\0\0|\xff{4}": "is an Arrow file. End its name in .arrow",
    rb"\x1f\x8b": "is compressed with gzip. Add .gz to its name",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd. Add .zst to its name",
    rb"\xfd7zXZ\0": "is compressed with xz. Add .xz to its name",
    rb"BZh\d1AY&SY": "is compressed with bzip2. Add .bz2 to its name",
    rb"\x04\x22\x4d\x18": "is compressed with LZ4. Unpack it",
    rb"\xff\xfe|\xfe\xff|([^\0]\0){4}|(\0[^\0]){4}": "is UTF-16. Save it as UTF-8",
}
_CAUSES = [(re.compile(pattern, re.DOTALL), cause) for pattern, cause in _SIGNATURES.items()]
_CONTROLS = bytes([*range(7), *range(14, 27)])  # those that text has no use for


def other_format(head: bytes) -> str | None:
    """What the file is and what to do about it, if it is of a known format that is not text."""
    return next((cause for signature, cause in _CAUSES if signature.match(head)), None)


def is_binary(head: bytes) -> bool:
    """Text may hold a few control characters, NUL among them, or bytes of another encoding."""
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if controls < 16:
        return False
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return True
    return controls > len(head) // 4
