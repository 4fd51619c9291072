"""Reduces text to its letters and digits, without case or accents.

A letter becomes one byte. A Chinese, Japanese or Korean character says more, and becomes two, as
does one that stands for two letters, such as ß.
"""

import functools
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from tokenbeam.core.ragged import Array

# In the place of a character's code. No letter has the byte 255.
_IRREGULAR, _UNSEEN = 0xFF, 0xFFFF
_NON_ASCII_BYTES = 127
SPACE = ord(" ")
_JAMO = range(0x1161, 0x1200)  # which join the character before them into a Korean syllable
_BLOCK = 1 << 17  # bytes that stay in the processor's cache


@functools.cache
def _codes() -> Array:
    """Each character's two bytes, filled in as characters are met. Zero is no byte."""
    return np.full(0x110000, _UNSEEN, "<u2")


def _plain(character: str) -> str:
    if unicodedata.category(character)[0] not in "LN":
        return ""
    folded = unicodedata.normalize("NFKD", character).upper().casefold()
    return unicodedata.normalize("NFC", "".join(filter(str.isalnum, folded)))


def _code(point: int) -> int:
    plain = _plain(chr(point))
    if plain.isascii() and len(plain) <= 2:
        return int.from_bytes(plain.encode(), "little")
    if len(plain) > 1 or point in _JAMO:
        return _IRREGULAR
    high, low = divmod(ord(plain), _NON_ASCII_BYTES)
    if unicodedata.east_asian_width(plain) == "W":
        return (128 + high % _NON_ASCII_BYTES) << 8 | (128 + low)
    return 128 + low


def _look_up(text: str) -> tuple[Array, Array]:
    """The text's code points, and their codes."""
    points, table = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4"), _codes()
    codes = table.take(points, mode="wrap")  # which spares a check of each index
    if codes.max(initial=0) < _UNSEEN:
        return points, codes
    for point in np.unique(points[codes == _UNSEEN]).tolist():
        table[point] = _code(point)
    return _look_up(text)


def _blocks(data: bytes) -> Iterator[Array]:
    """Cuts UTF-8 between characters."""
    start = 0
    while start < len(data):
        stop = min(start + _BLOCK, len(data))
        while stop < len(data) and data[stop] & 0xC0 == 0x80:
            stop += 1
        yield np.frombuffer(data, np.uint8, stop - start, start)
        start = stop


def _block_letters(block: Array) -> Array:
    """The letters of some UTF-8, with a space for each NUL."""
    codes = block | 0x20  # lowers a letter, leaves a digit as it is, and makes NUL a space
    codes *= (codes - ord("a") < 26) | (block - ord("0") < 10) | (block == 0)
    if block.max() > 127:
        # Any other character has at least two bytes, and its code takes their place.
        places = np.flatnonzero(block > 127)
        others = block.take(places)
        _, found = _look_up(str(others.data, "utf-8", "surrogatepass"))
        two_bytes_at = np.ndarray(len(codes) - 1, "<u2", codes, strides=(1,))
        two_bytes_at[places.compress(others >= 0xC0)] = found
    return codes.compress(codes != 0)


def _regular_letters(texts: Sequence[str]) -> bytes:
    """With a space after each text. An irregular character is left as the byte `_IRREGULAR`."""
    encoded = [text.encode("utf-8", "surrogatepass").replace(b"\0", b"") for text in texts]
    data = b"\0".join([*encoded, b""])
    return b"".join([_block_letters(block).data for block in _blocks(data)])


def _respelled(text: str) -> str:
    points, codes = _look_up(text)
    irregular = set(points[codes == _IRREGULAR].tolist())
    for character in map(chr, irregular):
        text = text.replace(character, _plain(character))
    has_jamo = any(point in _JAMO for point in irregular)
    return unicodedata.normalize("NFC", text) if has_jamo else text


def joined_letters(texts: Sequence[str]) -> bytes:
    """The letters of each text, and after them a space."""
    letters = _regular_letters(texts)
    if _IRREGULAR not in letters:
        return letters
    each = letters.split(b" ")
    for number, found in enumerate(each):
        if _IRREGULAR in found:
            found = _regular_letters([_respelled(texts[number])])
            each[number] = found.translate(None, bytes([_IRREGULAR, SPACE]))
    return b" ".join(each)


def letters_of(texts: Sequence[str]) -> list[bytes]:
    """Each text's letters. Short texts are far quicker many at a time."""
    return joined_letters(texts).split(b" ")[:-1]


def excerpt(text: str, start: int, stop: int) -> str:
    """The part of the text that gave these bytes of its letters."""
    points, codes = _look_up(text)
    sizes = (codes > 0).astype(np.uint8) + (codes > 255)
    for point in set(points[codes == _IRREGULAR].tolist()):
        sizes[points == point] = len(letters_of([chr(point)])[0])
    first, last = np.searchsorted(np.cumsum(sizes), [start + 1, stop]).tolist()
    return text[first : last + 1]
