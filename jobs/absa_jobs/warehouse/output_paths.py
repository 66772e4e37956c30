"""Protection of warehouses from the output paths that users pass to commands."""

from pathlib import Path

from absa_jobs.storage.location import Location
from absa_schemas.errors import AbsaError

_MARKER_FILES = ("commits/00000001.json", "labels/00000001.jsonl", "store/publish.lock", "store/published")


def find_enclosing_warehouse(location: Location) -> Location | None:
    """Return the root of the warehouse that is or contains `location`, after resolving symlinks, or None."""
    if location.is_s3:
        segments = location.uri.split("/")
        directories = [Location("/".join(segments[:count])) for count in range(len(segments), 2, -1)]
        return next((root for root in directories if _is_s3_warehouse(root)), None)
    path = Path(location.uri).resolve()
    for root in (path, *path.parents):
        if any((root / name).is_file() for name in _MARKER_FILES):
            return Location.parse(root)
    return None


def _is_s3_warehouse(root: Location) -> bool:
    try:
        return any((root / name).is_file() for name in _MARKER_FILES)
    except PermissionError:
        # Credentials that are limited to a prefix cannot read the directories above it.
        return False


def require_outside_warehouse(output: Location) -> None:
    """Raise AbsaError if writing the file or directory `output` would write into a warehouse."""
    if root := find_enclosing_warehouse(output):
        raise AbsaError(f"{output} is in the warehouse {root}. Choose an output path outside it.")
