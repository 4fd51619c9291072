"""Lets pipelines be built in a notebook where Beam's interactive mode cannot be imported.

Under IPython, Beam imports that mode to put the cell's number into each label. The import needs
pandas below 3, and where it fails, so does every `|` of every pipeline.
"""

import importlib
import sys

import apache_beam.pipeline


def mend() -> None:
    """Leaves labels as they are, but only where Beam would otherwise raise an error."""
    ipython = sys.modules.get("IPython")
    if ipython is None or ipython.get_ipython() is None:
        return
    try:
        importlib.import_module("apache_beam.runners.interactive.interactive_environment")
    except (ImportError, AttributeError):
        vars(apache_beam.pipeline)["alter_label_if_ipython"] = lambda *_: None
