"""Local directories outside the warehouse. `absa forget` deletes the contents of those that may hold review text."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path


def get_cache_directory(warehouse_root: object) -> Path:
    """Return this user's cache directory for the warehouse whose root URI is `str(warehouse_root)`."""
    root_hash = hashlib.sha256(os.fsencode(str(warehouse_root))).hexdigest()[:20]
    return Path.home() / ".cache/absa/warehouses" / root_hash


def get_upload_directory() -> Path:
    """Create and return this user's directory for files that await upload to S3, which mirrors `bucket/key`."""
    return _create_private_directory("absa-uploads")


def get_model_cache_directory() -> Path:
    """Create and return the directory for downloaded models. Executors often have no writable home directory."""
    with suppress(RuntimeError, OSError):
        directory = Path.home() / ".cache/absa/models"
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return _create_private_directory("absa-models")


def _create_private_directory(name_prefix: str) -> Path:
    directory = Path(tempfile.gettempdir(), f"{name_prefix}-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user. Set TMPDIR to a private directory.")
    return directory
