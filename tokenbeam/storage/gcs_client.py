"""Makes a client for Google Cloud Storage, with the user's credentials if there are any."""

import os
from types import SimpleNamespace
from typing import Any

import google.auth
from google.auth.exceptions import DefaultCredentialsError, TransportError
from google.auth.transport.requests import Request
from google.cloud.storage import Client

from tokenbeam.errors import TokenbeamError

METADATA_SECONDS = 1


class _AskOnce(Request):
    """Takes a silent metadata server for an absent one, where google-auth would wait 12 seconds.

    On a Google machine whose server is slow, google-auth still knows the machine by its firmware.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        send: Any = super().__call__
        if "metadata-flavor" not in (kwargs.get("headers") or {}):
            return send(*args, **kwargs)
        try:
            return send(*args, **kwargs | {"timeout": METADATA_SECONDS})
        except TransportError:
            return SimpleNamespace(status=404, headers={}, data=b"")


def signed_in() -> Any | None:
    """None if there are no credentials."""
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return Client(project=None)
    try:
        credentials, _ = google.auth.default(Client.SCOPE, _AskOnce())
    except DefaultCredentialsError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise TokenbeamError(f"GOOGLE_APPLICATION_CREDENTIALS is unusable: {error}") from error
        return None
    return Client(project=None, credentials=credentials)
