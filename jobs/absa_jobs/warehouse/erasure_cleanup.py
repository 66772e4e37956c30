"""The copies of review text outside the tables and labels: logs, temporary files, caches and S3 object versions."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from absa_jobs.storage.local_cache import get_cache_directory, get_upload_directory
from absa_jobs.storage.location import Location
from absa_jobs.storage.s3_client import get_s3_client, translate_s3_errors
from absa_jobs.warehouse.catalog import Warehouse

_REDACTION = "[erased]"
_MIN_EXCERPT_BYTES = 12
_MAX_EXCERPT_LENGTH = 20
"""An error message may quote only the start of a text."""
_REWRITTEN_PREFIXES = ("labels/", "replicas/labels/", "models/comparisons/", "report.html")
_TEXT_PREFIXES = ("tables/", "store/", "runs/", *_REWRITTEN_PREFIXES)
"""The parts of a warehouse that can hold review text."""


def redact_run_files(warehouse: Warehouse, texts: Iterable[str]) -> None:
    """Replace each log line and each string in a run's JSON files that quotes one of `texts`."""
    lines = {line.strip() for text in texts for line in text.splitlines()}
    excerpts = {line[:_MAX_EXCERPT_LENGTH] for line in lines if len(line.encode()) >= _MIN_EXCERPT_BYTES}
    if not excerpts:
        return
    encodings = {
        encoding
        for excerpt in excerpts
        for encoding in (excerpt, *(quote(excerpt)[1:-1] for quote in (json.dumps, repr, ascii)))
    }
    pattern = re.compile("|".join(map(re.escape, encodings)))
    for file in _iter_run_files(warehouse):
        content = file.read_bytes().decode(errors="surrogateescape")
        redacted_content = _redact_json(content, pattern) if file.name.endswith(".json") else None
        if redacted_content is None:
            redacted_content = "\n".join(_redact_value(content.split("\n"), pattern))
        if redacted_content != content:
            file.write_bytes(redacted_content.encode(errors="surrogateescape"))


def _iter_run_files(warehouse: Warehouse) -> Iterator[Location]:
    """Yield the summaries, plans and logs. The subdirectories of a run hold only counts."""
    runs_directory = warehouse.root / "runs"
    yield from (file for file in runs_directory.list_files() if file.relative_to(runs_directory).count("/") == 1)
    if warehouse.root.is_s3:
        for directory in runs_directory.list_directories():
            log_path = Path(tempfile.gettempdir(), f"absa-{directory.name}", "spark.log")
            if os.access(log_path, os.W_OK):
                yield Location.parse(log_path)


def _redact_json(content: str, pattern: re.Pattern[str]) -> str | None:
    """Return the JSON document `content` with its matching strings redacted, or None if it is not valid JSON."""
    try:
        document = json.loads(content)
    except ValueError:
        return None
    redacted_document = _redact_value(document, pattern)
    return content if redacted_document == document else json.dumps(redacted_document, ensure_ascii=False, indent=1)


def _redact_value(value: Any, pattern: re.Pattern[str]) -> Any:
    match value:
        case str() if pattern.search(value):
            return _REDACTION
        case list():
            return [_redact_value(item, pattern) for item in value]
        case dict():
            return {name: _redact_value(item, pattern) for name, item in value.items()}
    return value


def delete_derived_files(warehouse: Warehouse) -> None:
    """Delete the report, this machine's caches, and the temporary files of killed writers outside `store/`."""
    warehouse.report_file.delete()
    Location.parse(get_cache_directory(warehouse.root)).delete_directory()
    if warehouse.root.is_s3:
        Location.parse(get_upload_directory() / warehouse.root.path).delete_directory()
        return
    root = Path(warehouse.root.uri)
    for prefix in _REWRITTEN_PREFIXES:
        for path in root.glob(f"{prefix}*.partial"):
            path.unlink(missing_ok=True)


def delete_object_versions(warehouse: Warehouse) -> None:
    """Delete the noncurrent S3 object versions that can hold review text, which a versioned bucket retains."""
    client = get_s3_client()
    bucket = warehouse.root.s3_parameters["Bucket"]
    with translate_s3_errors(f"cannot delete the old object versions under {warehouse.root}"):
        # Unlike GetBucketVersioning, this needs no permission beyond those of a run.
        head_file = warehouse.commit_log.get_file(warehouse.read_head().number)
        if "VersionId" not in client.head_object(**head_file.s3_parameters):
            return
        for prefix in _TEXT_PREFIXES:
            key_prefix = (warehouse.root / prefix).s3_parameters["Key"]
            pages = client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=key_prefix)
            # The listing is complete before the first deletion, which could invalidate its continuation marker.
            versions = [version for page in pages for version in page.get("Versions", ()) if not version["IsLatest"]]
            for version in versions:
                client.delete_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])
