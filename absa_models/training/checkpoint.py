"""The checkpoint of an unfinished training run, stored in one safetensors file."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from absa_schemas.errors import AbsaError


@dataclass
class TrainerState:
    """The progress of a training run. The field names are keys in the checkpoint's metadata."""

    fingerprint: str
    """A hash of the data and options. Only a run with the same fingerprint can resume from the checkpoint."""
    step: int = 0
    scores: list[float] = field(default_factory=list)
    """The dev score after each finished epoch."""

    @property
    def epochs_since_best(self) -> int:
        return self.scores[::-1].index(max(self.scores)) if self.scores else 0


def write_checkpoint(
    path: Path,
    trainer_state: TrainerState,
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    best_weights: dict[str, Tensor],
) -> None:
    """Write the checkpoint to `path` atomically."""
    tensors = {f"network/{name}": weight for name, weight in network.state_dict().items()}
    tensors |= {f"best/{name}": weight for name, weight in best_weights.items()}
    for index, parameter_state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in parameter_state.items()}
    temporary_path = path.with_suffix(".partial")
    save_file(tensors, temporary_path, metadata={"progress": json.dumps(dataclasses.asdict(trainer_state))})
    temporary_path.replace(path)


def restore_checkpoint(
    path: Path, fingerprint: str, network: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[TrainerState, dict[str, Tensor]]:
    """Restore `network` and `optimizer` if `path` exists. Return the trainer state and the best weights so far."""
    if not path.exists():
        return TrainerState(fingerprint), {}
    with safe_open(path, "pt") as file:
        trainer_state = TrainerState(**json.loads(file.metadata()["progress"]))
    if trainer_state.fingerprint != fingerprint:
        raise AbsaError(
            f"{path.parent} contains the checkpoint of a run with other data or options. "
            f"Repeat that run's command to resume it, delete {path.name}, or choose another --save."
        )
    tensors = load_file(path)
    network.load_state_dict(_select_by_prefix("network", tensors))
    optimizer_state = optimizer.state_dict()
    optimizer_tensors = _select_by_prefix("optimizer", tensors)
    parameter_indices = {name.split("/")[0] for name in optimizer_tensors}
    optimizer_state["state"] = {int(index): _select_by_prefix(index, optimizer_tensors) for index in parameter_indices}
    optimizer.load_state_dict(optimizer_state)
    return trainer_state, _select_by_prefix("best", tensors)


def load_best_weights(path: Path) -> dict[str, Tensor]:
    """Return the float32 weights of the selected epoch from the checkpoint at `path`."""
    return _select_by_prefix("best", load_file(path))


def _select_by_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the `tensors` whose names start with `prefix/`, with that prefix removed."""
    return {name.partition("/")[2]: value for name, value in tensors.items() if name.partition("/")[0] == prefix}
