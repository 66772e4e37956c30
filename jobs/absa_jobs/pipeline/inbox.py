"""The pending files of the dump and label inboxes. Files are identified by content, and never moved or deleted."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from absa_jobs.config import Config
from absa_jobs.ingestion.readers.file_discovery import expand_archives, list_directory, select_dump_files
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.labels.store import LabelBatch, LabelStore
from absa_jobs.pipeline.discovery import is_published
from absa_jobs.pipeline.dump_resolution import DumpResolver
from absa_jobs.storage.hashing import hash_file
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_schemas.errors import AbsaError

log = logging.getLogger(__name__)

_HIDDEN_OR_TEMPORARY_PATH = re.compile(r"/[.~]|\.(part|partial|tmp|crdownload)$")


def _is_upload_complete(file: Location, config: Config) -> bool:
    """Return False for a local file modified within `airflow.settle_seconds`. S3 objects are created atomically."""
    if file.is_s3:
        return True
    modified_time = file.stat()[1]
    if abs((datetime.now(UTC) - modified_time).total_seconds()) >= config.airflow.settle_seconds:
        return True
    log.info("%s was modified within airflow.settle_seconds; deferring it to the next run", file)
    return False


def _list_inbox_files(
    config: Config,
    config_key: str,
    warehouse: Warehouse,
    select_files: Callable[[list[Location], Location], list[Location]],
) -> list[Location]:
    """Return the completely uploaded files that `select_files` selects in the inbox that `config_key` configures."""
    inbox_path = getattr(config, config_key)
    if not inbox_path:
        raise AbsaError(f"`{config_key}` is not set. In absa.toml, set it to the input directory or s3:// prefix.")
    inbox = Location.parse(inbox_path)
    if not inbox.is_s3 and not Path(inbox.uri).is_dir():
        raise AbsaError(f"{inbox} is not a directory. Create it, or correct `{config_key}` in absa.toml.")
    # The warehouse or the other inbox may be nested in this inbox.
    directories = [Location.parse(path) for path in (warehouse.root, config.inbox, config.label_inbox) if path]
    excluded_prefixes = tuple(f"{directory}/" for directory in directories if directory.uri.startswith(f"{inbox}/"))
    files = [file for file in list_directory(inbox.uri) if not file.uri.startswith(excluded_prefixes)]
    return [file for file in select_files(files, inbox) if _is_upload_complete(file, config)]


def _select_label_files(files: list[Location], directory: Location) -> list[Location]:
    """Return all but hidden and temporary files, so that an export in an unsupported format gets an error."""
    return [file for file in files if not _HIDDEN_OR_TEMPORARY_PATH.search(f"/{file.relative_to(directory)}")]


@contextmanager
def _open_hash_cache(cache_file: Location) -> Iterator[Callable[[Location], str]]:
    """Yield a function that returns a file's content hash, cached in `cache_file`.

    An inbox only grows, so a file is rehashed only if its size or modification time has changed.
    """
    cached_hashes = json.loads(cache_file.read_bytes()) if cache_file.is_file() else {}
    current_hashes: dict[str, str] = {}

    def get_hash(file: Location) -> str:
        cache_key = " ".join(map(str, (file, *file.stat())))
        return current_hashes.setdefault(cache_key, cached_hashes.get(cache_key) or hash_file(file))

    yield get_hash
    if current_hashes != cached_hashes:
        cache_file.write_bytes(json.dumps(current_hashes).encode())


def import_labels(config: Config) -> list[LabelBatch]:
    """Import each new file in `config.label_inbox`, and return one batch per file."""
    store = LabelStore(Warehouse.open(config.warehouse))
    with _open_hash_cache(store.warehouse.root / "store/label-inbox.json") as get_hash:
        inbox_files = _list_inbox_files(config, "label_inbox", store.warehouse, _select_label_files)
        new_files = store.filter_new_files(inbox_files, get_hash)
    batches = [store.import_file(file, config.retrain.doccano_offsets) for file in new_files]
    for batch in batches:
        log.info("%s", "\n".join([batch.format_summary(), *batch.format_notes()]))
    return batches


def list_pending_files(config: Config, warehouse: Warehouse, notes: list[str]) -> list[Location]:
    """Return the dump files in `config.inbox` that are not published. Append the skipped files' names to `notes`."""
    inbox_files = _list_inbox_files(config, "inbox", warehouse, partial(select_dump_files, notes=notes))
    resolver = DumpResolver(config, warehouse)
    pending_files = []
    with _open_hash_cache(warehouse.root / "store/inbox.json") as get_hash:
        for file in expand_archives(inbox_files, notes):
            try:
                dump = resolver.resolve_dump(file, get_hash)
            except UnreadableFileError, PermissionError:
                # `discover_dumps` reports the error.
                pending_files.append(file)
                continue
            if not is_published(dump, resolver.head):
                pending_files.append(file)
    return pending_files
