"""The size and hash that a commit records for each data file, and the checks against them."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.hashing import hash_file
from absa_jobs.storage.location import Location

type Checksum = tuple[int, str | None]
"""The size in bytes and the `hash_file` digest. A file that was written in format 1 has no digest."""

_THREAD_COUNT = 8
_DECODE_BATCH_SIZE = 2**14


def compute_checksums(files: list[Location]) -> dict[Location, Checksum]:
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return dict(zip(files, pool.map(lambda file: (file.stat()[0], hash_file(file)), files), strict=True))


def require_size(file: Location, size: int | None, checksum: Checksum | None) -> None:
    """Raise DamagedFileError unless `size` (None for a missing `file`) matches `checksum`.

    Without a checksum, read the Parquet footer, which any truncation removes.
    """
    if size is None:
        raise DamagedFileError(file, "is missing")
    if checksum is None:
        file.count_rows()
    elif size != checksum[0]:
        raise DamagedFileError(file, f"has {size:,} bytes, but was written with {checksum[0]:,}")


def require_content(file: Location, checksum: Checksum | None) -> None:
    """Read all of `file`, and raise DamagedFileError unless it matches `checksum`. Without a digest, decode it."""
    require_size(file, file.stat()[0], checksum)
    if checksum is None or checksum[1] is None:
        for _ in file.read_batches(_DECODE_BATCH_SIZE):
            pass
    elif hash_file(file) != checksum[1]:
        raise DamagedFileError(file, "was modified after it was written")


def find_size_errors(
    files: Iterable[Location], sizes: Mapping[Location, int], checksums: Mapping[Location, Checksum]
) -> list[DamagedFileError]:
    """Return the `require_size` errors of `files`. `sizes` is a directory listing."""
    return _collect_errors(files, lambda file: require_size(file, sizes.get(file), checksums.get(file)))


def find_content_errors(files: Iterable[Location], checksums: Mapping[Location, Checksum]) -> list[DamagedFileError]:
    """Return the `require_content` errors of `files`."""
    return _collect_errors(files, lambda file: require_content(file, checksums.get(file)))


def _collect_errors(files: Iterable[Location], check_file: Callable[[Location], None]) -> list[DamagedFileError]:
    def get_error(file: Location) -> DamagedFileError | None:
        try:
            check_file(file)
        except DamagedFileError as error:
            return error
        except FileNotFoundError:
            return DamagedFileError(file, "is missing")
        return None

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return [error for error in pool.map(get_error, sorted(files)) if error]
