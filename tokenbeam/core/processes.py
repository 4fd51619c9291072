"""Starts the local runner's worker processes, each with a pipe to its parent.

A process that is ours alone can simply fork. Any other may have threads, which a fork would leave
stuck, so it starts a `Server`: a fresh interpreter that loads the job once and then forks.
This module does not import Beam, so that a server can import it while its parent does.
"""

import contextlib
import gc
import importlib
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection

FORKS = sys.platform == "linux"  # macOS's system libraries do not survive a fork
# Each worker has one core, and a library's thread pool would not survive the fork.
ONE_THREAD = {
    "FASTOKENS_BPE_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
_WORKER_MODULE = "tokenbeam.transforms.plumbing.local.worker"
_SERVER_PROGRAM = """
import json, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:], arguments = json.loads(sys.argv.pop())
from tokenbeam.core.processes import _run_server
_run_server(**arguments)
"""

Serve = Callable[[Connection], None]


@contextlib.contextmanager
def hiding(modules: Iterable[str]) -> Iterator[None]:
    """Within the block, those of the modules that are not yet imported seem not to be installed."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def _exit_with(parent: int) -> None:
    # A closed pipe would not tell, because the parent's other forks hold copies of its end.
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _run_worker(serve: Serve, pipe: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        serve(pipe)


@contextlib.contextmanager
def _forks(serve: Serve, pipes: Sequence[Connection]) -> Iterator[None]:
    """Forks a process for each pipe, and kills them all when the block ends."""

    def run(own: Connection, parent: int) -> None:
        for pipe in pipes:
            if pipe is not own:
                pipe.close()  # or its worker's death would go unnoticed
        _run_worker(serve, own, parent)

    context, processes = multiprocessing.get_context("fork"), []
    try:
        for pipe in pipes:
            process = context.Process(target=run, args=(pipe, os.getpid()))
            process.start()
            processes.append(process)
            pipe.close()
        yield
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


@contextlib.contextmanager
def forked(serve: Serve, count: int) -> Iterator[list[Connection]]:
    """Workers forked from this process, for as long as the block lasts."""
    ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(count)), strict=True)
    with _forks(serve, theirs):
        yield list(ours)


def _run_server(parent: int, descriptors: list[int], hidden: list[str]) -> None:
    pipes = [Connection(descriptor) for descriptor in descriptors]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    gc.set_threshold(200_000, 50, 100)  # collections are half the time that importing Beam takes
    logging.disable(logging.WARNING)  # Beam warns of the modules that are hidden from it
    with hiding(hidden):
        worker = importlib.import_module(_WORKER_MODULE)
    logging.disable(logging.NOTSET)
    while not pipes[0].poll(0.1):
        if os.getppid() != parent:
            os._exit(1)
    with contextlib.suppress(EOFError):  # the parent has gone
        worker.adopt(pipes[0].recv_bytes())
        if len(pipes) == 1:
            _run_worker(worker.serve, pipes[0], parent)
        else:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with contextlib.suppress(KeyboardInterrupt), _forks(worker.serve, pipes):
                _exit_with(parent)
    os._exit(0)


def _stop(processes: list[subprocess.Popen[bytes]], owner: int) -> None:
    if os.getpid() != owner:  # a fork of the owner is ending
        return
    for process in processes:
        process.terminate()
    for process in processes:
        process.wait()


class Server:
    """Makes workers for one run from a fresh interpreter, which never imports `__main__`.

    It starts at once, and imports Beam without the `hidden` modules. Where forking is not safe,
    each worker is an interpreter of its own. `close` returns once all of them are gone.
    """

    def __init__(self, count: int, hidden: Sequence[str] = ()) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._pipes: list[list[Connection]] = []  # for each process
        self.close = weakref.finalize(self, _stop, self._processes, os.getpid())
        for share in [count] if FORKS else [1] * count:
            self._start(share, hidden)

    def _start(self, count: int, hidden: Sequence[str]) -> None:
        ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(count)), strict=True)
        descriptors = [pipe.fileno() for pipe in theirs]
        arguments = {"parent": os.getpid(), "descriptors": descriptors, "hidden": hidden}
        settings = json.dumps([sys.path, arguments], default=os.fspath)
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVER_PROGRAM, settings],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=os.environ | ONE_THREAD,
        )
        self._processes.append(process)
        self._pipes.append(list(ours))
        for pipe in theirs:
            pipe.close()

    @contextlib.contextmanager
    def workers(self, inheritance: bytes) -> Iterator[list[Connection]]:
        """Workers that have adopted the inheritance, for as long as the block lasts."""
        with contextlib.closing(self):
            for pipes in self._pipes:
                with contextlib.suppress(ConnectionError):  # the first bundle reports a death
                    pipes[0].send_bytes(inheritance)
            yield [pipe for pipes in self._pipes for pipe in pipes]
