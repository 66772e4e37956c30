"""Errors of stored files: damage that is detected on reading, and a full disk."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from absa_schemas.errors import AbsaError

if TYPE_CHECKING:
    from absa_jobs.storage.location import Location


class DamagedFileError(AbsaError):
    """`file` is missing, or does not have the content that was written. `problem` is a predicate: "is missing"."""

    def __init__(self, file: Location, problem: str) -> None:
        super().__init__(file, problem)
        self.file = file
        self.problem = " ".join(problem.split())

    def __str__(self) -> str:
        return f"{self.file} {self.problem}. Run `absa verify --repair`."


@contextmanager
def translate_disk_full_error(path: object) -> Iterator[None]:
    """Re-raise a full disk or an exceeded quota as an AbsaError that names `path`, which is being written."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise AbsaError(
            f"no space left on the device while writing {path}. Free some space, then run the same command again."
        ) from None
