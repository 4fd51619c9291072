"""Reads how long one of the Hub's rate limits lasts, for `backoff` to wait it out and say so."""

import errno
import logging
import re
from collections.abc import Mapping

from tokenbeam.storage.backoff import Busy, announce

_SECONDS = {"second": 1, "minute": 60, "hour": 3600}


def rate_limited(headers: Mapping[str, str], message: str, uri: str) -> Busy:
    """A 429. The cap on commits tells its time in words, beside a header about another quota."""
    error = Busy(errno.EIO, f"the Hub answered 429: {message}", uri)
    if spent := re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)", headers.get("RateLimit", "")):
        error.seconds = int(spent[1])
    elif headers.get("Retry-After", "").isdecimal():
        error.seconds = int(headers["Retry-After"])
    elif told := re.search(r"in (?:about )?(\d+) (second|minute|hour)", message):
        error.seconds = int(told[1]) * _SECONDS[told[2]]
    return error


def _reword(record: logging.LogRecord) -> bool:
    """The Hub's client waits by itself in some calls, such as for a listing's later pages."""
    message = record.getMessage()
    if wait := re.match(r"Rate limited\. Waiting (\d+)", message):
        announce("the Hub is busy", f"Waiting {wait[1]} s, as the Hub limits requests.")
    return not wait and not message.startswith("HTTP Error 429")


logging.getLogger("huggingface_hub.utils._http").addFilter(_reword)
