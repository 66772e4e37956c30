"""Checks of the numbered logs (commits, label batches, model versions, promotions) and of the models' files."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from absa_jobs.labels.store import LabelStore, parse_batch
from absa_jobs.monitoring.problems import Problem
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.hashing import hash_file, hash_values
from absa_jobs.storage.location import Location
from absa_jobs.storage.numbered_log import NumberedLog
from absa_jobs.warehouse import model_registry
from absa_jobs.warehouse.catalog import LOST_OPERATION, Warehouse
from absa_jobs.warehouse.checksums import compute_checksums
from absa_jobs.warehouse.commits import format_current_time
from absa_jobs.warehouse.model_registry import (
    BUNDLED_VERSION,
    ModelRegistry,
    ModelVersion,
    parse_promotion,
    parse_version,
)


def check_commits(warehouse: Warehouse) -> Iterator[Problem]:
    return _check_log(
        warehouse.commit_log,
        warehouse.read_head_number(),
        warehouse.parse_commit,
        partial(_write_placeholder_commit, warehouse),
        "keeps the published rows, and takes all else from the commit before; repeat any `absa forget` that it made",
    )


def check_label_batches(warehouse: Warehouse) -> Iterator[Problem]:
    store = LabelStore(warehouse)
    return _check_log(
        warehouse.label_log,
        store.get_latest_number(),
        parse_batch,
        store.withdraw_batch,
        "withdraws this batch of labels",
    )


def check_promotions(warehouse: Warehouse) -> Iterator[Problem]:
    log = ModelRegistry(warehouse.models_directory).promotion_log

    def repeat_previous_promotion(number: int) -> None:
        stack = log.read_entry(number - 1, parse_promotion) if number > 1 else [BUNDLED_VERSION]
        log.replace_entry(number, _serialize_promotion(stack))

    return _check_log(log, log.get_latest_number(), parse_promotion, repeat_previous_promotion, "undoes this promotion")


def check_model_versions(warehouse: Warehouse) -> Iterator[Problem]:
    registry = ModelRegistry(warehouse.models_directory)
    return _check_log(
        registry.version_log,
        len(registry.list_version_names()),
        parse_version,
        lambda number: _retire_versions(registry, [f"v{number}"]),
        "retires this model version",
    )


def check_model_weights(warehouse: Warehouse) -> Iterator[Problem]:
    """Compare the files of each registered extractor with the name of their directory, which is their hash."""
    registry = ModelRegistry(warehouse.models_directory)
    version_names: dict[Location, list[str]] = {}
    for name in registry.list_version_names():
        with suppress(DamagedFileError):
            for relative_path in registry.read_version(name).folders:
                version_names.setdefault(registry.root / relative_path, []).append(name)
    for directory, names in version_names.items():
        files = [file for file in directory.list_files() if not file.name.endswith(".partial")]
        if hash_values(*((file.name, hash_file(file)) for file in files)) != directory.name:
            yield Problem(
                directory,
                f"has a missing or modified file of model {', '.join(names)} "
                "(`absa models add` of the original directory restores it)",
                accept_loss=partial(_retire_versions, registry, names),
                consequence=f"retires {', '.join(names)}",
            )


def create_missing_replicas(warehouse: Warehouse) -> None:
    """Write a replica of each intact log entry that has none, such as those of format 1."""
    registry = ModelRegistry(warehouse.models_directory)
    parsers: dict[NumberedLog, Callable[[bytes], object]] = {
        warehouse.commit_log: warehouse.parse_commit,
        warehouse.label_log: parse_batch,
        registry.version_log: parse_version,
        registry.promotion_log: parse_promotion,
    }
    for log, parse in parsers.items():
        replica_files = set(log.replica_directory.list_files())
        for number in log.list_numbers():
            if log.get_replica_file(number) not in replica_files:
                with suppress(DamagedFileError):
                    log.read_entry(number, parse)
                    _rewrite_replica(log, number)


def _check_log(
    log: NumberedLog,
    latest_number: int,
    parse: Callable[[bytes], object],
    replace_lost_entry: Callable[[int], object],
    consequence: str,
) -> Iterator[Problem]:
    for number in range(1, latest_number + 1):
        replica = log.read_replica(number)
        try:
            log.read_entry(number, parse)
        except DamagedFileError as error:
            restore = None if replica is None else partial(log.get_file(number).write_bytes, replica)
            yield Problem(error.file, error.problem, restore, partial(replace_lost_entry, number), consequence)
        else:
            if replica is None and log.get_replica_file(number).is_file() and log.read_replica(number) is None:
                yield Problem(log.get_replica_file(number), "is damaged", partial(_rewrite_replica, log, number))


def _rewrite_replica(log: NumberedLog, number: int) -> None:
    log.get_replica_file(number).delete()
    log.create_replica(number, log.get_file(number).read_bytes())


def _write_placeholder_commit(warehouse: Warehouse, number: int) -> None:
    """Replace the lost commit `number` with the state before it, but with the files of `tables/` if it is published."""
    previous_commit = warehouse.read_commit(number - 1)
    files = previous_commit.files
    checksums = warehouse.read_checksums(number - 1)
    if number == warehouse.read_head_number() and warehouse.read_published_number() in (0, number):
        files = _match_published_files(warehouse, number) or files
        existing_files = [file for path in files.values() if (file := warehouse.root / path).is_file()]
        checksums = compute_checksums(existing_files) | checksums
    commit = replace(
        previous_commit, number=number, time=format_current_time(), operation=LOST_OPERATION, summary={}, files=files
    )
    checksums = {file: checksums[file] for file in warehouse.list_data_files(commit) & checksums.keys()}
    warehouse.commit_log.replace_entry(number, warehouse.serialize_commit(commit, checksums).encode())


def _match_published_files(warehouse: Warehouse, number: int) -> dict[str, str]:
    """Return `Commit.files` for the rows in `tables/`. Add a data file of commit `number` where none has them."""
    files = {}
    for published_file in warehouse.tables_directory.list_files():
        partition_path = published_file.parent.relative_to(warehouse.tables_directory)
        directory = warehouse.data_directory / partition_path
        published_hash = hash_file(published_file)
        data_file = next((file for file in directory.list_files() if hash_file(file) == published_hash), None)
        if data_file is None:
            data_file = directory / f"{number}-{published_hash}.parquet"
            data_file.copy_from(published_file)
        files[partition_path] = data_file.relative_to(warehouse.root)
    return files


def _retire_versions(registry: ModelRegistry, names: list[str]) -> None:
    """Remove `names` from the rollback stack, and replace their entries with rejected versions that have no files."""
    entry_number, stack = registry.read_promotion_state()
    retained_stack = [name for name in stack if name not in names]
    if retained_stack != stack:
        registry.promotion_log.create_entry(entry_number + 1, _serialize_promotion(retained_stack).decode())
    for name in names:
        version = ModelVersion(name, [], refusals=["its files were lost"])
        content = json.dumps({"format_version": model_registry.FORMAT_VERSION, **asdict(version)})
        registry.version_log.replace_entry(int(name.removeprefix("v")), content.encode())


def _serialize_promotion(stack: list[str]) -> bytes:
    return json.dumps({"time": format_current_time(), "stack": stack}).encode()
