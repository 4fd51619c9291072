"""Make token datasets, and read them. The Beam transforms are in `tokenbeam.transforms`.

>>> tokenbeam.tokenize("data/", "out")
>>> dataset = tokenbeam.open("out")
>>> dataset.decode(dataset[0])
"""

import importlib
from typing import TYPE_CHECKING

from tokenbeam.core.manifest import Manifest
from tokenbeam.dataset.loader import Loader, TrainingBatch
from tokenbeam.dataset.reader import Dataset, Windows
from tokenbeam.dataset.reader import open_dataset as open
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.version import VERSION as __version__

# A trainer that only reads a dataset should not pay for the jobs, so these load on first use.
_LAZY = {
    "Counts": "core.counts",
    "Preview": "pipelines.preview",
    "Submitted": "pipelines.runners.launcher",
    "Verified": "pipelines.verify",
    "convert": "pipelines.convert",
    "count": "pipelines.count",
    "mix": "pipelines.mix",
    "publish": "pipelines.publish",
    "tokenize": "pipelines.tokenize",
    "verify": "pipelines.verify",
}

if TYPE_CHECKING:
    from tokenbeam.core.counts import Counts
    from tokenbeam.pipelines.convert import convert
    from tokenbeam.pipelines.count import count
    from tokenbeam.pipelines.mix import mix
    from tokenbeam.pipelines.preview import Preview
    from tokenbeam.pipelines.publish import publish
    from tokenbeam.pipelines.runners.launcher import Submitted
    from tokenbeam.pipelines.tokenize import tokenize
    from tokenbeam.pipelines.verify import Verified, verify
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tokenbeam' has no attribute {name!r}")
        try:
            module = importlib.import_module(f"tokenbeam.{_LAZY[name]}")
        except ModuleNotFoundError as error:
            error.add_note(f"tokenbeam.{name} needs the full install, not the reader's alone.")
            raise
        return getattr(module, name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


__all__ = [
    "Counts",
    "Dataset",
    "Loader",
    "Manifest",
    "Preview",
    "Submitted",
    "TokenbeamError",
    "TrainingBatch",
    "UsageError",
    "Verified",
    "Windows",
    "__version__",
    "convert",
    "count",
    "mix",
    "open",
    "publish",
    "tokenize",
    "verify",
]
