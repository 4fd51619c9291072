"""The errors that users are meant to read."""

from collections.abc import Iterable


class TokenbeamError(Exception):
    """A failure whose message names the cause and, where there is one, the way out.

    Messages are written with the command line's flags. `str` gives them with Python's keywords.
    """

    @property
    def message(self) -> str:
        """As it was written."""
        return super().__str__()

    def __str__(self) -> str:
        if " --" not in f" {self.message}":  # as for the reader's, which runs without the jobs
            return self.message
        from tokenbeam.pipelines.wording import with_keywords  # it imports this module

        return with_keywords(self.message)


class UsageError(TokenbeamError):
    """Options that cannot work, alone or together."""


class EngineMismatch(TokenbeamError):
    """A fast engine disagreed with the reference tokenizer."""


class AccountsError(TokenbeamError):
    """A job's own arithmetic found documents lost or doubled, so it leaves no manifest."""

    @property
    def message(self) -> str:
        return (
            f"The job's accounts do not add up: {self.args[0]}. Delete its .tokenbeam-work folder "
            "and run it again. If this comes back, please report it."
        )


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names joined for a message, cut short where there are many."""
    items = [str(name) for name in names]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more if items else "none"


def printable(text: str) -> str:
    """Escapes what a terminal would obey rather than show. Line feeds and tabs stay."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
