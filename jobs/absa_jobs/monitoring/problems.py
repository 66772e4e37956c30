"""A problem that `absa verify` finds, with the actions that resolve it."""

from collections.abc import Callable
from dataclasses import dataclass

from absa_jobs.storage.location import Location


@dataclass(frozen=True)
class Problem:
    file: Location
    description: str
    """A predicate of `file`, such as "is missing"."""
    repair: Callable[[], object] | None = None
    """Restores `file` without any loss. None if there is no intact copy."""
    accept_loss: Callable[[], object] | None = None
    """Makes the warehouse consistent without `file`."""
    consequence: str = ""
    """What `accept_loss` does or, if there is none, what the user must do."""
