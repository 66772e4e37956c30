"""Device selection. torch is imported only if the CUDA driver is installed."""

import ctypes
import re

from absa_schemas.errors import AbsaError


def resolve_device(device: str) -> str:
    """Resolve "auto", "cpu", "cuda" or "cuda:N" to a torch device name."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise AbsaError(f"the device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    if device == "cpu":
        return device
    gpu_count = _count_gpus()
    if device == "auto":
        return "cuda" if gpu_count else "cpu"
    gpu_index = int(device.partition(":")[2] or 0)
    if gpu_index >= gpu_count:
        raise AbsaError(
            f"device {device} was requested, but {gpu_count} GPUs are usable here. "
            "Check the NVIDIA driver and that torch is a CUDA build, or use --device cpu."
        )
    return device


def _count_gpus() -> int:
    try:
        ctypes.CDLL("libcuda.so.1")
        import torch
    except (OSError, ImportError):
        return 0
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
