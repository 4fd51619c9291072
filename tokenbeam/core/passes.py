"""A step of a job that can be spread over workers, described without Beam."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

C = TypeVar("C")
S = TypeVar("S")


class Pass(NamedTuple, Generic[C, S]):
    """Tasks drawn from a state, done apart, and gathered in order into the next state.

    Each function also gets a context that never changes, and each may run more than once.
    """

    name: str
    tasks: Callable[[C, S], Iterable[Any]]
    work: Callable[[C, Any], Any]
    gather: Callable[[C, S, list[Any]], Any]

    def run(self, context: C, state: S) -> Any:
        """The whole pass in one place."""
        results = [self.work(context, task) for task in self.tasks(context, state)]
        return self.gather(context, state, results)
