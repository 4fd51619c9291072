"""Objects in Google Cloud Storage."""

import contextlib
import errno
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.exceptions import DefaultCredentialsError, RefreshError, TransportError
from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY
from google.resumable_media import DataCorruption, InvalidResponse
from requests import RequestException
from requests.adapters import HTTPAdapter

from tokenbeam.errors import TokenbeamError
from tokenbeam.storage.remote import CHUNK, THREADS, Chunked, http_error, split_uri
from tokenbeam.storage.store import File, Store, Writable

COMPOSE_SOURCES = 32
# Before 3.0 the client neither checks nor repeats an upload unless it is asked to.
_UPLOAD = {"checksum": "crc32c", "retry": DEFAULT_RETRY}


@contextlib.contextmanager
def _errors(uri: str) -> Iterator[None]:
    try:
        yield
    except GoogleAPICallError as error:
        raise http_error(error.code or 500, error.message, uri) from error
    except InvalidResponse as error:
        raise http_error(error.response.status_code, str(error), uri) from error
    except (RequestException, RetryError, DataCorruption, TransportError) as error:
        raise OSError(errno.EIO, str(error), uri) from error
    except (DefaultCredentialsError, RefreshError) as error:
        raise TokenbeamError(
            f"No usable Google credentials for {uri}. Run `gcloud auth application-default login`."
        ) from error


def _file(blob: Any) -> File:
    return File(f"gs://{blob.bucket.name}/{blob.name}", blob.size, str(blob.generation))


@contextlib.contextmanager
def _upload_in_chunks(blob: Any) -> Iterator[Writable]:
    """An error in the block leaves no object."""
    with blob.open("wb", chunk_size=CHUNK, **_UPLOAD) as writer:
        try:
            yield writer
        except BaseException:
            # Before 3.0 the client would publish what it has so far, unless its buffer is closed.
            writer._buffer.close()
            raise


class GcsStore(Store):
    def __init__(self) -> None:
        with _errors("gs://"):
            self._client = Client(project=None)
        for scheme in ("http://", "https://"):
            self._client._http.mount(scheme, HTTPAdapter(pool_maxsize=4 * THREADS))

    def _blob(self, uri: str) -> Any:
        bucket, name = split_uri(uri)
        return self._client.bucket(bucket).blob(name)

    def walk(self, folder: str, depth: int | None) -> list[File]:
        bucket, prefix = split_uri(folder + "/")
        with _errors(folder):
            blobs = self._client.list_blobs(
                bucket, prefix=prefix, delimiter="/" if depth == 1 else None
            )
            return [_file(blob) for blob in blobs if not blob.name.endswith("/")]

    def stat(self, uri: str) -> File:
        if not split_uri(uri)[1]:
            raise FileNotFoundError(uri)
        with _errors(uri):
            blob = self._blob(uri)
            blob.reload()
            return _file(blob)

    def read(self, uri: str, start: int, size: int) -> bytes:
        with _errors(uri):
            data: bytes = self._blob(uri).download_as_bytes(
                start=start, end=start + size - 1, raw_download=True, checksum=None
            )
            return data

    @contextlib.contextmanager
    def create(self, uri: str, durable: bool) -> Iterator[Writable]:
        blob = self._blob(uri)
        with _errors(uri), contextlib.ExitStack() as stack:
            upload: Any = None

            def send(chunk: bytes) -> None:
                nonlocal upload
                upload = upload or stack.enter_context(_upload_in_chunks(blob))
                upload.write(chunk)

            chunked = Chunked(send)
            yield chunked
            if upload:
                upload.write(chunked.rest())
            else:
                blob.upload_from_string(chunked.rest(), "application/octet-stream", **_UPLOAD)

    def delete(self, uris: Sequence[str]) -> None:
        def delete_one(uri: str) -> None:
            with contextlib.suppress(FileNotFoundError), _errors(uri):
                self._blob(uri).delete()

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(delete_one, uris))

    def join(self, uri: str, pieces: Sequence[File], last_check: Callable[[], None]) -> None:
        uris = [piece.uri for piece in pieces]
        while len(uris) > COMPOSE_SOURCES:
            groups = [uris[i : i + COMPOSE_SOURCES] for i in range(0, len(uris), COMPOSE_SOURCES)]
            uris = [f"{pieces[0].uri}.{uuid.uuid4().hex}" for _ in groups]
            for target, group in zip(uris, groups):
                self._compose(target, group)
        last_check()
        self._compose(uri, uris)

    def _compose(self, uri: str, sources: list[str]) -> None:
        with _errors(uri):
            blob = self._blob(uri)
            blob.content_type = "application/octet-stream"
            blob.compose([self._blob(source) for source in sources])
