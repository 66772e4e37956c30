"""Fine-tuning of one extractor, in a deterministic output directory so that a retry can resume."""

import json
from collections.abc import Sequence
from pathlib import Path

from absa_jobs.config import RetrainConfig
from absa_jobs.labels.store import LabelRow
from absa_jobs.storage.hashing import hash_values
from absa_models.inference.model_resolution import StoredModel
from absa_models.spec import SPEC_FILE


def fine_tune_model(
    base_model: StoredModel,
    train_rows: Sequence[LabelRow],
    dev_rows: Sequence[LabelRow],
    config: RetrainConfig,
    device: str,
    cache_directory: Path,
) -> Path:
    """Fine-tune `base_model` and return the candidate's directory, whose parent the caller removes.

    The checkpoint and the training rows are under `cache_directory`, so a call with the same arguments resumes, and
    `absa forget` finds the rows that a killed process leaves.
    """
    from absa_models.training.config import TrainConfig
    from absa_models.training.trainer import train_model

    cache_key = hash_values(base_model.spec.version, train_rows, dev_rows, config)
    work_directory = cache_directory / "retraining" / cache_key
    output_directory = work_directory / "model"
    if (output_directory / SPEC_FILE).exists():
        return output_directory
    character_count = sum(len(row["text"]) for row in train_rows)
    work_directory.mkdir(parents=True, exist_ok=True)
    train_path = work_directory / "train.jsonl"
    dev_path = work_directory / "dev.jsonl"
    _write_rows(train_path, train_rows)
    _write_rows(dev_path, dev_rows)
    train_model(
        TrainConfig(
            base_model.spec.arch,
            (train_path,),
            output_directory,
            (dev_path,),
            start_from=str(base_model.directory),
            epochs=config.epochs,
            patience=config.epochs,
            learning_rate=config.learning_rate,
            batch_tokens=min(max(character_count // 100, 192), 1024),
            device=device,
        )
    )
    return output_directory


def _write_rows(path: Path, rows: Sequence[LabelRow]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
