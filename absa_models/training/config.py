"""The options of a training run."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from absa_schemas.errors import AbsaError


@dataclass(frozen=True)
class TrainConfig:
    """The options of `absa train` and `absa distill`."""

    arch: str
    train: tuple[Path, ...]
    """The training files. A file that is listed twice has double weight."""
    save: Path
    dev: tuple[Path, ...] = ()
    """The dev files. If empty, 10% of the training rows are held out, selected by a hash of the text."""
    encoder: str | None = None
    """A Hugging Face name, a directory, "conv", "subword-conv:NAME", or "table:NAME" for only NAME's token embeddings.

    None selects the default for the language of the data.
    """
    start_from: str | None = None
    """The model to fine-tune: a model directory or "bundled"."""
    epochs: int = 10
    patience: int = 4
    """Training stops after this many epochs without an improvement in the dev score."""
    learning_rate: float | None = None
    """The encoder's learning rate. None derives it from the encoder's type and hidden size."""
    batch_tokens: int | None = None
    """Tokens per batch. None scales it with the dataset size, so that a small dataset still has many steps."""
    layers: int | None = None
    """The number of a pretrained encoder's lowest layers to keep."""
    frozen_layers: int = 0
    """The number of the encoder's lowest layers that are not updated. Each frozen layer reduces the training time."""
    window: int | None = None
    """The window length in tokens. None means 126, or the value of the `start_from` model."""
    complaint_share: float | None = None
    """The threshold multiplier for negative opinions. None selects it on the dev rows, if the model sums overlaps."""
    seed: int = 0
    device: str = "auto"
    settings: Mapping[str, str] = field(default_factory=dict)
    """Overrides for the settings of the architecture or of the conv encoder."""
    keep_last: bool = False
    """Whether to keep the last epoch regardless of its dev score."""
    keep_checkpoint: bool = False
    export_graph: bool = True
    """If False, the model keeps float32 weights and runs only in torch, which suits a teacher on a GPU."""

    def __post_init__(self) -> None:
        for name in ("epochs", "patience", "learning_rate", "batch_tokens", "layers", "complaint_share"):
            value = getattr(self, name)
            if value is not None and value <= 0:
                raise AbsaError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        if self.frozen_layers < 0:
            raise AbsaError(f"--frozen-layers must be 0 or more, not {self.frozen_layers}.")
        if self.window is not None and not 16 <= self.window <= 510:
            raise AbsaError(f"--window must be between 16 and 510 tokens, not {self.window}.")
        if self.start_from and (self.encoder or self.layers):
            raise AbsaError(f"--start-from {self.start_from} determines the encoder. Omit --encoder and --layers.")


def apply_settings(overrides: Mapping[str, str], *defaults: Any) -> list[Any]:
    """Return copies of the dataclasses `defaults`, with each of `overrides` converted to its field's type and set."""
    default_values = {
        setting.name: getattr(default, setting.name) for default in defaults for setting in dataclasses.fields(default)
    }
    values = {}
    for name, text in overrides.items():
        if name not in default_values:
            raise AbsaError(f"there is no setting {name!r}. Choose from: {', '.join(default_values)}.")
        value_type = type(default_values[name])
        try:
            values[name] = {"true": True, "false": False}[text.lower()] if value_type is bool else value_type(text)
        except (KeyError, ValueError):
            raise AbsaError(f"setting {name} takes a value like {default_values[name]!r}, not {text!r}.") from None
    copies = []
    for default in defaults:
        changes = {name: value for name, value in values.items() if hasattr(default, name)}
        copies.append(dataclasses.replace(default, **changes))
    return copies
