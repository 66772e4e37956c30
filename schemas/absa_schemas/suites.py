"""The Great Expectations suites: the only definition of which data is rejected, flagged or stopped.

Each expectation's `meta` gives its `name` and its `action`.
"""

from typing import Any

import great_expectations as gx
from great_expectations import expectations as gxe

MAX_TEXT_LENGTH = 20_000
_GARBLED_REGEX = (
    r"\ufffd.*\ufffd.*\ufffd|锟斤拷|(?:[ÃÂâãäåæçèé][\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]{1,2}){3}|^[?\s]{8,}$"
)


def _build_metadata(name: str, action: str, description: str) -> dict[str, Any]:
    """Return the `meta` and `description` keyword arguments of an expectation."""
    return {"meta": {"name": name, "action": action}, "description": description}


def build_row_suite() -> gx.ExpectationSuite:
    """Return the suite for cleaned rows. A row that fails is quarantined, or kept with a flag."""
    return gx.ExpectationSuite(
        "rows",
        [
            gxe.ExpectColumnValuesToBeNull(
                column="problem",
                **_build_metadata("malformed", "quarantine", "A record is valid JSON, or matches the header."),
            ),
            gxe.ExpectColumnValueLengthsToBeBetween(
                column="text", min_value=1, **_build_metadata("no_text", "quarantine", "A review has text.")
            ),
            gxe.ExpectColumnValueLengthsToBeBetween(
                column="text",
                max_value=MAX_TEXT_LENGTH,
                **_build_metadata("text_too_long", "quarantine", f"A text has at most {MAX_TEXT_LENGTH:,} characters."),
            ),
            gxe.ExpectColumnValuesToNotMatchRegex(
                column="text_prefix",
                regex=_GARBLED_REGEX,
                **_build_metadata("garbled", "flag", "A text has no encoding errors."),
            ),
            gxe.ExpectColumnValuesToBeBetween(
                column="rating",
                min_value=1,
                max_value=5,
                **_build_metadata("bad_rating", "flag", "A rating is 1 to 5 stars."),
            ),
            gxe.ExpectColumnValuesToBeBetween(
                column="year",
                min_value=1990,
                max_value=2100,
                **_build_metadata("bad_date", "flag", "A date can be parsed and is between 1990 and 2100."),
            ),
        ],
    )


def build_dump_suite(max_rejected_share: float, max_garbled_share: float) -> gx.ExpectationSuite:
    """Return the suite for a table with one row of metrics for each dump.

    A dump that fails is rejected entirely, or published with a warning.
    """
    return gx.ExpectationSuite(
        "dumps",
        [
            gxe.ExpectColumnValuesToBeBetween(
                column="rejected_share",
                max_value=max_rejected_share,
                **_build_metadata(
                    "rejected_share",
                    "stop",
                    f"At most {max_rejected_share:.0%} of the rows may be malformed or too long. "
                    "Inspect the file with `absa preview`, or increase gate.max_rejected_share.",
                ),
            ),
            gxe.ExpectColumnValuesToBeBetween(
                column="garbled_share",
                max_value=max_garbled_share,
                **_build_metadata(
                    "garbled_share",
                    "stop",
                    f"At most {max_garbled_share:.0%} of the texts may be garbled. "
                    "Set the file's --encoding, export it again, or increase gate.max_garbled_share.",
                ),
            ),
            gxe.ExpectColumnValuesToBeBetween(
                column="empty_share",
                max_value=1,
                strict_max=True,
                **_build_metadata(
                    "empty_share",
                    "stop",
                    "At least one row must have text. Select the text column with --column text=.",
                ),
            ),
            gxe.ExpectColumnValuesToBeBetween(
                column="id_conflicts",
                min_value=0,
                max_value=0,
                **_build_metadata(
                    "id_conflicts",
                    "stop",
                    "Its ids overlap another dump's, but in only one of them do they look like row numbers. Run all of "
                    "them with --column review_id=HEADER if those are real ids, or with --column review_id= if not.",
                ),
            ),
            gxe.ExpectColumnValuesToBeBetween(
                column="volume_ratio",
                min_value=0.25,
                max_value=4,
                **_build_metadata(
                    "volume_ratio", "warn", "A dump date has between 0.25 and 4 times the source's baseline row count."
                ),
            ),
        ],
    )


OUTPUT_VIOLATIONS = {
    "repeated_keys": "Each review_key is unique.",
    "miscounted_reviews": "A partition's review count equals its previous count plus the new reviews.",
    "orphans": "Each opinion references an aspect. Each aspect references a review and has one polarity.",
    "missed_offsets": "Offsets lie within the review's text.",
    "bad_probabilities": "Probabilities sum to 1.",
}


def build_output_suite() -> gx.ExpectationSuite:
    """Return the suite for a table with one row of violation counts for each partition to be committed."""
    return gx.ExpectationSuite(
        "output",
        [
            gxe.ExpectColumnValuesToBeBetween(
                column=name, min_value=0, max_value=0, **_build_metadata(name, "stop", description)
            )
            for name, description in OUTPUT_VIOLATIONS.items()
        ],
    )
