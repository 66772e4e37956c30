"""The train and dev splits of a training run."""

import logging
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from absa_models.spec import Role
from absa_models.training.config import TrainConfig
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, read_labels

log = logging.getLogger(__name__)

_MAX_HOLDOUT_SIZE = 2000


def read_labelled_rows(paths: Sequence[Path]) -> list[LabelledExample]:
    """Return the rows in `paths` that have a non-blank text and either opinion labels or a review polarity."""
    rows = [row for path in paths for row in read_labels(path)]
    return [row for row in rows if row.text.strip() and (row.opinions is not None or row.polarity)]


def sort_by_hash(texts: Iterable[str]) -> list[str]:
    """Return the distinct `texts` in a pseudo-random order that depends only on their content."""
    return sorted(set(texts), key=lambda text: (zlib.crc32(ascii(text).encode()), text))


def select_holdout(texts: Iterable[str]) -> set[str]:
    """Return 10% of the distinct `texts`: at least 1, and at most `_MAX_HOLDOUT_SIZE`."""
    sorted_texts = sort_by_hash(texts)
    if len(sorted_texts) < 2:
        raise AbsaError(
            f"a dev split requires at least 2 distinct texts, not {len(sorted_texts)}. Add rows, or set --dev."
        )
    holdout_size = min(max(len(sorted_texts) // 10, 1), _MAX_HOLDOUT_SIZE)
    return set(sorted_texts[:holdout_size])


def require_dev_labels(dev_rows: Sequence[LabelledExample], role: Role) -> None:
    """Raise AbsaError unless at least one of `dev_rows` has labels for `role`."""
    if not any(map(role.has_labels, dev_rows)):
        raise AbsaError(f"the dev files have no {role.label_description}.")


def load_splits(config: TrainConfig, role: Role) -> tuple[list[LabelledExample], list[LabelledExample]]:
    """Return the train rows and the dev rows. If `config.dev` is empty, the dev rows are held out of `config.train`."""
    train_rows = read_labelled_rows(config.train)
    dev_rows = read_labelled_rows(config.dev)
    if not any(map(role.has_labels, train_rows)):
        raise AbsaError(f"{config.arch} learns from {role.label_description}, but the training files have none.")
    if not config.dev:
        dev_texts = select_holdout(row.text for row in train_rows if role.has_labels(row))
        dev_rows = [row for row in train_rows if row.text in dev_texts]
        train_rows = [row for row in train_rows if row.text not in dev_texts]
    require_dev_labels(dev_rows, role)
    if role == Role.ASPECT and not any(map(_has_mixed_polarities, train_rows)):
        log.warning(
            "No training text has aspects with different polarities, so the model will not learn to distinguish them."
        )
    return train_rows, dev_rows


def _has_mixed_polarities(row: LabelledExample) -> bool:
    return len({opinion.polarity for opinion in row.opinions or ()}) > 1
