"""The requester-pays buckets for which the user has agreed to be billed."""

import os

from tokenbeam.errors import UsageError

VARIABLE = "TOKENBEAM_REQUESTER_PAYS"


def agreed() -> dict[str, str]:
    """Each bucket's address, with the Google project to bill. S3 bills the caller's account."""
    buckets = {}
    for entry in os.environ.get(VARIABLE, "").replace(",", " ").split():
        address, _, project = entry.partition("=")
        scheme, _, name = address.rstrip("/").partition("://")
        if scheme != ("gs" if project else "s3") or not name or "/" in name:
            raise UsageError(f"{VARIABLE} takes gs://BUCKET=PROJECT or s3://BUCKET, not {entry}.")
        buckets[f"{scheme}://{name}"] = project
    return buckets
