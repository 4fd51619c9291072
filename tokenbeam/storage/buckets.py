"""The settings of a GCS bucket, which take the permission `storage.buckets.get` to read."""

from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Bucket, Client
from requests import RequestException

from tokenbeam.storage.remote import split_uri


def bucket_of(uri: str) -> Bucket | None:
    """The bucket that holds an address, or None if its settings cannot be read."""
    try:
        return Client(project=None).get_bucket(split_uri(uri)[0])
    except (GoogleAPIError, GoogleAuthError, RequestException):
        return None


def soft_delete_warning(work_folder: str) -> str | None:
    bucket = bucket_of(work_folder)
    if bucket is None or not (seconds := bucket.soft_delete_policy.retention_duration_seconds):
        return None
    return (
        f"gs://{bucket.name} has soft delete, so work files are billed for {seconds / 86400:.3g} "
        "days after they are deleted. To avoid that, give --work-dir in a bucket without it."
    )
