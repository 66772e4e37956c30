"""Training data and configs for the English teacher and student."""

from pathlib import Path

from absa_models.training.config import TrainConfig
from recipes.files import Row, read_synthetic_rows, read_training_rows, write_rows
from recipes.shared_settings import MINILM, SPAN_SETTINGS, TEACHER_SETTINGS, label_by_rating

_WINDOW_SIZE = 190
_MAX_UNLABELLED_LENGTH = 2000


def prepare_teacher(data_directory: Path, output_directory: Path) -> TrainConfig:
    """Write the teacher's label files and return its config."""
    return TrainConfig(
        "span-pair",
        (write_rows("en-teacher", _read_labelled_rows(data_directory)),),
        output_directory,
        dev=(data_directory / "rich/en/dev.jsonl.gz",),
        encoder="FacebookAI/roberta-large",
        epochs=4,
        learning_rate=3e-5,
        batch_tokens=2048,
        window=_WINDOW_SIZE,
        settings=TEACHER_SETTINGS,
        keep_last=True,
        export_graph=False,
    )


def prepare_student(data_directory: Path, output_directory: Path) -> tuple[list[str], TrainConfig]:
    """Write the student's label files. Return the texts for the teacher to label, and the student's config."""
    labelled_rows = _read_labelled_rows(data_directory)
    rated_rows = read_training_rows(data_directory, "unlabelled/en")
    rated_rows = [row for row in rated_rows if len(row["text"]) <= _MAX_UNLABELLED_LENGTH]
    config = TrainConfig(
        "span-pair",
        (write_rows("en-student", label_by_rating(rated_rows) + labelled_rows + read_synthetic_rows("en")),),
        output_directory,
        dev=(data_directory / "rich/en/dev.jsonl.gz",),
        encoder=f"subword-conv:{MINILM}",
        epochs=20,
        patience=20,
        learning_rate=4e-3,
        batch_tokens=16384,
        window=_WINDOW_SIZE,
        settings=SPAN_SETTINGS,
        keep_last=True,
    )
    return [row["text"] for row in labelled_rows + rated_rows], config


def _read_labelled_rows(data_directory: Path) -> list[Row]:
    return read_training_rows(data_directory, "rich/en/train") + read_synthetic_rows("en")
