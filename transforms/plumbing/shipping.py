"""Gets large constants, such as a tokenizer, to workers and keeps them out of the job request."""

import atexit
import contextlib
import functools
import hashlib
import os
import pickle
import shutil
import tempfile
import uuid
import weakref
import zlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from tokenbeam import storage
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import payers
from tokenbeam.transforms.plumbing.internals.objects import attached
from tokenbeam.transforms.plumbing.runners import is_dask, is_local, is_ours

T = TypeVar("T")
_HERE: weakref.WeakValueDictionary[str, "Shipped[Any]"] = weakref.WeakValueDictionary()
_UNLOADED: dict[str, Any] = {}
Cargo = list[tuple[str, Any, Callable[[Any], object] | None]]  # names, values and warm-ups


@functools.lru_cache(8)
def _fetch(name: str, parcel: str | bytes | None) -> Any:
    """`parcel` is a file's address, the data itself, or None where Dask's scheduler has it."""
    data = storage.read_all(parcel) if isinstance(parcel, str) else parcel
    if parcel is None:
        from tokenbeam.transforms.plumbing.internals import dask

        data = dask.fetch(name)
    if data is None or hashlib.sha256(data).hexdigest() != name:
        raise TokenbeamError(f"The job's file {parcel!r} is gone, or this worker cannot reach it.")
    return pickle.loads(zlib.decompress(data))


@functools.cache
def _local_folder() -> str:
    folder = tempfile.mkdtemp(prefix="tokenbeam-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def temporary_folder(pipeline: beam.Pipeline) -> str | None:
    """One that all of the pipeline's workers reach. A local one goes when this process ends."""
    folder: str | None = pipeline.options.view_as(GoogleCloudOptions).temp_location
    return folder or (_local_folder() if is_local(pipeline) else None)


class Shipped(Generic[T]):
    """Pickles as a reference to a file in the pipeline's temporary location.

    On Dask the scheduler holds it. Other clusters without such a location get the value itself.
    `LocalRunner` hands it over before it forks its workers, and first calls `warm_up` on it, so
    that they share what that loads.
    """

    def __class_getitem__(cls, item: object) -> type:
        return cls  # Beam checks a DoFn's arguments against their hints, and knows no generics

    def __init__(
        self, value: T, pipeline: beam.Pipeline, warm_up: Callable[[T], object] | None = None
    ) -> None:
        self._warm_up = warm_up
        self._payers = os.environ.get(payers.VARIABLE)
        self._value: T | None = value
        self._name = uuid.uuid4().hex
        self._parcel: str | bytes | None = None
        if not is_ours(pipeline):
            data = zlib.compress(pickle.dumps(value), 1)
            self._name = hashlib.sha256(data).hexdigest()
            if is_dask(pipeline):
                from tokenbeam.transforms.plumbing.internals import dask

                dask.parcels(pipeline)[self._name] = data
            elif folder := temporary_folder(pipeline):
                uri = f"{storage.absolute(folder)}/tokenbeam-{self._name}"
                storage.write_all(uri, data, durable=False)
                self._parcel = uri
            else:
                self._parcel = data
        _HERE[self._name] = self
        # Beam keeps copies of what a transform holds, so the pipeline must hold the original.
        _shipped_with(pipeline).append(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_value": None}

    def get(self) -> T:
        if self._value is None and self._payers:  # a cluster's workers lack the user's variables
            os.environ[payers.VARIABLE] = self._payers
        if self._value is None and self._name in _UNLOADED:
            self._value = _UNLOADED[self._name]
        if self._value is None:
            original = _HERE.get(self._name)
            self._value = original._value if original else _fetch(self._name, self._parcel)
        return self._value  # type: ignore[return-value]


def _shipped_with(pipeline: beam.Pipeline) -> list[Shipped[Any]]:
    return attached(pipeline, "shipped", [])


def cargo(pipeline: beam.Pipeline) -> Cargo:
    """All that a pipeline ships, for another process to `unload`."""
    return [(each._name, each._value, each._warm_up) for each in _shipped_with(pipeline)]


def unload(values: Cargo) -> None:
    for name, value, warm_up in values:
        _UNLOADED[name] = value
        if warm_up:
            with contextlib.suppress(Exception):  # the step that needs it will report the error
                warm_up(value)
