"""Subcommands for queries, reports and the taxonomy. None requires Spark or Java."""

import argparse
import sys
from pathlib import Path
from typing import Any

from absa_jobs.cli.options import add_command, add_group, open_warehouse, require_positive, resolve_config
from absa_schemas.errors import AbsaError


def register_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "query", query_warehouse, "warehouse")
    parser.add_argument("sql", metavar="SQL")
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")
    parser.add_argument("--commit", type=int, help="the commit number to query (default: the latest)")

    parser = add_command(subparsers, "report", generate_report, "warehouse")
    parser.add_argument("--output", required=True, metavar="FILE.html")
    parser.add_argument(
        "--language", choices=["en", "zh"], help="the report's language (default: that of most reviews)"
    )

    parser = add_command(subparsers, "schema", print_schema, "warehouse")
    parser.add_argument("--format", choices=["markdown", "athena", "spark"], default="markdown")

    group = add_group(subparsers, "taxonomy", "Inspect or replace the category taxonomy.")
    add_command(group, "show", print_taxonomy, "warehouse")
    add_command(group, "apply", apply_taxonomy_file, "warehouse").add_argument("file", type=Path)
    add_command(group, "unmapped", list_unmapped_terms, "warehouse").add_argument("--count", type=int, default=50)


def query_warehouse(options: argparse.Namespace) -> None:
    """Run SQL over one commit's tables and the predefined views."""
    from absa_jobs.analysis.query import run_query

    run_query(open_warehouse(options), options.sql, options.format, sys.stdout, options.commit)


def generate_report(options: argparse.Namespace) -> None:
    """Write the report as one self-contained HTML file."""
    from absa_jobs.dashboard.report import write_report
    from absa_jobs.storage.location import Location
    from absa_jobs.warehouse.output_paths import require_outside_warehouse

    output_file = Location.parse(options.output)
    warehouse = open_warehouse(options)
    if output_file != warehouse.report_file:
        require_outside_warehouse(output_file)
    language = options.language or resolve_config(options).report_language
    if alert := write_report(warehouse, output_file, language):
        print(alert, end="\n\n")
    print(f"The report is {output_file}")


def print_schema(options: argparse.Namespace) -> None:
    """Describe the tables' columns, or print their DDL for Athena or Spark SQL."""
    from absa_schemas.reference import render_ddl, render_markdown

    if options.format == "markdown":
        print(render_markdown(), end="")
    else:
        print(render_ddl(options.format, str(open_warehouse(options).root)), end="")


def print_taxonomy(options: argparse.Namespace) -> None:
    """Print the warehouse's taxonomy as TOML."""
    print(open_warehouse(options).read_head().taxonomy, end="")


def apply_taxonomy_file(options: argparse.Namespace) -> None:
    """Apply a taxonomy file to all stored and future reviews, without running the model."""
    from absa_jobs.topics.recategorization import apply_taxonomy

    try:
        taxonomy_text = options.file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise AbsaError(f"{options.file} is not UTF-8. Save it as UTF-8.") from None
    commit = apply_taxonomy(open_warehouse(options), taxonomy_text)
    print(f"Commit {commit.number} has the new categories." if commit else "The warehouse has this taxonomy already.")


def list_unmapped_terms(options: argparse.Namespace) -> None:
    """List the most frequent aspect terms that are not in the taxonomy, with their predicted category."""
    from absa_jobs.analysis.query import run_query

    require_positive("--count", options.count)
    run_query(open_warehouse(options), f"from unmapped_terms limit {options.count}", "table", sys.stdout)
