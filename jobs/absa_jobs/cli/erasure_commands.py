"""The subcommand that erases reviews. It requires neither Spark nor Java."""

import argparse
from typing import Any

from absa_jobs.cli.options import add_command, open_warehouse, print_error
from absa_schemas.errors import AbsaError


def register_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "forget", erase_stored_reviews, "warehouse")
    parser.add_argument("keys", nargs="*", metavar="KEY", help="a review_key or a quarantine_id")
    parser.add_argument("--review-id", action="append", default=[], help="the review's id in its dump")
    parser.add_argument("--source", help="select among the reviews of this source only")
    parser.add_argument("--product-id", help="select among the reviews of this product only")


def erase_stored_reviews(options: argparse.Namespace) -> int:
    """Erase reviews permanently. Earlier commits cannot be restored afterwards."""
    from absa_jobs.warehouse.erasure import erase_reviews

    keys = [key.strip() for key in options.keys]
    review_ids = [review_id.strip() for review_id in options.review_id]
    if not keys and not review_ids:
        raise AbsaError("no reviews are specified. Pass KEY arguments or --review-id.")
    result = erase_reviews(open_warehouse(options), keys, review_ids, options.source, options.product_id)
    for message in result.errors:
        print_error(message)
    if summary := result.format_summary():
        print(summary)
    return 1 if result.errors else 0
