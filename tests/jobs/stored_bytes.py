"""A search of every stored byte, for the erasure tests."""

import os
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from absa_jobs.storage.s3_client import get_s3_client


def read_stored_contents(directory):
    """Return the content of every file under the Location `directory` by name, including S3 object versions.

    Parquet is decompressed, its statistics are included, and `\\uXXXX` escapes are decoded.
    """
    contents = {}
    for name, content in _iter_objects(directory) if directory.is_s3 else _iter_files(directory):
        text = content.decode(errors="replace")
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            text += str(pq.read_table(pa.BufferReader(content)).to_pylist())
        contents[name] = re.sub(r"\\+u([0-9a-f]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return contents


def find_text(directory, *texts):
    """Return the names of the files under `directory` that contain one of `texts`."""
    return [name for name, content in read_stored_contents(directory).items() if any(map(content.__contains__, texts))]


def _iter_files(directory):
    for parent, _, names in os.walk(directory.uri):
        for path in (Path(parent, name) for name in names):
            yield str(path), path.read_bytes()


def _iter_objects(directory):
    client = get_s3_client()
    bucket, prefix = directory.s3_parameters.values()
    for page in client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=f"{prefix}/"):
        for version in page.get("Versions", ()):
            response = client.get_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])
            yield f"{version['Key']}?{version['VersionId']}", response["Body"].read()
