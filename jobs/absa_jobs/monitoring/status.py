"""`absa status`: row counts and freshness by source, and the most recent commits and runs."""

from typing import Any

from absa_jobs.analysis.connection import open_connection
from absa_jobs.analysis.query import format_table
from absa_jobs.pipeline.summary import OUTCOMES, RunSummary
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.publishing import compare_published_sizes

_MAX_HISTORY_ENTRIES = 10


def get_status(warehouse: Warehouse) -> dict[str, Any]:
    """Return the JSON-serializable status of `warehouse`, with commits and runs in newest-first order.

    `damage` has a message for each file that the cheap checks find damaged. If a data file is, `sources` is empty.
    """
    head, data_errors, damage = _check_head(warehouse)
    sources = _query_source_statistics(warehouse, head) if head.number and not data_errors else []
    commits = []
    for number in range(head.number, max(head.number - _MAX_HISTORY_ENTRIES, 0), -1):
        try:
            commit = warehouse.read_commit(number)
            commits.append({name: getattr(commit, name) for name in ("number", "time", "operation", "summary")})
        except DamagedFileError as error:
            damage.append(error)
    runs = []
    for directory in (warehouse.root / "runs").list_directories()[::-1][:_MAX_HISTORY_ENTRIES]:
        try:
            runs.append(_describe_run(directory))
        except DamagedFileError as error:
            damage.append(error)
    return {"sources": sources, "commits": commits, "runs": runs, "damage": list(map(str, data_errors + damage))}


def read_run_summary(run_directory: Location) -> RunSummary | None:
    """Return `RunSummary.read(run_directory)`. Raise DamagedFileError if run.json is invalid."""
    try:
        return RunSummary.read(run_directory)
    except ValueError:
        raise DamagedFileError(run_directory / "run.json", "is truncated or invalid") from None


def _check_head(warehouse: Warehouse) -> tuple[Commit, list[DamagedFileError], list[DamagedFileError]]:
    """Return the head, the size errors of its data files, and those of `tables/` if it is published."""
    while True:
        head = warehouse.read_head()
        published_number = warehouse.read_published_number()
        data_errors = warehouse.find_damaged_files(head)
        # Between a commit and its publication, `tables/` still shows an earlier commit.
        is_comparable = not data_errors and published_number in (0, head.number)
        stale_files = compare_published_sizes(warehouse, head) if is_comparable else []
        # A concurrent commit expires and republishes files.
        if warehouse.read_head_number() == head.number:
            problem = f"does not match commit {head.number}"
            return (
                head,
                data_errors,
                [DamagedFileError(file, problem if file.is_file() else "is missing") for file in stale_files],
            )


def _describe_run(run_directory: Location) -> dict[str, Any]:
    """Return the status of one run. Without a summary it is unfinished: in progress or killed, which is no error."""
    run = read_run_summary(run_directory)
    if run is None:
        return {"id": run_directory.name, "state": "unfinished", "commit": None, "counts": {}, "errors": []}
    state = "failed" if run.errors else "ok"
    return {"id": run.id, "state": state, "commit": run.commit, "counts": run.counts, "errors": run.errors}


def _query_source_statistics(warehouse: Warehouse, head: Commit) -> list[dict[str, Any]]:
    with open_connection(warehouse, head) as connection:
        rows = connection.execute(
            "select source, coalesce(reviews, 0), coalesce(quarantined, 0), newest::varchar"
            " from (select source, count(*) reviews, max(review_date) newest from reviews group by 1)"
            " full join (select source, count(*) quarantined from quarantine group by 1) using (source) order by 1"
        ).fetchall()
    statistics = []
    for source, review_count, quarantined_count, newest_review_date in rows:
        dump_dates = [dump["date"] for dump in head.dumps.values() if dump["source"] == source]
        statistics.append(
            {
                "source": source,
                "reviews": review_count,
                "quarantined": quarantined_count,
                "newest_review": newest_review_date,
                "newest_dump": max(dump_dates, default=None),
            }
        )
    return statistics


def format_status(status: dict[str, Any]) -> str:
    """Format the result of `get_status` as three text tables, followed by the runs' errors."""
    count_names = ("read", *OUTCOMES)
    source_rows = [list(source.values()) for source in status["sources"]]
    commit_rows = []
    for commit in status["commits"]:
        detail = ", ".join(f"{key} {value}" for key, value in commit["summary"].items() if key not in count_names)
        commit_rows.append([commit["number"], commit["time"], commit["operation"], detail])
    run_rows = []
    for run in status["runs"]:
        counts = [run["counts"].get(name) for name in count_names]
        run_rows.append([run["id"], run["commit"], *counts, len(run["errors"]), run["state"]])
    sections = [
        format_table(["source", "reviews", "quarantined", "newest review", "newest dump"], source_rows),
        format_table(["commit", "time", "operation", "detail"], commit_rows),
        format_table(["run", "commit", *count_names, "errors", "state"], run_rows),
    ]
    if error_lines := [f"{run['id']}: {error}\n" for run in status["runs"] for error in run["errors"]]:
        sections.append("".join(error_lines))
    return "\n".join(sections)
