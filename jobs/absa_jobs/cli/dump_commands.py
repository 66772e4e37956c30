"""Subcommands that preview, publish and rescore reviews, and that name sources and products."""

import argparse
import sys
from datetime import date
from typing import TYPE_CHECKING, Any

from absa_jobs.cli.options import (
    MODEL_OPTIONS,
    add_command,
    add_group,
    add_reader_options,
    get_reader_settings,
    open_warehouse,
    parse_assignment,
    print_error,
    resolve_config,
    resolve_reader_config,
)

if TYPE_CHECKING:
    from absa_jobs.pipeline.summary import RunSummary


def register_commands(subparsers: Any) -> None:
    run_parser = add_command(subparsers, "run", publish_dumps, "warehouse", *MODEL_OPTIONS, "master")
    run_parser.add_argument(
        "--dump-date", type=_parse_date, help="default: a date in the file's name, else the newest date in the file"
    )
    run_parser.add_argument(
        "--reset-options", action="store_true", help="discard the options that are remembered for these files"
    )
    preview_parser = add_command(subparsers, "preview", preview_dumps)
    preview_parser.add_argument("--rows", type=int, default=10, help="the number of records to show (default: 10)")
    for parser in (run_parser, preview_parser):
        parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, directories or globs, local or s3://")
        add_reader_options(parser)
    add_command(subparsers, "rescore", rescore_reviews, "warehouse", *MODEL_OPTIONS, "master")

    source_commands = add_group(subparsers, "sources", "Manage the sources of a warehouse.")
    rename_parser = add_command(source_commands, "rename", rename_source, "warehouse", *MODEL_OPTIONS, "master")
    rename_parser.add_argument("old_name", metavar="OLD")
    rename_parser.add_argument("new_name", metavar="NEW")
    product_commands = add_group(subparsers, "products", "Manage the names of products.")
    import_parser = add_command(product_commands, "import", import_products, "warehouse")
    import_parser.add_argument("file", metavar="FILE", help="a table of product ids and names, local or s3://")
    import_parser.add_argument("--source", help="the shop or platform (default: the warehouse's only source)")
    import_parser.add_argument(
        "--column",
        type=parse_assignment,
        action="append",
        default=[],
        metavar="FIELD=HEADER",
        help="the header of product_id or of product_name",
    )


def _parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected YYYY-MM-DD, not {text!r}") from None


def publish_dumps(options: argparse.Namespace) -> int:
    """Read, validate and score dumps, and publish them to a warehouse."""
    from absa_jobs.pipeline import stages
    from absa_jobs.pipeline.dump_resolution import ReaderOptions

    config = resolve_config(options)
    reader_options = ReaderOptions(get_reader_settings(options), options.reset_options)
    return _print_summary(
        stages.run_pipeline(options.inputs, config, options.source, options.dump_date, reader_options)
    )


def rename_source(options: argparse.Namespace) -> None:
    """Give a source another name, or merge it into an existing source."""
    from absa_jobs.pipeline import source_renaming

    summary = source_renaming.rename_source(resolve_config(options), options.old_name, options.new_name)
    print(f"Commit {summary.commit} moved {summary.counts['moved']:,} reviews to {options.new_name}.")
    for note in summary.notes:
        print(f"note: {note}", file=sys.stderr)


def import_products(options: argparse.Namespace) -> None:
    """Add the names in a product catalogue to the table `products`."""
    from absa_jobs.pipeline.product_catalog import import_catalog
    from absa_jobs.storage.location import Location

    file = Location.parse(options.file)
    source, product_count = import_catalog(open_warehouse(options), file, options.source, dict(options.column))
    print(f"{product_count:,} products of {source} are named from {file.name}.")


def rescore_reviews(options: argparse.Namespace) -> int:
    """Score the stored reviews with another model, in one commit."""
    from absa_jobs.pipeline import stages

    return _print_summary(stages.rescore_warehouse(resolve_config(options)))


def preview_dumps(options: argparse.Namespace) -> None:
    """Show how dumps would be parsed."""
    from absa_jobs.ingestion.preview import preview_dump
    from absa_jobs.ingestion.readers.dumps import resolve_source
    from absa_jobs.ingestion.readers.file_discovery import find_dump_files

    config = resolve_reader_config(options)
    notes: list[str] = []
    files = find_dump_files(options.inputs, notes=notes)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    for file in files:
        source = options.source or resolve_source(file, config)
        print(preview_dump(file, source, config.sources[source], options.rows))


def _print_summary(summary: RunSummary) -> int:
    """Print the notes, counts and errors of `summary`. Return the exit status."""
    for note in summary.notes:
        print(f"note: {note}", file=sys.stderr)
    print(summary.format_summary())
    tables_directory = f"{summary.config['warehouse'].rstrip('/')}/tables"
    if summary.commit:
        print(f"\nCommit {summary.commit} is in {tables_directory}", flush=True)
    else:
        print("\nThe tables are unchanged.", flush=True)
    for error in summary.errors:
        print_error(error)
    return 1 if summary.errors else 0
