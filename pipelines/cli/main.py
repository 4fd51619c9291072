"""The `tokenbeam` command."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from tokenbeam.core.processes import ONE_THREAD
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.pipelines import terminal
from tokenbeam.pipelines.cli.arguments import parse
from tokenbeam.pipelines.runners.launcher import Submitted, own_process
from tokenbeam.pipelines.wording import with_flags

_ENVIRONMENT = {
    **ONE_THREAD,
    "GRPC_VERBOSITY": "NONE",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1",
}


class _Tell(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.tell(record.getMessage())


class _TellBeams(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage().partition("\n")[0]
        # Beam warns of soft delete for the few staged files. A job has its own, for its work files.
        if "soft-delete" not in line:
            terminal.tell(f"Beam: {line}")


_TELL, _TELL_BEAMS = _Tell(), _TellBeams(logging.WARNING)
# The parts of Beam whose warnings a user can act on: credentials, options, submission and retries.
_BEAM_LOGGERS = (
    "apache_beam.internal.gcp.auth",
    "apache_beam.options",
    "apache_beam.runners.dataflow",
    "apache_beam.utils.retry",
)


def main(words: Sequence[str]) -> int:
    """Runs a command. Returns 0 if it is done, 1 if it failed, and 2 for wrong usage."""
    logging.getLogger("tokenbeam").setLevel(logging.INFO)
    logging.getLogger("tokenbeam").addHandler(_TELL)
    for name in _BEAM_LOGGERS:
        logging.getLogger(name).addHandler(_TELL_BEAMS)
    try:
        args = parse(list(words))
        if args.command == "inspect":
            from tokenbeam.pipelines.cli.inspect import inspect

            inspect(args)
        elif args.command in ("verify", "publish"):
            from tokenbeam.pipelines.cli.finished import run_publish, run_verify

            (run_verify if args.command == "verify" else run_publish)(args)
        else:
            from tokenbeam.pipelines.cli.jobs import run_job

            run_job(args)
    except Submitted as submitted:
        if args.json:
            terminal.say_json({"job_id": submitted.job_id, "link": submitted.link})
        else:
            terminal.say(str(submitted))
    except TokenbeamError as error:
        terminal.tell(f"tokenbeam: error: {with_flags(error.message)}")
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        terminal.tell(f"tokenbeam: error: {place}{error.strerror or error}")
        return 1
    except MemoryError:
        terminal.tell("tokenbeam: error: out of memory. Lower --workers or --max-document-bytes.")
        return 1
    except KeyboardInterrupt:
        terminal.tell("tokenbeam: interrupted. The same command goes on from here.")
        return 130
    return 0


def run() -> None:
    """The process's entry point, which may change what `main` must not."""
    own_process()
    os.environ.update(_ENVIRONMENT)
    if not os.environ.get("TOKENBEAM_DEBUG"):
        logging.getLogger().addHandler(logging.NullHandler())
        warnings.simplefilter("ignore")
    gc.set_threshold(200_000, 50, 100)  # collections are half the time that importing Beam takes
    status = main(sys.argv[1:])
    terminal.flush()
    os._exit(status)  # tearing Beam down takes long, and a failed job's threads may never end
