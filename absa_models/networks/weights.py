"""The stored weight format for all backends: int8 matrices with row scales and optional column scales."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from absa_models.networks.architectures import build_network
from absa_models.networks.base import Network
from absa_models.spec import WEIGHTS_FILE, ModelSpec


def quantize_weight(weight: Tensor, max_value: int) -> tuple[Tensor, Tensor]:
    """Return `weight` as int8 values within ±`max_value`, (rows, columns), and the scale of each row, (rows,)."""
    scale = weight.abs().amax(dim=1).clamp(min=1e-12) / max_value
    return (weight / scale[:, None]).round().to(torch.int8), scale


def load_network(directory: Path) -> Network:
    """Return the network in `directory`, dequantized to float32 for GPU inference or fine-tuning."""
    state_dict = load_file(directory / WEIGHTS_FILE)
    quantized_names = [name for name, tensor in state_dict.items() if tensor.dtype == torch.int8]
    for name in quantized_names:
        row_scale = state_dict.pop(f"{name}_scale")
        column_scale = state_dict.pop(f"{name}_columns", 1.0)
        state_dict[name] = state_dict[name] * row_scale[:, None] * column_scale
    network = build_network(ModelSpec.read(directory))
    network.load_state_dict(state_dict)
    return network.eval()


def load_topic_vectors(directory: Path) -> Tensor:
    """Return the vectors of the verdict classes and topics of the model in `directory`, without its other weights."""
    with safe_open(directory / WEIGHTS_FILE, "pt") as file:
        vectors: Tensor = file.get_tensor("attributes.topic_vectors")
    return vectors
