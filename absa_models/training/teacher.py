"""Teacher inference on unlabelled reviews. The outputs are cached in shards, so an interrupted run can resume."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn

from absa_models.arrays import Array, concatenate_ranges
from absa_models.backends.onnx_backend import OnnxBackend
from absa_models.backends.torch_backend import TorchBackend
from absa_models.inference.decoding import OpinionArrays, ReviewArrays
from absa_models.inference.extractor import Extractor
from absa_models.inference.model_resolution import StoredModel
from absa_models.networks.base import Network, compute_word_mask
from absa_models.networks.span_pair import SpanPair
from absa_models.networks.weights import load_network
from absa_models.text.token_features import CONTINUATION_FLAG, load_tokenizer
from absa_models.text.tokenization import Tokenizer
from absa_models.text.windows import make_windows, pad_windows
from absa_models.training.export import write_model
from absa_models.training.soft_labels import build_soft_examples
from absa_schemas.labels import LabelledExample

log = logging.getLogger(__name__)

PROJECTED_HIDDEN_SIZE = 64
_MIN_SCORE = 0.04
_CHARACTERS_PER_SHARD = 100_000
_GPU_SHARD_FACTOR = 20
"""A GPU needs larger shards to fill its batches."""
_PCA_TEXT_COUNT = 160
_PCA_TOKENS_PER_TEXT = 30


@dataclass(frozen=True)
class TeacherOutputs:
    """The soft labels and hidden states that a teacher computes for a sequence of texts."""

    rows: list[LabelledExample]
    """The texts with all candidate opinions above a low threshold, including overlapping ones."""
    token_end_offsets: Array
    """(tokens,), the end offset of each teacher token in the concatenated texts."""
    hidden_states: Array
    """(tokens, PROJECTED_HIDDEN_SIZE), principal components of the last hidden states, with a mean variance of 1."""


@contextmanager
def capture_hidden_states(encoder: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that receives the output of each call to `encoder` inside the context."""
    outputs: list[Tensor] = []
    with encoder.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        yield outputs


class _HiddenStateWrapper(Network):
    """A wrapper that adds the encoder's hidden states, projected by a PCA `basis`, to an extractor's outputs."""

    basis: Tensor

    def __init__(self, inner: Network, basis: Array) -> None:
        nn.Module.__init__(self)
        self.inner = inner
        self.register_buffer("basis", torch.from_numpy(basis))

    @property
    def encoder(self) -> nn.Module:  # type: ignore[override]
        return self.inner.encoder

    def forward(self, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        with capture_hidden_states(self.encoder) as encoder_outputs:
            outputs = self.inner(ids, mask)
        return {**outputs, "hidden_states": (encoder_outputs[0] - self.basis[0]) @ self.basis[1:].T}


@dataclass(frozen=True)
class Teacher:
    """A trained extractor that computes distillation targets."""

    model: StoredModel
    device: str

    def compute_outputs(self, texts: Sequence[str], cache_directory: Path) -> TeacherOutputs:
        """Run the teacher on `texts`. `cache_directory` must be used only for these `texts` and this teacher."""
        cache_directory.mkdir(parents=True, exist_ok=True)
        shard_size = _CHARACTERS_PER_SHARD * (1 if self.device == "cpu" else _GPU_SHARD_FACTOR)
        shard_ids = np.cumsum([len(text) for text in texts]) // shard_size
        shard_offsets = [0, *(np.flatnonzero(np.diff(shard_ids)) + 1).tolist(), len(texts)]
        rows, token_ends, hidden_states = [], [], []
        character_offset = 0
        extractor = None
        for start, stop in pairwise(shard_offsets):
            shard_texts = texts[start:stop]
            path = cache_directory / f"{self.device.partition(':')[0]}-{start}.safetensors"
            if not path.exists():
                extractor = extractor or self._load_extractor(texts)
                temporary_path = path.with_suffix(".partial")
                save_file(_compute_shard(extractor, shard_texts), temporary_path)
                temporary_path.replace(path)
                log.info("The teacher has processed %d of %d reviews", stop, len(texts))
            shard = load_file(path)
            predictions = OpinionArrays(*(shard[column.name] for column in fields(OpinionArrays)))
            reviews = ReviewArrays(shard["review_polarity"], shard["review_safety"])
            rows += build_soft_examples(self.model.spec, shard_texts, predictions, reviews)
            token_ends.append(shard["token_end_offsets"] + character_offset)
            hidden_states.append(shard["hidden_states"])
            character_offset += sum(map(len, shard_texts))
        return TeacherOutputs(rows, np.concatenate(token_ends), np.concatenate(hidden_states))

    def _load_extractor(self, texts: Sequence[str]) -> Extractor:
        """Return an extractor that keeps improbable candidates, with a PCA basis that is fitted on `texts`."""
        spec = replace(self.model.spec, threshold=_MIN_SCORE, complaint_share=1.0)
        if spec.sums_overlaps:
            # The calibration applies to summed probabilities, and a teacher reports their terms.
            spec = replace(spec, calibration=[1.0, 0.0])
        tokenizer = load_tokenizer(self.model.directory)
        inner = load_network(self.model.directory)
        if isinstance(inner, SpanPair):
            inner.is_teacher = True
        sample_states = _encode_sample(inner, tokenizer, texts[:_PCA_TEXT_COUNT])
        network = _HiddenStateWrapper(inner, _compute_pca_basis(sample_states))
        if self.device != "cpu":
            backend = TorchBackend(network.eval(), self.device)
            # Concurrent batches would capture each other's hidden states.
            backend.concurrent_batch_count = 1
            return Extractor(spec, tokenizer, backend)
        # The stored ONNX graph has no hidden state output, and torch is several times slower on a CPU.
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_model(Path(temporary_directory), spec, tokenizer, network)
            return Extractor(spec, tokenizer, OnnxBackend(Path(temporary_directory), threads=0))


def _encode_sample(network: Network, tokenizer: Tokenizer, texts: Sequence[str]) -> Array:
    """Return the encoder's hidden states for the first tokens of each of `texts`, (tokens, hidden_size)."""
    tokens = tokenizer(texts)
    lengths = np.diff(tokens.text_offsets).clip(max=_PCA_TOKENS_PER_TEXT)
    inputs = pad_windows(
        tokenizer, tokens.ids % CONTINUATION_FLAG, tokens.text_offsets[:-1], lengths, lengths.max() + 2
    )
    ids, mask = map(torch.from_numpy, inputs)
    with torch.inference_mode():
        hidden_states: Array = network.encoder(ids, mask)[compute_word_mask(mask)].numpy()
    return hidden_states


def _compute_shard(extractor: Extractor, texts: Sequence[str]) -> dict[str, Array]:
    """Return the arrays to cache for `texts`."""
    tokens = extractor.tokenizer(texts)
    windows = make_windows(texts, tokens, extractor.spec.window)
    batches = extractor.run_network(tokens, windows)
    hidden_states = np.zeros((len(tokens.ids), PROJECTED_HIDDEN_SIZE), dtype=np.float16)
    for window_indices, outputs in batches:
        lengths = windows.lengths[window_indices]
        padded_states = outputs.pop("hidden_states")[:, 1:]
        token_mask = np.arange(padded_states.shape[1]) < lengths[:, None]
        hidden_states[concatenate_ranges(windows.start[window_indices], lengths)] = padded_states[token_mask]
    predictions, reviews = extractor.decode_outputs(tokens, windows, batches, keep_overlapping=True)
    shard = vars(predictions) | {
        "review_polarity": reviews.polarity,
        "review_safety": reviews.safety,
        "token_end_offsets": tokens.ends + tokens.compute_character_offsets(texts),
        "hidden_states": hidden_states,
    }
    return {name: np.ascontiguousarray(array) for name, array in shard.items()}


def _compute_pca_basis(hidden_states: Array) -> Array:
    """Return (1 + PROJECTED_HIDDEN_SIZE, hidden_size): the mean of `hidden_states`, then the scaled principal axes."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(hidden_states, rowvar=False, bias=True))
    scale = np.sqrt(eigenvalues[-PROJECTED_HIDDEN_SIZE:].mean() + 1e-9)
    components = eigenvectors.T[::-1][:PROJECTED_HIDDEN_SIZE] / scale
    basis = np.zeros((1 + PROJECTED_HIDDEN_SIZE, hidden_states.shape[1]), dtype=np.float32)
    basis[0] = hidden_states.mean(axis=0)
    basis[1 : 1 + len(components)] = components
    return basis
