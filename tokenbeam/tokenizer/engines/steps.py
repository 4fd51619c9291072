"""Reads the normalizers and pre-tokenizers of a `tokenizer.json`."""

from typing import Any

SQUEEZE_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}


def steps_of(part: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if part is None:
        return []
    return [step for inner in part[key] for step in steps_of(inner, key)] if key in part else [part]


def marks_every_word(step: dict[str, Any]) -> bool:
    scheme = step.get("prepend_scheme", "always" if step.get("add_prefix_space", True) else "never")
    return (step["type"], scheme, step.get("split", True)) == ("Metaspace", "always", True)
