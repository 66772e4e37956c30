"""Subcommands for labels, retraining and the model registry. None requires Spark or Java."""

import argparse
import dataclasses
import json
import sys
from typing import TYPE_CHECKING, Any

from absa_jobs.cli.options import (
    add_command,
    add_group,
    open_nonempty_warehouse,
    print_error,
    require_positive,
    resolve_config,
)

if TYPE_CHECKING:
    from absa_jobs.labels.store import LabelStore
    from absa_jobs.warehouse.model_registry import ModelRegistry

_CANDIDATE_REJECTED_EXIT_STATUS = 3


def register_commands(subparsers: Any) -> None:
    group = add_group(subparsers, "labels", "Export reviews for labelling, and import their labels.")
    parser = add_command(group, "export", export_for_labelling, "warehouse", "model", "device")
    parser.add_argument("--output", required=True, metavar="DIR")
    parser.add_argument("--tool", choices=["label-studio", "doccano"], default="label-studio")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--language", help="a language code such as zh or en (default: any)")
    parser.add_argument("--source")
    parser = add_command(group, "import", import_labels, "warehouse")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, directories or globs, local or s3://")
    parser.add_argument("--doccano-offsets", choices=["auto", "utf-16", "code-points"], help="default: auto")
    parser.add_argument(
        "--doccano-approved",
        action="store_true",
        help="doccano exported only approved documents, so unchanged predictions are labels too",
    )
    add_command(group, "list", list_labels, "warehouse")
    add_command(group, "withdraw", withdraw_labels, "warehouse").add_argument("batch", type=int, metavar="BATCH")

    parser = add_command(subparsers, "retrain", retrain_on_labels, "warehouse", "device")
    parser.add_argument(
        "--force", action="store_true", help="ignore the minimum count of new labels; the promotion checks still apply"
    )

    group = add_group(subparsers, "models", "Inspect the warehouse's model versions, and select the serving version.")
    add_command(group, "list", list_models, "warehouse")
    parser = add_command(group, "show", show_model, "warehouse")
    parser.add_argument("version", nargs="?", help="default: the serving version")
    parser = add_command(group, "add", add_model, "warehouse")
    parser.add_argument("directory", help="a model directory written by `absa train --save`")
    parser = add_command(group, "promote", promote_model, "warehouse")
    parser.add_argument("version", help="a version such as v2, or 'bundled'")
    add_command(group, "rollback", roll_back_model, "warehouse")


def _open_label_store(options: argparse.Namespace, *, must_exist: bool = True) -> LabelStore:
    from absa_jobs.labels.store import LabelStore
    from absa_jobs.warehouse.catalog import Warehouse

    warehouse = open_nonempty_warehouse(options) if must_exist else Warehouse.open(resolve_config(options).warehouse)
    return LabelStore(warehouse)


def _open_registry(options: argparse.Namespace, *, must_exist: bool = True) -> ModelRegistry:
    from absa_jobs.warehouse.model_registry import ModelRegistry

    return ModelRegistry(_open_label_store(options, must_exist=must_exist).warehouse.models_directory)


def export_for_labelling(options: argparse.Namespace) -> None:
    """Export low-confidence and random reviews for a labelling tool, with predictions and the tool's config."""
    from absa_jobs.labels.export import export_reviews
    from absa_jobs.storage.location import Location

    require_positive("--count", options.count)
    config = resolve_config(options)
    output_directory = Location.parse(options.output)
    filters = {"language": options.language, "source": options.source}
    for file in export_reviews(config, output_directory, options.tool, options.count, **filters):
        print(f"Wrote {file}")


def import_labels(options: argparse.Namespace) -> int:
    """Import Label Studio or doccano exports, the label format, or sentence####[...] lines into the label store."""
    from absa_jobs.ingestion.readers.file_discovery import find_files

    store = _open_label_store(options, must_exist=False)
    doccano_offsets = options.doccano_offsets or resolve_config(options).retrain.doccano_offsets
    exit_status = 0
    for file in find_files(options.inputs):
        batch = store.import_file(file, doccano_offsets, doccano_approved=options.doccano_approved)
        for note in batch.format_notes():
            print(note, file=sys.stderr)
        if batch.refusal:
            print_error(batch.format_summary())
            exit_status = 1
        else:
            print(batch.format_summary())
    return exit_status


def list_labels(options: argparse.Namespace) -> None:
    """List the imported batches, and the sizes of the train, dev and test splits."""
    from absa_jobs.labels.store import assign_split, resolve_current_labels

    batches = _open_label_store(options).read_batches()
    for batch in batches:
        print(f"{batch.number:>4}  {batch.time}  {batch.format_summary()}")
    splits = [assign_split(key) for key in resolve_current_labels(batches)]
    split_sizes = ", ".join(f"{splits.count(split)} {split}" for split in ("train", "dev", "test"))
    print(f"{len(splits)} labelled reviews: {split_sizes}")


def withdraw_labels(options: argparse.Namespace) -> None:
    """Withdraw one batch of labels. Its texts revert to their earlier labels, if any."""
    _open_label_store(options).withdraw_batch(options.batch)
    print(f"Batch {options.batch} is withdrawn.")


def retrain_on_labels(options: argparse.Namespace) -> int:
    """Fine-tune the serving model on the labels, and promote it if it is better. Exit with 3 if it is rejected."""
    from absa_jobs.retraining.workflow import retrain_models

    result = retrain_models(resolve_config(options), options.force)
    print(result.format_summary())
    return _CANDIDATE_REJECTED_EXIT_STATUS if result.has_refusal else 0


def list_models(options: argparse.Namespace) -> None:
    """List every model version with the model_version values of its rows, and mark the serving version."""
    from absa_jobs.analysis.query import format_table
    from absa_jobs.retraining.version_listing import VERSION_COLUMNS, list_version_rows

    print(format_table(VERSION_COLUMNS, list_version_rows(_open_registry(options), resolve_config(options))), end="")


def show_model(options: argparse.Namespace) -> None:
    """Print a version's data fingerprint, config, metrics and failed promotion checks."""
    registry = _open_registry(options)
    version = registry.read_version(options.version) if options.version else registry.read_serving_version()
    comparison_file = registry.get_comparison_file(version.name)
    content = dataclasses.asdict(version) | {"comparison": str(comparison_file) if comparison_file.is_file() else None}
    print(json.dumps(content, ensure_ascii=False, indent=1))


def add_model(options: argparse.Namespace) -> None:
    """Register an extractor as a new version. It does not serve until it is promoted."""
    from absa_jobs.scoring.inference_config import fetch_model
    from absa_models.inference.model_resolution import read_stored_model
    from absa_models.spec import Role

    registry = _open_registry(options, must_exist=False)
    extractor = read_stored_model(str(fetch_model(options.directory)), Role.EXTRACTOR)
    parent = registry.read_serving_version()
    model_paths = [*parent.folders, registry.store_model(extractor.directory)]
    version = registry.add_version(folders=model_paths, parent=parent.name)
    print(f"Added {version.name}.")


def promote_model(options: argparse.Namespace) -> None:
    """Set the serving version, regardless of its promotion checks."""
    _open_registry(options).promote_version(options.version)
    print(f"{options.version} serves from the next run. `absa rescore` applies it to stored reviews.")


def roll_back_model(options: argparse.Namespace) -> None:
    """Restore the previous serving version."""
    print(f"{_open_registry(options).roll_back_promotion()} serves from the next run.")
