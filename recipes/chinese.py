"""Training data and configs for the Chinese teacher and student.

Two sets of labels differ in style. People labelled the contest sets with short spans, and a model labelled the rich
set with complete opinions, categories, topics and safety flags. A first model learns the contest style and shortens
the rich spans to it, so that the teacher can learn from both sets.
"""

from pathlib import Path

from absa_models.spec import SPEC_FILE
from absa_models.training.config import TrainConfig
from absa_models.training.trainer import train_model
from absa_schemas.labels import read_records
from recipes.files import (
    BUILD_DIRECTORY,
    Row,
    join_stored_labels,
    read_rows,
    read_synthetic_rows,
    read_training_rows,
    write_rows,
)
from recipes.shared_settings import SPAN_SETTINGS, TEACHER_SETTINGS, label_by_rating
from recipes.span_style import restyle_rows

BERT_ENCODER = "google-bert/bert-base-chinese"
_LAPTOP_WEIGHT = 4
_MAX_UNLABELLED_LENGTH = 300


def prepare_teacher(data_directory: Path, output_directory: Path) -> TrainConfig:
    """Train the style model, write the teacher's label files and return the teacher's config."""
    rows = _read_contest_rows(data_directory) + _read_restyled_rows(data_directory, output_directory.parent)
    return TrainConfig(
        "span-pair",
        (write_rows("zh-teacher", rows),),
        output_directory,
        dev=(_write_dev_file(data_directory),),
        encoder=BERT_ENCODER,
        epochs=5,
        learning_rate=6e-5,
        batch_tokens=3072,
        settings=TEACHER_SETTINGS,
        keep_last=True,
        export_graph=False,
    )


def prepare_student(data_directory: Path, output_directory: Path) -> tuple[list[str], TrainConfig]:
    """Write the student's label files. Return the texts for the teacher to label, and the student's config."""
    labelled_rows = [row for _, row in read_records(BUILD_DIRECTORY / "zh-teacher.jsonl")]
    shopping_rows = read_training_rows(data_directory, "reviews/zh-shopping/train")
    rated_rows = read_training_rows(data_directory, "unlabelled/zh-rated")
    polarity_rows = [{"text": row["text"], "polarity": row["polarity"]} for row in shopping_rows]
    polarity_rows += label_by_rating(rated_rows)
    other_rows = read_training_rows(data_directory, "unlabelled/zh")
    other_rows += read_training_rows(data_directory, "triplets/zh-mixed/train")
    other_rows += read_synthetic_rows("zh-short-spans")
    texts = [row["text"] for row in labelled_rows + shopping_rows + rated_rows + other_rows]
    config = TrainConfig(
        "span-pair",
        (write_rows("zh-student", polarity_rows + list(map(_add_unanimous_polarity, labelled_rows))),),
        output_directory,
        dev=(_write_dev_file(data_directory),),
        encoder=f"conv:{BERT_ENCODER}",
        epochs=20,
        patience=20,
        learning_rate=4e-3,
        batch_tokens=16384,
        settings=SPAN_SETTINGS,
        keep_last=True,
    )
    return [text for text in texts if len(text) <= _MAX_UNLABELLED_LENGTH], config


def _read_contest_rows(data_directory: Path) -> list[Row]:
    """Return the contest sets without their categories, whose definitions differ from those of the rich set."""
    rows = read_training_rows(data_directory, "triplets/zh-cosmetics/train")
    rows += read_training_rows(data_directory, "triplets/zh-laptop/train") * _LAPTOP_WEIGHT
    return list(map(_drop_categories, rows))


def _drop_categories(row: Row) -> Row:
    opinions = [opinion | {"category": None} for opinion in row["opinions"] if opinion["aspect"] or opinion["opinion"]]
    return {"text": row["text"], "opinions": opinions}


def _read_restyled_rows(data_directory: Path, build_directory: Path) -> list[Row]:
    """Return the rich labels in the contest's span style. Train the style model unless `build_directory` has it."""
    style_model = build_directory / "zh-style"
    if not (style_model / SPEC_FILE).exists():
        style_rows = _read_contest_rows(data_directory) + list(
            map(_drop_categories, read_synthetic_rows("zh-short-spans"))
        )
        config = TrainConfig(
            "span-pair",
            (write_rows("zh-style", style_rows),),
            style_model,
            dev=(write_rows("zh-style-dev", _read_contest_dev_rows(data_directory)),),
            encoder=BERT_ENCODER,
            epochs=3,
            learning_rate=6e-5,
            batch_tokens=2048,
            settings={"opinion_width": "0", "sum_overlaps": "false"},
            export_graph=False,
        )
        train_model(config)
    contest_texts = {row["text"] for row in _read_contest_rows(data_directory)}
    rows = read_training_rows(data_directory, "rich/zh/train") + read_synthetic_rows("zh")
    rows += join_stored_labels("zh-shopping", read_training_rows(data_directory, "reviews/zh-shopping/train"))
    return restyle_rows([row for row in rows if row["text"] not in contest_texts], style_model)


def _read_contest_dev_rows(data_directory: Path) -> list[Row]:
    names = ("zh-cosmetics", "zh-laptop")
    return [_drop_categories(row) for name in names for row in read_rows(data_directory / "triplets" / name / "dev")]


def _write_dev_file(data_directory: Path) -> Path:
    return write_rows("zh-dev", _read_contest_dev_rows(data_directory) + read_rows(data_directory / "rich/zh/dev"))


def _add_unanimous_polarity(row: Row) -> Row:
    """Return `row` with a review polarity if all its opinions have the same one."""
    polarities = {opinion["polarity"] for opinion in row["opinions"]}
    return row | {"polarity": polarities.pop() if len(polarities) == 1 else None}
