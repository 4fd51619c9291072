"""Objects in Amazon S3, or in a store that speaks its protocol."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from tokenbeam.errors import TokenbeamError
from tokenbeam.storage.remote import THREADS, Chunked, http_error, split_uri
from tokenbeam.storage.store import File, Store, Writable

SMALLEST_PART = 5 << 20


@contextlib.contextmanager
def _errors(uri: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise http_error(status, str(error), uri) from error
    except NoCredentialsError as error:
        raise TokenbeamError(
            f"No AWS credentials for {uri}. Run `aws configure`, or set AWS_PROFILE."
        ) from error
    except BotoCoreError as error:
        raise OSError(errno.EIO, str(error), uri) from error


def _bucket_and_key(uri: str) -> dict[str, str]:
    bucket, key = split_uri(uri)
    return {"Bucket": bucket, "Key": key}


class S3Store(Store):
    def __init__(self) -> None:
        self._client = boto3.Session().client("s3", config=Config(max_pool_connections=4 * THREADS))

    def walk(self, folder: str, depth: int | None) -> list[File]:
        bucket, prefix = split_uri(folder + "/")
        level = {"Delimiter": "/"} if depth == 1 else {}
        with _errors(folder):
            pages = self._client.get_paginator("list_objects_v2")
            return [
                File(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"])
                for page in pages.paginate(Bucket=bucket, Prefix=prefix, **level)
                for item in page.get("Contents", [])
                if not item["Key"].endswith("/")
            ]

    def stat(self, uri: str) -> File:
        if not split_uri(uri)[1]:
            raise FileNotFoundError(uri)
        with _errors(uri):
            head = self._client.head_object(**_bucket_and_key(uri))
        return File(uri, head["ContentLength"], head["ETag"])

    def read(self, uri: str, start: int, size: int) -> bytes:
        with _errors(uri):
            reply = self._client.get_object(
                **_bucket_and_key(uri), Range=f"bytes={start}-{start + size - 1}"
            )
            data: bytes = reply["Body"].read()
            return data

    @contextlib.contextmanager
    def _multipart(self, uri: str, tags: list[str]) -> Iterator[dict[str, Any]]:
        """An upload that is completed from the ETags which the block adds to `tags`."""
        upload = _bucket_and_key(uri)
        upload["UploadId"] = self._client.create_multipart_upload(**upload)["UploadId"]
        try:
            yield upload
            parts = [{"ETag": tag, "PartNumber": n} for n, tag in enumerate(tags, 1)]
            self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with contextlib.suppress(BotoCoreError, ClientError):
                self._client.abort_multipart_upload(**upload)
            raise

    @contextlib.contextmanager
    def create(self, uri: str, durable: bool) -> Iterator[Writable]:
        with _errors(uri), contextlib.ExitStack() as stack:
            tags: list[str] = []
            upload: dict[str, Any] = {}

            def send(chunk: bytes) -> None:
                if not upload:
                    upload.update(stack.enter_context(self._multipart(uri, tags)))
                reply = self._client.upload_part(**upload, PartNumber=len(tags) + 1, Body=chunk)
                tags.append(reply["ETag"])

            chunked = Chunked(send)
            yield chunked
            if not upload:
                self._client.put_object(**_bucket_and_key(uri), Body=chunked.rest())
            elif rest := chunked.rest():
                send(rest)

    def delete(self, uris: Sequence[str]) -> None:
        for i in range(0, len(uris), 1000):
            keys = [{"Key": split_uri(uri)[1]} for uri in uris[i : i + 1000]]
            with _errors(uris[i]):
                bucket = split_uri(uris[i])[0]
                reply = self._client.delete_objects(Bucket=bucket, Delete={"Objects": keys})
            for failed in reply.get("Errors", []):
                status = 403 if failed["Code"] == "AccessDenied" else 500
                raise http_error(status, failed["Message"], f"s3://{bucket}/{failed['Key']}")

    def join(self, uri: str, pieces: Sequence[File], last_check: Callable[[], None]) -> None:
        if any(piece.size < SMALLEST_PART for piece in pieces[:-1]):  # S3 would refuse to copy it
            with self.create(uri, durable=True) as target:
                for piece in pieces:
                    target.write(self.read(piece.uri, 0, piece.size))
                last_check()
            return
        tags: list[str] = []
        with _errors(uri), self._multipart(uri, tags) as upload:

            def copy(number: int) -> Any:
                source = _bucket_and_key(pieces[number].uri)
                reply = self._client.upload_part_copy(
                    **upload, PartNumber=number + 1, CopySource=source
                )
                return reply["CopyPartResult"]["ETag"]

            with ThreadPoolExecutor(THREADS) as pool:
                tags.extend(pool.map(copy, range(len(pieces))))
            last_check()
