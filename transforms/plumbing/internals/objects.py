"""Small dealings with Beam's own objects."""

from typing import Any, TypeVar

T = TypeVar("T")


def attached(holder: Any, name: str, default: T) -> T:
    """Our value on a pipeline, a runner or a collection. It is `default` if there was none."""
    value: T = vars(holder).setdefault(f"_tokenbeam_{name}", default)
    return value


def attach(holder: Any, name: str, value: object) -> None:
    vars(holder)[f"_tokenbeam_{name}"] = value


def original_error(error: BaseException) -> BaseException:
    """What a step raised. Beam raises a copy with a longer message, at times of another type."""
    while getattr(error, "_tagged_with_step", False) and error.__context__:
        step = str(error).rpartition("[while running ")[2].partition("]")[0]
        error = error.__context__
        error.add_note(f"While running {step}")
    return error
