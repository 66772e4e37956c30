"""Export of a model directory: int8 weights, and an ONNX graph that references them as external data.

A network that is not exportable has no graph and keeps its float32 weights.

Activations are scaled per row or by a constant. A per-batch scale, as in ONNX Runtime's dynamic quantization,
would make the predictions for a review depend on the other reviews in its batch.
"""

import copy
import json
import logging
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import onnx
import onnxscript.optimizer
import torch
from safetensors.torch import save
from torch import Tensor, nn

from absa_models.networks.base import Network
from absa_models.networks.encoders import BoundedLinear, Encoder
from absa_models.networks.weights import quantize_weight
from absa_models.spec import GRAPH_FILE, WEIGHTS_FILE, ModelSpec, Role, finalize_model
from absa_models.text.classifier_inputs import INPUT_NAMES
from absa_models.text.token_features import CONTINUATION_FLAG
from absa_models.text.tokenization import Tokenizer

_CALIBRATION_TEXT = (
    "The screen is sharp, but the battery died after a week. I would not buy it again! 物流很快，就是太贵了。"
)
_OUTLIER_THRESHOLD = 5
"""A layer is smoothed if the magnitude of an input channel exceeds this multiple of twice the median."""


class Int8Linear(nn.Module):
    """A quantized linear layer. It uses ONNX Runtime operators, so it is valid only for export."""

    weight: Tensor
    weight_scale: Tensor
    weight_columns: Tensor | None

    def __init__(self, linear: nn.Linear, smoothing_scale: Tensor | None) -> None:
        """Quantize `linear`. `smoothing_scale`, (in_features,), multiplies the input and divides the weight."""
        super().__init__()
        self.register_buffer("weight_columns", smoothing_scale)
        weight = linear.weight.data if smoothing_scale is None else linear.weight.data / smoothing_scale
        # Weights use 7 bits: without VNNI, x86 adds two 8-bit products in 16 bits, which full-range values overflow.
        quantized_weight, weight_scale = quantize_weight(weight, 63)
        self.register_buffer("weight", quantized_weight)
        self.register_buffer("weight_scale", weight_scale)
        self.bias = linear.bias
        self.has_bounded_input = isinstance(linear, BoundedLinear)

    def forward(self, hidden_states: Tensor) -> Tensor:
        if self.has_bounded_input:
            return self._apply_quantized_matmul(hidden_states, BoundedLinear.BOUND, self.bias)
        if self.weight_columns is not None:
            hidden_states = hidden_states * self.weight_columns
        row_scale = hidden_states.abs().amax(-1, keepdim=True) + 1e-12
        output = self._apply_quantized_matmul(hidden_states / row_scale, 1.0, None) * row_scale
        return output if self.bias is None else output + self.bias

    def _apply_quantized_matmul(self, hidden_states: Tensor, bound: float, bias: Tensor | None) -> Tensor:
        """Quantize `hidden_states`, which must lie within ±`bound`, and return their product with the weight."""
        scale = torch.tensor(bound / 127)
        zero_point = torch.tensor(128, dtype=torch.uint8)
        quantized_input = torch.onnx.ops.symbolic(
            "QuantizeLinear", (hidden_states, scale, zero_point), dtype=torch.uint8, shape=hidden_states.shape
        )
        return torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (quantized_input, self.weight.T, scale, self.weight_scale, zero_point, None, bias),
            dtype=torch.float32,
            shape=(*hidden_states.shape[:-1], len(self.weight)),
            version=1,
        )


class Int8Embedding(nn.Module):
    """An int8 embedding table with one scale per row."""

    weight: Tensor
    weight_scale: Tensor

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        quantized_weight, weight_scale = quantize_weight(embedding.weight.data, 127)
        self.register_buffer("weight", quantized_weight)
        self.register_buffer("weight_scale", weight_scale)

    def forward(self, ids: Tensor) -> Tensor:
        embeddings = nn.functional.embedding(ids, self.weight).float()
        return embeddings * nn.functional.embedding(ids, self.weight_scale[:, None])


def write_model(directory: Path, spec: ModelSpec, tokenizer: Tokenizer, network: Network) -> ModelSpec:
    """Write the model to `directory`. Return `spec` with its version, a hash of all that determines predictions."""
    spec = replace(spec, has_graph=network.exportable)
    write_network_files(directory, tokenizer, network, spec.has_graph)
    return finalize_model(directory, spec)


def write_network_files(directory: Path, tokenizer: Tokenizer, network: Network, with_graph: bool) -> None:
    """Write every file of a model but its spec, which is written last and so marks the directory as complete."""
    if with_graph:
        network = _quantize_network(network, tokenizer)
    serialized_weights = save({name: tensor.contiguous() for name, tensor in network.state_dict().items()})
    directory.mkdir(parents=True, exist_ok=True)
    (directory / WEIGHTS_FILE).write_bytes(serialized_weights)
    if with_graph:
        onnx_model = _export_onnx_model(network, tokenizer)
        _externalize_weights(onnx_model, serialized_weights)
        (directory / GRAPH_FILE).write_bytes(onnx_model.SerializeToString())
    tokenizer.save(directory)


def _quantize_network(network: Network, tokenizer: Tokenizer) -> Network:
    """Return a copy of `network` whose encoder has int8 linear and embedding layers."""
    network = copy.deepcopy(network).eval()
    smoothing_scales = _compute_smoothing_scales(network.encoder, tokenizer)
    for parent in list(network.encoder.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, Int8Linear(layer, smoothing_scales.get(layer)))
            elif isinstance(layer, nn.Embedding):
                setattr(parent, name, Int8Embedding(layer))
    return network


def _compute_smoothing_scales(encoder: Encoder, tokenizer: Tokenizer) -> dict[nn.Module, Tensor]:
    """Return per-channel input scales for the linear layers of `encoder` that have outlier channels.

    A few channels of a Transformer are large for any text, which would leave few int8 levels for the others.
    The scales move part of that magnitude into the weights (Xiao et al. 2023, SmoothQuant).
    """
    smoothing_scales: dict[nn.Module, Tensor] = {}

    def record_scale(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        magnitudes = inputs[0].flatten(0, -2).abs().mean(0)
        relative_magnitudes = magnitudes / (2 * magnitudes.median().clamp(min=1e-6))
        if relative_magnitudes.max() > _OUTLIER_THRESHOLD:
            smoothing_scales[layer] = relative_magnitudes.clamp(min=1) ** -0.7

    token_ids = tokenizer([_CALIBRATION_TEXT]).ids % CONTINUATION_FLAG
    ids = torch.tensor([[tokenizer.cls_token_id, *token_ids, tokenizer.sep_token_id]])
    with ExitStack() as hooks, torch.no_grad():
        for layer in encoder.modules():
            if type(layer) is nn.Linear and layer.in_features == encoder.hidden_size:
                hooks.enter_context(layer.register_forward_pre_hook(record_scale))
        encoder(ids, torch.ones_like(ids, dtype=torch.bool))
    return smoothing_scales


def _export_onnx_model(network: Network, tokenizer: Tokenizer) -> onnx.ModelProto:
    def build_example_inputs(length: int) -> list[Tensor]:
        return [torch.full((3, length), tokenizer.cls_token_id), torch.ones(3, length, dtype=torch.bool)]

    dynamic = torch.export.Dim.DYNAMIC
    inputs = build_example_inputs(14)
    dynamic_shapes = [{0: dynamic, 1: dynamic}] * 2
    if network.role == Role.ASPECT:
        inputs = [*inputs, *build_example_inputs(11), torch.ones(3, 2, dtype=torch.int64)]
        dynamic_shapes = [*dynamic_shapes, *dynamic_shapes, {0: dynamic}]
    for logger_name in ("torch.onnx", "onnx_ir", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            network,
            tuple(inputs),
            input_names=INPUT_NAMES[: len(inputs)],
            output_names=list(network(*inputs)),
            dynamic_shapes=tuple(dynamic_shapes),
            opset_version=21,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Constant-folding a transposed weight would store a second copy in the graph. ONNX Runtime folds it at load time.
    onnxscript.optimizer.optimize_ir(
        program.model, should_fold=lambda node: False if node.op_type == "Transpose" else None
    )
    onnx_model: onnx.ModelProto = program.model_proto
    graph = onnx_model.graph
    # The exporter's metadata contains stack traces with file paths of the training machine.
    for proto in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        proto.ClearField("metadata_props")
    return onnx_model


def _externalize_weights(onnx_model: onnx.ModelProto, serialized_weights: bytes) -> None:
    """Replace the data of each initializer in `onnx_model` with its offset and length in the safetensors file."""
    data_offset = 8 + int.from_bytes(serialized_weights[:8], "little")
    header = json.loads(serialized_weights[8:data_offset])
    for tensor in onnx_model.graph.initializer:
        if tensor.name in header:
            start, end = header[tensor.name]["data_offsets"]
            onnx.external_data_helper.set_external_data(tensor, WEIGHTS_FILE, data_offset + start, end - start)
            tensor.ClearField("raw_data")
