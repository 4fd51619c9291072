"""Paths as the transforms take them."""

import os
from collections.abc import Sequence

Path = str | os.PathLike[str]


def path_list(paths: Path | Sequence[Path]) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]
