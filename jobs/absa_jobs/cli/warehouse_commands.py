"""Subcommands that inspect and maintain a warehouse. None requires Spark or Java."""

import argparse
import json
from typing import Any

from absa_jobs.cli.options import (
    add_command,
    open_nonempty_warehouse,
    open_warehouse,
    print_error,
    require_positive,
    resolve_config,
)


def register_commands(subparsers: Any) -> None:
    add_command(subparsers, "status", print_status, "warehouse").add_argument("--json", action="store_true")
    add_command(subparsers, "quarantine", print_quarantine, "warehouse").add_argument("--source", default="default")

    parser = add_command(subparsers, "verify", verify_files, "warehouse")
    parser.add_argument("--repair", action="store_true", help="restore each file that has an intact copy")
    parser.add_argument("--accept-loss", action="store_true", help="repair, and discard what has no intact copy")
    parser.add_argument("--json", action="store_true")

    parser = add_command(subparsers, "rollback", roll_back_warehouse, "warehouse")
    parser.add_argument("--to", type=int, metavar="COMMIT", help="default: undo the last change")

    parser = add_command(subparsers, "clean", delete_expired_files, "warehouse")
    parser.add_argument("--keep", type=int, metavar="COMMITS", help="default: keep_commits in absa.toml, else 10")


def print_status(options: argparse.Namespace) -> int:
    """Show counts and freshness by source, and the latest commits and runs."""
    from absa_jobs.monitoring.status import format_status, get_status
    from absa_jobs.warehouse.catalog import Warehouse

    warehouse = Warehouse.open(resolve_config(options).warehouse)
    # `open_warehouse` requires a commit. If every run failed there is none, but the runs must still be listed.
    if not (warehouse.root / "runs").list_directories():
        warehouse = open_warehouse(options)
    status = get_status(warehouse)
    print(json.dumps(status, ensure_ascii=False) if options.json else format_status(status).rstrip())
    for message in status["damage"]:
        print_error(message)
    return 1 if status["damage"] else 0


def verify_files(options: argparse.Namespace) -> int:
    """Read every file of the warehouse, and list those that are missing or damaged."""
    from absa_jobs.monitoring.verification import format_findings, verify_warehouse

    warehouse = open_nonempty_warehouse(options, allow_damage=True)
    findings = verify_warehouse(warehouse, repair=options.repair, accept_loss=options.accept_loss)
    print(json.dumps(list(map(vars, findings)), ensure_ascii=False) if options.json else format_findings(findings))
    return 0 if all(finding.is_resolved for finding in findings) else 1


def print_quarantine(options: argparse.Namespace) -> None:
    """Print a source's rejected records as JSON Lines, to correct and resubmit."""
    from absa_jobs.merge.quarantine import export_quarantine

    for line in export_quarantine(open_warehouse(options), options.source):
        print(line)


def roll_back_warehouse(options: argparse.Namespace) -> None:
    """Restore the tables of an earlier commit."""
    from absa_jobs.warehouse.maintenance import roll_back_commit

    commit = roll_back_commit(open_warehouse(options), options.to)
    print(f"Commit {commit.number} restores commit {commit.summary['to']}.")


def delete_expired_files(options: argparse.Namespace) -> None:
    """Delete the files that only expired commits reference. Every run also does this."""
    from absa_jobs.warehouse.maintenance import expire_commits

    keep_count = resolve_config(options).keep_commits if options.keep is None else options.keep
    require_positive("--keep", keep_count)
    print(f"Deleted {expire_commits(open_warehouse(options), keep_count)} files.")
