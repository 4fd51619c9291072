"""Shows on a terminal which tokens are trained.

Each stretch starts a line, and the margin says whether it is trained. So no text can pass for a
mark, and colour only repeats what the margin says.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby

from tokenbeam.pipelines import terminal
from tokenbeam.tools.stretches import Stretch

_TRAINED = "  trained | "
_UNTRAINED = "          | "
_GREEN, _PLAIN = "\x1b[1;32m", "\x1b[0m"


def lines_of(stretches: Sequence[Stretch]) -> Iterator[str]:
    """A line feed of the text shows as an arrow, since it is a token that may be trained."""
    for stretch in stretches:
        margin = _TRAINED if stretch.trained else _UNTRAINED
        for line in stretch.text.replace("\n", "↵\n").removesuffix("\n").split("\n"):
            yield margin + line


def say(text: str) -> None:
    """As `terminal.say`, with the trained lines in colour."""
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        terminal.say(text)
        return
    for is_trained, lines in groupby(text.split("\n"), lambda line: line.startswith(_TRAINED)):
        print(_GREEN if is_trained else "", end="")
        terminal.say("\n".join(lines))
        print(_PLAIN if is_trained else "", end="")
