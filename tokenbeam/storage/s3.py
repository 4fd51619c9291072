"""Objects in Amazon S3, or in a store that speaks its protocol."""

import base64
import contextlib
import errno
import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import payers
from tokenbeam.storage.backoff import retry
from tokenbeam.storage.remote import THREADS, Chunked, http_error, split_uri
from tokenbeam.storage.s3_parts import MOST_PARTS, Span, equal_parts
from tokenbeam.storage.store import File, Store, Writable

JOIN_MEMORY = 256 << 20
_STATUSES = {"AccessDenied": 403, "RequestTimeout": 408, "BadDigest": 500, "SlowDown": 503}


def _md5(data: bytes | bytearray) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _add_md5(params: dict[str, Any], **_: object) -> None:
    params["headers"]["Content-MD5"] = _md5(params["body"])


def _bucket(uri: str) -> dict[str, str]:
    name = split_uri(uri)[0]
    if f"s3://{name}" in payers.agreed():
        return {"Bucket": name, "RequestPayer": "requester"}
    return {"Bucket": name}


def _object(uri: str) -> dict[str, str]:
    return _bucket(uri) | {"Key": split_uri(uri)[1]}


class S3Store(Store):
    def __init__(self) -> None:
        core = botocore.session.get_session()
        # Many servers refuse the checksums that boto3 sends since 1.36. All of them check an MD5.
        core.set_config_variable("request_checksum_calculation", "when_required")
        core.set_config_variable("response_checksum_validation", "when_required")
        session = boto3.Session(botocore_session=core)
        self._is_anonymous = session.get_credentials() is None
        config = Config(
            max_pool_connections=4 * THREADS,
            connect_timeout=10,
            retries={"total_max_attempts": 1},  # the client would wait in silence
            signature_version=UNSIGNED if self._is_anonymous else None,
        )
        self._client = session.client("s3", config=config)
        self._client.meta.events.register("before-call.s3.DeleteObjects", _add_md5)

    @contextlib.contextmanager
    def _errors(self, uri: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            status = _STATUSES.get(code, error.response["ResponseMetadata"]["HTTPStatusCode"])
            message, bucket = str(error), f"s3://{split_uri(uri)[0]}"
            if status == 403 and self._is_anonymous:
                raise TokenbeamError(
                    f"No AWS credentials for {uri}. Run `aws configure`, or set AWS_PROFILE."
                ) from error
            if status == 403 and bucket not in payers.agreed():  # S3 does not tell the causes apart
                message += f" (if the bucket bills its readers, set {payers.VARIABLE}={bucket})"
            raise http_error(status, message, uri) from error
        except ParamValidationError as error:
            raise OSError(errno.EINVAL, " ".join(str(error).split()), uri) from error
        except BotoCoreError as error:
            raise OSError(errno.EIO, str(error), uri) from error

    def _call(self, uri: str, operation: str, **arguments: Any) -> Any:
        """One request, repeated by itself so that a listing or an upload need not start over."""

        def attempt() -> Any:
            with self._errors(uri):
                return getattr(self._client, operation)(**arguments)

        return retry(attempt)

    def walk(self, folder: str, depth: int | None) -> list[File]:
        bucket, prefix = split_uri(folder + "/")
        query = _bucket(folder) | {"Prefix": prefix}
        if depth == 1:
            query["Delimiter"] = "/"
        files = []
        while True:
            page = self._call(folder, "list_objects_v2", **query)
            files += [
                File(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"])
                for item in page.get("Contents", [])
                if not item["Key"].endswith("/")
            ]
            if not page.get("IsTruncated"):
                return files
            query["ContinuationToken"] = page["NextContinuationToken"]

    def stat(self, uri: str) -> File:
        if not split_uri(uri)[1]:
            raise FileNotFoundError(uri)
        head = self._call(uri, "head_object", **_object(uri))
        return File(uri, head["ContentLength"], head["ETag"])

    def read(self, uri: str, start: int, size: int) -> bytes:
        with self._errors(uri):
            wanted = f"bytes={start}-{start + size - 1}"
            data: bytes = self._client.get_object(**_object(uri), Range=wanted)["Body"].read()
            return data

    @contextlib.contextmanager
    def _multipart(self, uri: str, tags: list[str]) -> Iterator[dict[str, Any]]:
        """An upload that is completed from the ETags which the block adds to `tags`."""
        upload = _object(uri)
        upload["UploadId"] = self._call(uri, "create_multipart_upload", **upload)["UploadId"]
        try:
            yield upload
            parts = [{"ETag": tag, "PartNumber": n} for n, tag in enumerate(tags, 1)]
            self._call(uri, "complete_multipart_upload", **upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with contextlib.suppress(BotoCoreError, ClientError):
                self._client.abort_multipart_upload(**upload)
            raise

    def _send(self, uri: str, operation: str, data: bytes | bytearray, **arguments: Any) -> str:
        """Returns the ETag."""
        tag: str = self._call(uri, operation, Body=data, ContentMD5=_md5(data), **arguments)["ETag"]
        return tag

    @contextlib.contextmanager
    def create(self, uri: str, durable: bool) -> Iterator[Writable]:
        with contextlib.ExitStack() as stack:
            tags: list[str] = []
            upload: dict[str, Any] = {}

            def send(chunk: bytes) -> None:
                if len(tags) == MOST_PARTS:
                    raise TokenbeamError(f"{uri} is too large to upload. Lower --shard-tokens.")
                if not upload:
                    upload.update(stack.enter_context(self._multipart(uri, tags)))
                number = len(tags) + 1
                tags.append(self._send(uri, "upload_part", chunk, **upload, PartNumber=number))

            chunked = Chunked(send)
            yield chunked
            if not upload:
                self._send(uri, "put_object", chunked.rest(), **_object(uri))
            elif rest := chunked.rest():
                send(rest)

    def delete(self, uris: Sequence[str]) -> None:
        for i in range(0, len(uris), 1000):
            keys = [{"Key": split_uri(uri)[1]} for uri in uris[i : i + 1000]]
            bucket = _bucket(uris[i])
            reply = self._call(uris[i], "delete_objects", **bucket, Delete={"Objects": keys})
            for failed in reply.get("Errors", []):
                if failed["Code"] != "NoSuchKey":
                    uri = f"s3://{bucket['Bucket']}/{failed['Key']}"
                    raise http_error(_STATUSES.get(failed["Code"], 500), failed["Message"], uri)

    def _join_part(self, uri: str, spans: list[Span], **part: Any) -> str:
        """The server copies a part that lies in one piece. Any other passes through here."""
        if len(spans) == 1:
            piece, start, size = spans[0]
            bucket, key = split_uri(piece.uri)
            part["CopySource"] = {"Bucket": bucket, "Key": key}
            if size < piece.size:  # S3 refuses a range of an object under 5 MB
                part["CopySourceRange"] = f"bytes={start}-{start + size - 1}"
            tag: str = self._call(uri, "upload_part_copy", **part)["CopyPartResult"]["ETag"]
            return tag
        data = bytearray()
        for span in spans:
            data += retry(self.read, span.piece.uri, span.start, span.size)
        if len(data) != sum(span.size for span in spans):
            raise TokenbeamError(f"A piece of {uri} is shorter than expected.")
        return self._send(uri, "upload_part", data, **part)

    def join(self, uri: str, pieces: Sequence[File], last_check: Callable[[], None]) -> None:
        parts = equal_parts(pieces)
        if not parts:
            with self.create(uri, durable=True):
                last_check()
            return
        part_size = sum(span.size for span in parts[0])
        threads = max(1, min(THREADS, JOIN_MEMORY // part_size))
        tags: list[str] = []
        with self._multipart(uri, tags) as upload, ThreadPoolExecutor(threads) as pool:

            def join_part(number: int) -> str:
                return self._join_part(uri, parts[number], **upload, PartNumber=number + 1)

            tags.extend(pool.map(join_part, range(len(parts))))
            last_check()
