"""A Hub token that is kept in Google's Secret Manager, so that only its name need travel."""

import functools
import re
from typing import Any

from tokenbeam.errors import TokenbeamError, UsageError

_NAME = re.compile(r"projects/[\w.:-]+/secrets/[\w-]+(/versions/[\w-]+)?")
_secret: str | None = None


def use_secret(name: str | None) -> None:
    """Has this process read datasets with that secret's token, or with None the user's own."""
    global _secret
    if name is not None and not _NAME.fullmatch(name):
        # The value is not repeated, since it may be the token itself.
        raise UsageError(
            "--hf-token-secret takes a secret's name: projects/P/secrets/S[/versions/V]."
        )
    _secret = name


def secret_name() -> str | None:
    return _secret


def token() -> str | None:
    """None leaves it to the Hub's client to find the user's own."""
    return _fetch(_secret) if _secret else None


def _client() -> Any:
    from google.cloud.secretmanager import SecretManagerServiceClient

    return SecretManagerServiceClient(transport="rest")  # gRPC does not survive a fork


@functools.cache
def _fetch(name: str) -> str:
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError

    version = name if "/versions/" in name else f"{name}/versions/latest"
    try:
        data: bytes = _client().access_secret_version(name=version).payload.data.strip()
    except (GoogleAPIError, GoogleAuthError) as error:
        raise TokenbeamError(
            f"The secret {name} cannot be read ({error}). You and the workers' service account "
            "need the role Secret Manager Secret Accessor on it."
        ) from error
    if not re.fullmatch(rb"[!-~]+", data):  # or an HTTP client's error would quote it
        raise TokenbeamError(f"The secret {name} must hold a Hub token and nothing else.")
    return data.decode()
