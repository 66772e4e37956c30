"""Subcommands that train a model. Neither requires Spark or Java."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absa_jobs.cli.options import (
    add_command,
    add_reader_options,
    parse_assignment,
    resolve_config,
    resolve_reader_config,
)
from absa_schemas.errors import AbsaError

if TYPE_CHECKING:
    from absa_models.training.config import TrainConfig

_TRAINING_OPTIONS: dict[str, tuple[type, str | None]] = {
    "encoder": (
        str,
        "a Hugging Face name, a directory, conv or subword-conv:NAME (default: by the data's language)",
    ),
    "layers": (int, "the number of encoder layers to keep"),
    "frozen_layers": (int, "the number of bottom encoder layers to freeze (default: 0)"),
    "epochs": (int, "the maximum number of epochs (default: 10)"),
    "patience": (int, "epochs without dev improvement before early stopping (default: 4)"),
    "learning_rate": (float, "the encoder's learning rate"),
    "batch_tokens": (int, None),
    "window": (int, "tokens per input window (default: that of --start-from, else 126)"),
    "complaint_share": (
        float,
        "the threshold multiplier for negative opinions (default: selected on the dev rows)",
    ),
    "seed": (int, None),
}
"""The type and help text of each option that sets the `TrainConfig` field of the same name."""


def register_commands(subparsers: Any) -> None:
    parser = add_command(subparsers, "train", train_on_labels, "device")
    parser.add_argument("--arch", required=True, help="span-pair, or a research model such as asf-gts")
    parser.add_argument("--train", type=Path, nargs="+", required=True, metavar="FILE")
    _add_training_options(parser, dev_help="default: a tenth of --train")

    parser = add_command(subparsers, "distill", distill_teacher, "warehouse", "device")
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="dump files, directories or globs (default: the warehouse)"
    )
    add_reader_options(parser)
    parser.add_argument("--teacher", required=True, metavar="DIR", help="an extractor's directory, local or s3://")
    parser.add_argument("--train", type=Path, nargs="+", default=[], metavar="FILE", help="additional labelled rows")
    parser.add_argument("--max-reviews", type=int, default=100_000, help="(default: %(default)s)")
    _add_training_options(parser, dev_help="default: the teacher's predictions on a tenth of the reviews")


def _add_training_options(parser: argparse.ArgumentParser, dev_help: str) -> None:
    parser.add_argument("--dev", type=Path, nargs="+", default=[], metavar="FILE", help=dev_help)
    parser.add_argument(
        "--save",
        type=Path,
        required=True,
        metavar="DIR",
        help="the output directory; a rerun resumes from its checkpoint",
    )
    parser.add_argument("--start-from", metavar="MODEL", help="a model directory to fine-tune, or 'bundled'")
    for name, (option_type, help_text) in _TRAINING_OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=option_type, help=help_text)
    parser.add_argument("--set", type=parse_assignment, action="append", default=[], metavar="SETTING=VALUE")
    parser.add_argument("--keep-last", action="store_true", help="save the last epoch instead of the best on dev")
    parser.add_argument("--keep-checkpoint", action="store_true", help="keep the checkpoint, which has float32 weights")


def _build_train_config(architecture: str, options: argparse.Namespace) -> TrainConfig:
    from absa_jobs.scoring.inference_config import fetch_model
    from absa_models.training.config import TrainConfig

    option_values = {name: getattr(options, name) for name in _TRAINING_OPTIONS}
    from absa_jobs.storage.location import Location
    from absa_jobs.warehouse.output_paths import require_outside_warehouse

    require_outside_warehouse(Location.parse(options.save))
    return TrainConfig(
        architecture,
        tuple(options.train),
        options.save,
        tuple(options.dev),
        start_from=fetch_model(options.start_from),
        device=resolve_config(options).device,
        settings=dict(options.set),
        keep_last=options.keep_last,
        keep_checkpoint=options.keep_checkpoint,
        **{name: value for name, value in option_values.items() if value is not None},
    )


def train_on_labels(options: argparse.Namespace) -> None:
    """Train a model on labelled rows."""
    from absa_models.training.trainer import train_model

    spec = train_model(_build_train_config(options.arch, options))
    print(f"Saved {spec.version} to {options.save}, with a dev score of {spec.training['dev_score']:.4f}")


def distill_teacher(options: argparse.Namespace) -> None:
    """Distill a large extractor into a small, fast one, using unlabelled reviews."""
    from absa_jobs.retraining.corpus import load_review_texts
    from absa_jobs.scoring.inference_config import fetch_model
    from absa_models.inference.model_resolution import is_bundled, read_stored_model
    from absa_models.training.distillation import STUDENT_ARCHITECTURE, distill_model

    if options.max_reviews < 1:
        raise AbsaError(f"--max-reviews must be at least 1, not {options.max_reviews}.")
    if is_bundled(options.teacher):
        raise AbsaError(
            "the bundled models are already distilled. Set --teacher to a directory written by `absa train --save`."
        )
    teacher = read_stored_model(str(fetch_model(options.teacher)))
    train_config = _build_train_config(STUDENT_ARCHITECTURE, options)
    languages = teacher.spec.languages
    reviews = load_review_texts(
        resolve_reader_config(options), options.inputs, languages, options.max_reviews, options.source
    )
    spec = distill_model(teacher.directory, reviews, train_config)
    metric_name = "a dev score" if options.dev else "an F1 against the teacher"
    print(f"Saved {spec.version} to {options.save}, with {metric_name} of {spec.training['dev_score']:.4f}")
