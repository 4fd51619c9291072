"""Turns the flags in a message into keywords, and back.

Messages are written once, with flags. Users' own text stays as it is: nothing changes inside
quotes, inside a word, or before a word that looks like the rest of a file's name.
"""

import functools
import json
import re
import shlex

from tokenbeam.pipelines.keywords import JOBS, Keyword, keywords_of

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_STARTS_WORD = r"(?<![^\s(])"
_ENDS_WORD = r"(?=[.,;:?)]*(?:\s|$))"
_NOT_IN_A_NAME = r"(?! [^\s']*(?:/|\.[A-Za-z]))"
_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
_SPLITS = ("train", "val", "test")


@functools.cache
def _keywords() -> dict[str, Keyword]:
    return {name: keyword for job in JOBS for name, keyword in keywords_of(job).items()}


def _value_pattern(keyword: Keyword) -> str:
    """What can follow the flag as its value, rather than as the rest of the sentence."""
    words = _SPLITS if keyword.name == "split" else keyword.flag and keyword.flag.choices
    if words:
        return "|".join(map(re.escape, words))
    if keyword.type in (str, str | None):
        return r"(?:'[^']*'|\"'\")+"  # as `shlex.quote` writes it
    return _NUMBER


def _as_keyword(keyword: Keyword, value: str | None) -> str:
    if keyword.type is bool:
        return f"`{keyword.name}={not keyword.is_negative}`"
    if value is None:
        return f"`{keyword.name}`"
    if re.fullmatch(_NUMBER, value):
        return f"`{keyword.name}={value.replace(',', '_')}`"
    return f"`{keyword.name}={json.dumps(shlex.split(value)[0], ensure_ascii=False)}`"


def with_keywords(message: str) -> str:
    """`--on-bad-record skip` becomes `on_bad_record="skip"`, in backticks."""
    for keyword in _keywords().values():
        if not keyword.flag_name or keyword.flag_name not in message:
            continue
        value = "" if keyword.type is bool else f"(?: (?P<value>{_value_pattern(keyword)}))?"
        pattern = f"{_STARTS_WORD}(?P<flag>{keyword.flag_name}){value}{_ENDS_WORD}{_NOT_IN_A_NAME}"

        def replace(match: re.Match[str], keyword: Keyword = keyword) -> str:
            is_quoted = not match["flag"]
            return match[0] if is_quoted else _as_keyword(keyword, match.groupdict().get("value"))

        message = re.sub(f"{_QUOTED}|{pattern}", replace, message)
    return message


def _as_flag(match: re.Match[str]) -> str:
    keyword, value = _keywords().get(match["name"]), match["value"]
    if keyword is None or keyword.flag_name is None:
        return match[0]
    if value is None or keyword.type is bool:
        return keyword.flag_name
    text = shlex.quote(json.loads(value)) if value.startswith('"') else value.replace("_", ",")
    return f"{keyword.flag_name} {text}"


def with_flags(message: str) -> str:
    """The reverse, for an error that a runner passed on as text."""
    value = r'True|False|[\d_.]+|"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
    pattern = rf"{_STARTS_WORD}`(?P<name>\w+)(?:=(?P<value>{value}))?`{_ENDS_WORD}{_NOT_IN_A_NAME}"
    return re.sub(f"{_QUOTED}|{pattern}", _as_flag, message)
