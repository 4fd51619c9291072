"""Takes bundles of work out of `FnApiRunner`, and runs them in Beam's in-memory worker elsewhere.

`FnApiRunner` fuses a pipeline into stages, and holds the data between them and the side inputs.
`Coordinator` is that runner with one change: it cuts a stage's input into bundles and gives them to
a pool. `Executor` runs them at the far end. Only bytes pass between the two.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from apache_beam.internal import pickler
from apache_beam.io.filesystems import FileSystems
from apache_beam.metrics import monitoring_infos
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.portability.api import beam_fn_api_pb2 as messages
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.runners.worker import statesampler

# More bundles even out the workers' shares, but each ends a batch, or a file of `WriteToText`.
_BUNDLES_PER_WORKER = 8
_SAMPLING_MS = 4

Bundle = dict[str, list[bytes]]  # encoded elements, by the transform that reads them
ReadState = Callable[[bytes, bytes | None], tuple[bytes, bytes | None]]  # by key and page


class Outcome(NamedTuple):
    response: bytes  # metrics, and work that a splittable DoFn put off
    outputs: list[tuple[str, bytes]]  # encoded elements, each with the transform that wrote them


class Workers(Protocol):
    size: int

    def run(self, stage: bytes, bundles: list[Bundle], read_state: ReadState) -> list[Outcome]: ...


def pickle_by_value(value: object) -> bytes:
    """Pickles as Beam does a DoFn, so that a class arrives as the same one that DoFns refer to."""
    return bytes(pickler.dumps(value))


def unpickle_by_value(data: bytes) -> Any:
    return pickler.loads(data)


def apply_options(options: PipelineOptions) -> None:
    """Does in a fresh process what making and running a pipeline did in its parent."""
    FileSystems.set_options(options)
    RuntimeValueProvider.set_runtime_options({})
    pickler.set_library(options.view_as(SetupOptions).pickle_library)


def silence_error_log() -> None:
    """Beam logs each error of a step, which the parent then raises anyway."""
    logging.getLogger("apache_beam.runners.common").disabled = True


@contextlib.contextmanager
def _short_sampling() -> Iterator[None]:
    """A bundle ends only once the thread that times its steps wakes, by default after 200 ms."""
    sampler: Any = statesampler.StateSampler
    vars(statesampler)["StateSampler"] = partial(sampler, sampling_period_ms=_SAMPLING_MS)
    try:
        yield
    finally:
        vars(statesampler)["StateSampler"] = sampler


class _Stage:
    """Stands in for Beam's `BundleManager`."""

    def __init__(self, context: Any, workers: Workers) -> None:
        self._context, self._workers = context, workers

    def _cut(self, inputs: dict[str, Any]) -> list[Bundle]:
        count = self._workers.size * _BUNDLES_PER_WORKER
        bundles = [
            {reader: part}
            for reader, buffer in inputs.items()
            for part in buffer.partition(count)
            if any(part)
        ]
        return bundles or [{reader: [] for reader in inputs}]

    def _read_state(self, key: bytes, page: bytes | None) -> Any:
        state = self._context.execution_context.state_servicer
        return state.get_raw(messages.StateKey.FromString(key), page)

    def process_bundle(
        self,
        inputs: dict[str, Any],
        outputs: dict[str, bytes],
        *_timers: Any,
        dry_run: bool = False,
    ) -> tuple[Any, list[Any]]:
        stage = self._context.process_bundle_descriptor.SerializeToString()
        merged = messages.ProcessBundleResponse()
        for outcome in self._workers.run(stage, self._cut(inputs), self._read_state):
            merged.MergeFromString(outcome.response)
            if not dry_run:
                for writer, data in outcome.outputs:
                    self._context.get_buffer(outputs[writer], writer).append(data)
            outcome.outputs.clear()
        response = messages.ProcessBundleResponse(
            residual_roots=merged.residual_roots,
            monitoring_infos=monitoring_infos.consolidate(merged.monitoring_infos),
        )
        return messages.InstructionResponse(process_bundle=response), []


class Coordinator(FnApiRunner):
    """Stages with state or timers, and those in another language, are left to `FnApiRunner`."""

    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self._workers = workers

    def _get_bundle_manager(self, bundle_context_manager: Any) -> Any:
        context = bundle_context_manager
        is_python = isinstance(context.worker_handlers[0], worker_handlers.EmbeddedWorkerHandler)
        if is_python and not context.stage.is_stateful():
            return _Stage(context, self._workers)
        return super()._get_bundle_manager(context)


class _SideInputs:
    """Stands in for Beam's `StateHandler`."""

    def __init__(self, read_state: ReadState) -> None:
        self._read_state = read_state

    def get_raw(self, state_key: Any, continuation_token: bytes | None = None) -> Any:
        return self._read_state(state_key.SerializeToString(), continuation_token)

    def process_instruction_id(self, _id: str) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()


class Executor:
    """Runs bundles of the stage that was last begun."""

    def __init__(self, read_state: ReadState) -> None:
        self._stages: dict[str, Any] = {}
        self._stage_id = ""
        self._numbers = itertools.count()
        manager: Any = SimpleNamespace(_process_bundle_descriptors=self._stages)
        state: Any = _SideInputs(read_state)
        self._worker: Any = worker_handlers.EmbeddedWorkerHandler(None, state, state, manager)

    def begin(self, stage: bytes) -> None:
        descriptor = messages.ProcessBundleDescriptor.FromString(stage)
        self._stages[descriptor.id] = descriptor
        self._stage_id = descriptor.id

    def _instruct(self, **request: Any) -> Any:
        response = self._worker.push(messages.InstructionRequest(**request)).get()
        if response.error:
            raise RuntimeError(response.error)
        return response

    def run(self, bundle: Bundle) -> Outcome:
        id, channel = f"bundle_{next(self._numbers)}", self._worker.data_conn
        for reader, chunks in bundle.items():
            stream = channel.output_stream(id, reader)
            for chunk in chunks:
                stream.write(chunk)
            stream.close()
        request = messages.ProcessBundleRequest(process_bundle_descriptor_id=self._stage_id)
        with _short_sampling():
            response = self._instruct(instruction_id=id, process_bundle=request).process_bundle
        outputs = [(each.transform_id, each.data) for each in channel.input_elements(id, [])]
        if response.requires_finalization:
            self._instruct(finalize_bundle=messages.FinalizeBundleRequest(instruction_id=id))
        return Outcome(response.SerializeToString(), outputs)

    def close(self) -> None:
        """Tears the DoFns down."""
        self._worker.stop_worker()
