"""Lists Beam's command-line options, for which it has no public means."""

import argparse
import contextlib

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser


def beam_actions() -> dict[str, argparse.Action]:
    """Beam's options, by flag."""
    with contextlib.suppress(ImportError):
        import apache_beam.runners.dask.dask_runner  # noqa: F401 (defines more)
    parser = _BeamArgumentParser(conflict_handler="resolve", add_help=False)
    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    return dict(parser._option_string_actions)
