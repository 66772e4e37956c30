"""The ONNX Runtime backend: int8 inference on a CPU, without importing torch."""

import os
import re
from pathlib import Path

import numpy as np
import onnxruntime

from absa_models.arrays import Array
from absa_models.spec import GRAPH_FILE, WEIGHTS_FILE
from absa_schemas.errors import AbsaError

_ALLOCATION_FAILURE = re.compile("bad_alloc|bad allocation|Failed to allocate memory")


class OnnxBackend:
    """A `Backend` for the ONNX graph in `directory`. `threads=0` uses every available core."""

    # The activations of a batch should fit in the cache of one core.
    batch_tokens = 1024
    # A batch contains windows of equal length, so it needs no padding.
    pad_to_multiple_of = 1

    def __init__(self, directory: Path, threads: int) -> None:
        # Concurrent single-threaded batches are faster than one multi-threaded batch.
        available_cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        self.concurrent_batch_count = threads or len(available_cores)
        # ORT_DISABLE_TELEMETRY has no effect if the calling program imported onnxruntime before this package.
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # Shapes change with every batch, so a memory pattern would never be reused.
        options.enable_mem_pattern = False
        weights = np.fromfile(directory / WEIGHTS_FILE, dtype=np.uint8)
        options.add_external_initializers_from_files_in_memory([WEIGHTS_FILE], [weights], [len(weights)])
        try:
            self._session = onnxruntime.InferenceSession(
                (directory / GRAPH_FILE).read_bytes(),
                options,
                providers=["CPUExecutionProvider"],
                # The fused kernel is slower than the two kernels that it replaces.
                disabled_optimizers=["SkipLayerNormFusion"],
            )
        except Exception as error:  # ONNX Runtime's exceptions have no more specific base class.
            if isinstance(error, MemoryError) or _ALLOCATION_FAILURE.search(str(error)):
                raise MemoryError(f"the model in {directory} does not fit in memory") from error
            raise AbsaError(f"the model in {directory} is damaged; copy it again. ({error})") from error
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]
        self._output_names = [output.name for output in self._session.get_outputs()]

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        try:
            outputs = self._session.run(None, dict(zip(self._input_names, inputs, strict=True)))
        except Exception as error:
            if _ALLOCATION_FAILURE.search(str(error)):
                raise MemoryError from error
            raise
        return dict(zip(self._output_names, outputs, strict=True))
