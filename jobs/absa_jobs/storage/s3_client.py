"""The boto3 client, and an Arrow filesystem that is configured from it, so that both use the same AWS settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

import pyarrow.fs

from absa_schemas.errors import AbsaError

_PLATFORM_CREDENTIAL_METHODS = ("iam-role", "container-role", "assume-role-with-web-identity")
"""The credential sources that Arrow's AWS SDK also supports, and refreshes during a long query."""


class S3RequestError(OSError):
    """An S3 request failed, which says nothing about the content of the object."""


class S3PermissionError(S3RequestError, PermissionError):
    """An S3 request got a 403 response."""


@cache
def _get_session() -> Any:
    import botocore.session

    return botocore.session.get_session()


@cache
def get_s3_client() -> Any:
    import boto3

    client = boto3.Session(botocore_session=_get_session()).client("s3")
    client.meta.events.register("after-call.s3.HeadBucket", _record_request_url)
    return client


def _record_request_url(http_response: Any, parsed: dict[str, Any], **_: Any) -> None:
    parsed["ResponseMetadata"]["RequestUrl"] = http_response.url


@contextmanager
def translate_s3_errors(message: str) -> Iterator[None]:
    """Re-raise a boto3 exception as an OSError that starts with `message`, like the errors of a local disk."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        status_code = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status_code == 403:
            raise S3PermissionError(f"{message}: {error}. Check your AWS credentials and their policy.") from error
        raise (FileNotFoundError if status_code == 404 else S3RequestError)(f"{message}: {error}") from error
    except (Boto3Error, BotoCoreError) as error:
        raise S3RequestError(f"{message}: {error}") from error


@cache
def resolve_bucket(bucket: str) -> tuple[str, str]:
    """Return the region of `bucket`, and the URL at which boto3 addresses it. Raise AbsaError if it is unreachable."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        try:
            metadata = get_s3_client().head_bucket(Bucket=bucket)["ResponseMetadata"]
        except ClientError as error:
            # HeadBucket needs s3:ListBucket on the whole bucket. A 403 response also has the region header.
            metadata = error.response["ResponseMetadata"]
            if metadata["HTTPStatusCode"] != 403:
                raise
    except (BotoCoreError, ClientError) as error:
        raise AbsaError(
            f"the bucket {bucket} cannot be reached: {error}. "
            "Check its name, your AWS credentials and AWS_ENDPOINT_URL."
        ) from None
    region = metadata["HTTPHeaders"].get("x-amz-bucket-region") or get_s3_client().meta.region_name
    return region, metadata["RequestUrl"]


def get_s3_filesystem(bucket: str) -> pyarrow.fs.FileSystem:
    """Return a filesystem for `bucket` with boto3's current credentials. Do not store it: they may expire."""
    resolve_bucket(bucket)
    credentials = _get_session().get_credentials()
    if credentials.method in _PLATFORM_CREDENTIAL_METHODS:
        return _create_filesystem(bucket)
    with translate_s3_errors("cannot refresh the AWS credentials"):
        keys = credentials.get_frozen_credentials()
    return _create_filesystem(bucket, access_key=keys.access_key, secret_key=keys.secret_key, session_token=keys.token)


@lru_cache(16)
def _create_filesystem(bucket: str, **credentials: str | None) -> pyarrow.fs.FileSystem:
    """Return a filesystem with the endpoint, addressing style, CA bundle and proxy that boto3 uses for `bucket`."""
    from botocore.httpsession import ProxyConfiguration, get_cert_path
    from botocore.utils import get_environ_proxies

    region, bucket_url = resolve_bucket(bucket)
    url = urlsplit(bucket_url)
    path = url.path.rstrip("/")
    is_path_style = path.endswith(f"/{bucket}")
    endpoint = url.netloc + path.removesuffix(f"/{bucket}") if is_path_style else url.netloc.removeprefix(f"{bucket}.")
    ca_bundle = _get_session().get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", True)
    return pyarrow.fs.S3FileSystem(
        region=region,
        scheme=url.scheme,
        endpoint_override=endpoint,
        force_virtual_addressing=not is_path_style,
        tls_ca_file_path=get_cert_path(ca_bundle),
        proxy_options=ProxyConfiguration(get_environ_proxies(bucket_url)).proxy_url_for(bucket_url),
        **credentials,
    )
