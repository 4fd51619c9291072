"""The hashes behind order, samples, splits and checksums. Changing one changes users' datasets.

xxhash is imported where it is used, since a trainer that only reads datasets may not have it.
"""

from collections.abc import Collection
from itertools import pairwise

import msgspec
import numpy as np

from tokenbeam.core.ragged import Array, Ragged

KEYS = 1 << 64


def fingerprint(*values: object) -> str:
    """A name for whatever these values decide."""
    import xxhash

    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(values, order="sorted"))


def settings_of(settings: msgspec.Struct, *, but: Collection[str]) -> dict[str, object]:
    """All fields but those that are known not to matter, so that a new one counts by itself."""
    fields = msgspec.structs.asdict(settings)
    for name in but:
        del fields[name]
    return fields


def hash_text(text: str) -> int:
    import xxhash

    return xxhash.xxh3_64_intdigest(text.encode())


def scramble(values: Array) -> Array:
    """SplitMix64's output function: a one-to-one map of 64-bit numbers that hides any pattern."""
    x = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def salted(values: Array, salt: object) -> Array:
    """Random-looking 64-bit numbers, independent from one salt to the next."""
    return scramble(scramble(values) ^ np.uint64(hash_text(str(salt))))


def content_hashes(items: Ragged) -> Array:
    """Two 64-bit hashes of each item."""
    import xxhash

    data = items.values.data
    digests = [xxhash.xxh3_128_digest(data[a:b]) for a, b in pairwise(items.bounds.tolist())]
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)
