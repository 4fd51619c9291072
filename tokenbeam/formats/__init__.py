"""The output formats. To add one, write a module with a `Format` and list it here.

A `Format` (base.py) names a shard, writes it from `Page`s of tokens, and opens it again. Its
defaults suit a flat file of tokens, so most formats add only a header or a sidecar. Each module is
one trainer's format, except index.py, the index that every format has beside its shards,
recipes.py, which helps them say how their trainers are started, and the parts of `mds` and
`parquet` that are named for them.
"""

from tokenbeam.errors import UsageError
from tokenbeam.formats import (
    datatrove,
    litdata,
    llmc,
    mds,
    megatron,
    megatron_bridge,
    nanogpt,
    npy,
    olmo,
    parquet,
)
from tokenbeam.formats.base import Format

FORMATS: dict[str, Format] = {
    "npy": npy.Npy(),
    "nanogpt": nanogpt.NanoGpt(),
    "llmc": llmc.LlmC(),
    "megatron": megatron.Megatron(),
    "megatron-bridge": megatron_bridge.MegatronBridge(),
    "datatrove": datatrove.Datatrove(),
    "olmo": olmo.Olmo(),
    "parquet": parquet.Parquet(),
    "mds": mds.Mds(),
    "litdata": litdata.LitData(),
}
BARE = Format()  # tokens alone: a split's remainder, or a segment of a single file


def get_format(name: str) -> Format:
    if name not in FORMATS:
        raise UsageError(f"There is no format {name}. There are: {', '.join(FORMATS)}.")
    return FORMATS[name]
