"""The backend interface, and batch execution with recovery from out-of-memory errors."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Protocol

from absa_models.arrays import Array
from absa_schemas.errors import AbsaError


class Backend(Protocol):
    """A runtime that executes a network, with its batching parameters."""

    batch_tokens: int
    pad_to_multiple_of: int
    concurrent_batch_count: int

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        """Run the network on one batch. Return its `ExtractorOutputs` or `ClassifierOutputs` as arrays."""


InputBatch = tuple[Array, Sequence[Array]]
"""Row indices, and the network inputs for those rows."""
OutputBatch = tuple[Array, dict[str, Array]]
"""Row indices, and the named network outputs for those rows."""


def run_batches(backend: Backend, batches: Iterable[InputBatch]) -> list[OutputBatch]:
    """Run `batches` on `backend`, and return the outputs in order. A batch that is split has several outputs."""
    with ThreadPoolExecutor(backend.concurrent_batch_count) as pool:
        map_batches = pool.map if backend.concurrent_batch_count > 1 else map
        return list(chain.from_iterable(map_batches(lambda batch: _run_batch(backend, *batch), batches)))


def _run_batch(backend: Backend, row_indices: Array, inputs: Sequence[Array]) -> list[OutputBatch]:
    """Run one batch. On MemoryError, halve it and reduce `backend.batch_tokens` so that later batches are split too."""
    token_count = inputs[0].size
    if len(row_indices) == 1 or token_count < 2 * backend.batch_tokens:
        try:
            return [(row_indices, backend(*inputs))]
        except MemoryError:
            if len(row_indices) == 1:
                raise AbsaError(
                    f"out of memory at batch size 1: a window of {token_count} tokens does not fit on the device. "
                    "Run fewer tasks on it; on a GPU cluster, increase spark.task.resource.gpu.amount."
                ) from None
            backend.batch_tokens = min(backend.batch_tokens, token_count // 2)
    midpoint = len(row_indices) // 2
    outputs = []
    for half in (slice(midpoint), slice(midpoint, None)):
        outputs += _run_batch(backend, row_indices[half], [array[half] for array in inputs])
    return outputs
