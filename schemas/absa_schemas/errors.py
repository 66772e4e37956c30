"""The exception for errors that a user can correct, and the format version check."""


class AbsaError(Exception):
    """A user error. The message states the cause and the fix. The CLI prints it without a traceback."""


def require_format(format_version: int, max_format_version: int, subject: object) -> None:
    """Raise AbsaError if `format_version` exceeds `max_format_version`. `subject` names the data in the message."""
    if format_version > max_format_version:
        raise AbsaError(
            f"{subject} has format {format_version}; this release reads up to {max_format_version}. "
            "Upgrade absa-pipeline."
        )
