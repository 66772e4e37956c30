"""`absa sources rename`: moves every review of a source to another name, in one commit. Keys do not change."""

from collections import Counter
from typing import Any

from absa_jobs.config import Config, SourceConfig, validate_source_name
from absa_jobs.ingestion.readers.dumps import compute_dump_key
from absa_jobs.merge.matching import Matcher
from absa_jobs.merge.products import read_products, write_products
from absa_jobs.merge.quarantine import QuarantineUpdate
from absa_jobs.pipeline.context import RunContext
from absa_jobs.pipeline.dump_commit import write_quarantine
from absa_jobs.pipeline.dump_resolution import add_format_1_dates, is_format_1_entry
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.spark.settings import validate_spark_settings
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_schemas.errors import AbsaError


def rename_source(config: Config, old_name: str, new_name: str) -> RunSummary:
    """Rename the source `old_name`. If `new_name` exists, a review that both sources have is stored once."""
    validate_source_name(new_name)
    context = RunContext.create(config, Warehouse.open(config.warehouse, must_exist=True))
    _validate_names(context.warehouse.read_head(), old_name, new_name)
    validate_spark_settings(config)
    work_directory = context.warehouse.work_directory / hash_values("rename", old_name, new_name)
    with context.finalize_run():
        while context.summary.commit is None:
            with context.attempt_commit() as base:
                _validate_names(base, old_name, new_name)
                _try_rename(context, base, old_name, new_name, work_directory)
        work_directory.delete_directory()
        context.summary.notes.append(f"later dumps of {old_name} will also be stored under {new_name}")
    return context.summary


def _validate_names(head: Commit, old_name: str, new_name: str) -> None:
    sources = sorted({entry["source"] for entry in head.dumps.values()})
    if old_name not in sources:
        raise AbsaError(f"there is no source {old_name}. The warehouse has: {', '.join(sources) or 'none'}.")
    if old_name == new_name:
        raise AbsaError(f"the source is already named {new_name}.")
    # Stored keys were computed from that name, so another source under it could produce the same keys.
    if (current_name := head.renamed_sources.get(new_name, old_name)) != old_name:
        raise AbsaError(f"{new_name} is a former name of the source {current_name}. Choose another name.")


def _try_rename(context: RunContext, base: Commit, old_name: str, new_name: str, work_directory: Location) -> None:
    warehouse = context.warehouse
    base = add_format_1_dates(warehouse, base)
    change_source, _ = context.match_rows(Matcher(warehouse, base, [], (old_name, new_name)), work_directory)
    merge_result = context.score_and_merge(base, change_source, work_directory)
    old_file = warehouse.get_data_file(base, "quarantine", f"source={old_name}")
    failed_rows = [table for _, table in merge_result.failed_rows]
    # A file that both sources have also has the same rejected rows in both.
    moved_dump_ids = [entry["origin"] for entry in base.dumps.values() if entry["source"] == old_name]
    update = QuarantineUpdate(f"source={new_name}", moved_dump_ids, [], [old_file] if old_file else [], failed_rows)
    write_quarantine(context, base, [update], merge_result)
    merge_result.files |= write_products(warehouse, base, new_name, [read_products(warehouse, base, old_name)])
    merge_result.removed_paths += [path for path in base.files if path.split("/")[1] == f"source={old_name}"]
    files = (warehouse.get_data_file(base, "reviews", name) for name in base.list_partitions(source=old_name))
    counts = Counter(moved=sum(file.count_rows() for file in files if file))
    context.commit_changes(base, "rename", merge_result, counts, **_rename_commit_fields(base, old_name, new_name))


def _rename_commit_fields(base: Commit, old_name: str, new_name: str) -> dict[str, Any]:
    """Return the fields of `base` that name a source, with `old_name` replaced by `new_name`."""
    dumps = {}
    for key, entry in base.dumps.items():
        if entry["source"] != old_name:
            dumps[key] = entry
        elif is_format_1_entry(entry):
            dumps[key] = entry | {"source": new_name}
        else:
            new_key = compute_dump_key(entry["content_id"], new_name, SourceConfig.model_validate(entry["settings"]))
            dumps[new_key] = entry | {"source": new_name}
    renamed_sources = {
        name: new_name if target == old_name else target for name, target in base.renamed_sources.items()
    }
    renamed_sources[old_name] = new_name
    renamed_sources.pop(new_name, None)
    earlier_sources = dict(base.earlier_sources)
    earlier_sources[new_name] = sorted(
        {*base.list_source_names(old_name), *base.list_source_names(new_name)} - {new_name}
    )
    earlier_sources.pop(old_name, None)
    timezones = dict(base.timezones)
    if timezone := timezones.pop(old_name, None):
        timezones.setdefault(new_name, timezone)
    # The merged source has another comparison window, which the next run must check.
    return {
        "dumps": dumps,
        "renamed_sources": renamed_sources,
        "earlier_sources": earlier_sources,
        "timezones": timezones,
        "model_versions": {},
    }
