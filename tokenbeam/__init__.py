"""Read the token datasets that tokenbeam writes. The Beam transforms are in `tokenbeam.transforms`.

>>> dataset = tokenbeam.open("out")
>>> dataset.decode(dataset[0])
"""

from tokenbeam.dataset.reader import Dataset, Windows
from tokenbeam.dataset.reader import open_dataset as open
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.version import VERSION as __version__

__all__ = ["Dataset", "TokenbeamError", "UsageError", "Windows", "__version__", "open"]
