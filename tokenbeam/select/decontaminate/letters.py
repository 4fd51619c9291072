"""Reduces text to its letters and digits, without case or accents.

A letter becomes one byte. A Chinese, Japanese or Korean character says more, and becomes two.
"""

import functools
import string
import unicodedata

import numpy as np

from tokenbeam.core.ragged import Array

_LOWER = bytes(range(256)).lower()
_NOT_ALPHANUMERIC = bytes(set(range(128)) - set((string.ascii_letters + string.digits).encode()))
_IRREGULAR, _UNSEEN = 0xFFFE, 0xFFFF  # in the place of a character's code
_JAMO = range(0x1161, 0x1200)  # which join the character before them into a Korean syllable
_NON_ASCII_BYTES = 127


@functools.cache
def _codes() -> Array:
    """Each character's bytes, filled in as characters are met. Zero is no byte."""
    return np.full(0x110000, _UNSEEN, "<u2")


def _plain(character: str) -> str:
    if unicodedata.category(character)[0] not in "LN":
        return ""
    folded = unicodedata.normalize("NFKD", character).upper().casefold()
    return unicodedata.normalize("NFC", "".join(filter(str.isalnum, folded)))


def _code(point: int) -> int:
    plain = _plain(chr(point))
    if len(plain) > 1 or point in _JAMO:
        return _IRREGULAR
    if plain.isascii():
        return ord(plain or "\0")
    high, low = divmod(ord(plain), _NON_ASCII_BYTES)
    if unicodedata.east_asian_width(plain) == "W":
        return (128 + high % _NON_ASCII_BYTES) << 8 | (128 + low)
    return 128 + low


def _look_up(text: str) -> tuple[Array, Array, int]:
    """The text's code points, their codes, and the highest code."""
    points, table = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4"), _codes()
    codes = table.take(points, mode="wrap")  # which spares a check of each index
    highest = int(codes.max(initial=0))
    if highest < _UNSEEN:
        return points, codes, highest
    for point in np.unique(points[codes == _UNSEEN]).tolist():
        table[point] = _code(point)
    return _look_up(text)


def letters_of(text: str) -> bytes:
    if text.isascii():
        return text.encode().translate(_LOWER, _NOT_ALPHANUMERIC)
    points, codes, highest = _look_up(text)
    if highest == _IRREGULAR:  # such as ß and ﬁ, which stand for two letters
        irregular = set(points[codes == _IRREGULAR].tolist())
        for character in map(chr, irregular):
            text = text.replace(character, _plain(character))
        if any(point in _JAMO for point in irregular):
            text = unicodedata.normalize("NFC", text)
        _, codes, _ = _look_up(text)
        codes[codes == _IRREGULAR] = 0
        highest = int(codes.max())
    if highest < 256:
        codes = codes.astype(np.uint8)
    return codes.tobytes().translate(None, b"\0")


def excerpt(text: str, start: int, stop: int) -> str:
    """The part of the text that gave these bytes of its letters."""
    points, codes, _ = _look_up(text)
    sizes = (codes > 0).astype(np.uint8) + (codes > 255)
    for point in set(points[codes == _IRREGULAR].tolist()):
        sizes[points == point] = len(letters_of(chr(point)))
    first, last = np.searchsorted(np.cumsum(sizes), [start + 1, stop]).tolist()
    return text[first : last + 1]
