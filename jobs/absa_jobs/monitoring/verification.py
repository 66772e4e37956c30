"""`absa verify`: reads every stored file, and optionally resolves the problems that it finds."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from absa_jobs.monitoring import log_checks, table_checks
from absa_jobs.monitoring.problems import Problem
from absa_jobs.monitoring.status import read_run_summary
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.checksums import find_content_errors

type Check = Callable[[Warehouse], Iterable[Problem]]

_CACHE_FILE_NAMES = ("inbox.json", "label-inbox.json")


@dataclass(frozen=True)
class Finding:
    """A problem and its outcome. The field names are the keys of `absa verify --json`."""

    file: str
    problem: str
    outcome: str
    """`repaired`, `discarded` (by --accept-loss), `repairable` or `unrepairable`."""
    remedy: str = ""

    @property
    def is_resolved(self) -> bool:
        return self.outcome in ("repaired", "discarded")


def verify_warehouse(warehouse: Warehouse, *, repair: bool = False, accept_loss: bool = False) -> list[Finding]:
    """Return the problems of `warehouse`. Write nothing unless `repair` or `accept_loss`, which implies it, is set."""
    repair = repair or accept_loss
    findings: list[Finding] = []
    # Each check reads files that the checks before it restore.
    for check in (
        log_checks.check_commits,
        table_checks.check_data_files,
        table_checks.check_published_files,
        log_checks.check_promotions,
        log_checks.check_model_versions,
        log_checks.check_model_weights,
        log_checks.check_label_batches,
        _check_run_files,
    ):
        resolved_findings: list[Finding] = []
        problems = _run_check(warehouse, check)
        # Accepting a loss turns files of the head into files of an earlier commit, which the next pass finds.
        for _ in range(2 if repair else 0):
            new_findings = [finding for problem in problems if (finding := _resolve_problem(problem, accept_loss))]
            if not new_findings:
                break
            resolved_findings += new_findings
            problems = _run_check(warehouse, check)
        unresolved_findings = {finding.file: finding for finding in map(_describe_unresolved_problem, problems)}
        findings += ({finding.file: finding for finding in reversed(resolved_findings)} | unresolved_findings).values()
    if repair:
        log_checks.create_missing_replicas(warehouse)
    return sorted(findings, key=lambda finding: finding.file)


def format_findings(findings: list[Finding]) -> str:
    lines = [f"{finding.file} {finding.problem}. {finding.remedy}".rstrip() for finding in findings]
    remaining_count = sum(not finding.is_resolved for finding in findings)
    if not findings:
        return "The warehouse is intact."
    resolved_count = len(findings) - remaining_count
    return "\n".join([*lines, f"Problems: {len(findings)} found, {resolved_count} resolved, {remaining_count} left."])


def _run_check(warehouse: Warehouse, check: Check) -> list[Problem]:
    """Return the problems that `check` finds. Repeat it if a concurrent commit may have caused them."""
    while True:
        head_number = warehouse.read_head_number()
        try:
            problems = list(check(warehouse))
        except DamagedFileError as error:
            # Without the head, no table file can be checked. `check_commits` has reported it.
            if error.file != warehouse.commit_log.get_file(head_number):
                raise
            return []
        if not problems or warehouse.read_head_number() == head_number:
            return problems


def _resolve_problem(problem: Problem, accept_loss: bool) -> Finding | None:
    """Run the action for `problem`. Return None if none is permitted, or another damaged file prevents it."""
    try:
        if problem.repair:
            problem.repair()
            return Finding(str(problem.file), problem.description, "repaired", "Repaired.")
        if accept_loss and problem.accept_loss:
            problem.accept_loss()
            return Finding(str(problem.file), problem.description, "discarded", f"--accept-loss {problem.consequence}.")
    except DamagedFileError:
        return None
    return None


def _describe_unresolved_problem(problem: Problem) -> Finding:
    if problem.repair:
        return Finding(str(problem.file), problem.description, "repairable", "`absa verify --repair` restores it.")
    remedy = problem.consequence
    if problem.accept_loss:
        remedy = f"The warehouse has no intact copy. Use a backup, or `absa verify --accept-loss`, which {remedy}."
    return Finding(str(problem.file), problem.description, "unrepairable", remedy)


def _check_run_files(warehouse: Warehouse) -> Iterator[Problem]:
    """Check the run summaries, the inbox caches, and the files from which an interrupted run would resume."""
    for directory in (warehouse.root / "runs").list_directories():
        try:
            read_run_summary(directory)
        except DamagedFileError as error:
            yield Problem(error.file, error.problem, accept_loss=error.file.delete, consequence="deletes this summary")
    for file in filter(_is_invalid_json, (warehouse.root / f"store/{name}" for name in _CACHE_FILE_NAMES)):
        yield Problem(file, "is truncated or invalid", repair=file.delete)
    for directory in warehouse.work_directory.list_directories():
        files = directory.list_files()
        for file in filter(_is_invalid_json, files):
            yield Problem(file, "is truncated or invalid", repair=directory.delete_directory)
        for file_error in find_content_errors((file for file in files if file.name.endswith(".parquet")), {}):
            # A run in progress deletes its own files.
            if file_error.file.is_file():
                yield Problem(file_error.file, file_error.problem, repair=directory.delete_directory)


def _is_invalid_json(file: Location) -> bool:
    """Return whether `file` exists, is named *.json, and cannot be parsed."""
    try:
        if file.name.endswith(".json"):
            json.loads(file.read_bytes())
    except FileNotFoundError:
        return False
    except ValueError:
        return True
    return False
