"""Subcommands that run inference. Neither requires Spark or Java."""

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from absa_jobs.cli.options import MODEL_OPTIONS, add_command, resolve_config
from absa_schemas.errors import AbsaError

_PREDICT_BATCH_SIZE = 20_000


def register_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "predict", predict_opinions, "warehouse", *MODEL_OPTIONS)
    parser.add_argument("texts", nargs="*", metavar="TEXT")
    parser.add_argument("--input", type=Path, help='JSON Lines, optionally gzipped, with a "text" key in each record')

    parser = add_command(subparsers, "evaluate", evaluate_on_labels, "warehouse", "model", "device")
    parser.add_argument("file", type=Path, help="labelled rows")
    parser.add_argument("--json", action="store_true")


def predict_opinions(options: argparse.Namespace) -> None:
    """Print the predicted opinions of each text, as JSON Lines."""
    from absa_jobs.scoring.inference_config import InferenceConfig
    from absa_schemas.labels import read_records

    if not options.texts and not options.input:
        raise AbsaError("no input. Pass texts as arguments, or a file with --input.")
    model = InferenceConfig.from_config(resolve_config(options)).load_model()

    def iter_input_records() -> Iterator[dict[str, Any]]:
        yield from ({"text": text} for text in options.texts)
        if options.input:
            yield from (record for _, record in read_records(options.input))

    records = iter_input_records()
    while batch := list(islice(records, _PREDICT_BATCH_SIZE)):
        predictions = model.predict(record["text"] for record in batch)
        for record, prediction in zip(batch, predictions, strict=True):
            print(json.dumps(record | prediction, ensure_ascii=False))


def evaluate_on_labels(options: argparse.Namespace) -> None:
    """Evaluate a model on labelled rows, through the production inference path."""
    from absa_jobs.scoring.inference_config import fetch_model, resolve_extractor_paths
    from absa_models.evaluation.evaluator import evaluate_model

    config = resolve_config(options)
    model_paths = [str(fetch_model(path)) for path in resolve_extractor_paths(config)]
    # A single path may hold a model of any role, whereas a list holds extractors.
    metrics = evaluate_model(model_paths[0] if len(model_paths) == 1 else model_paths, options.file, config.device)
    print(json.dumps(metrics) if options.json else "\n".join(_format_metric_lines(metrics)))


def _format_metric(value: float | None) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, int) else f"{value:.4f}"


def _format_metric_lines(metrics: dict[str, Any]) -> Iterator[str]:
    """Yield one line per overall metric, then a table with one row per slice."""
    for name, value in metrics.items():
        if name != "slices":
            yield f"{name:<27} {_format_metric(value)}"
    if "slices" in metrics:
        columns = ("rows", "f1", "found", "silent")
        yield f"\n{'slice':<18}" + "".join(f"{column:>8}" for column in columns)
        for name, slice_metrics in metrics["slices"].items():
            cells = "".join(f"{_format_metric(slice_metrics.get(column)):>8}" for column in columns)
            yield f"{name:<18}{cells}".rstrip()
