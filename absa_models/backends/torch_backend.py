"""The torch backend: bf16 on a GPU, and float32 on a CPU so that predictions are the same on every CPU."""

import torch
from torch import nn

from absa_models.arrays import Array


class TorchBackend:
    """A `Backend` for `network` on `device`. `in_training` also enables bf16 on a CPU that supports it."""

    def __init__(self, network: nn.Module, device: str, threads: int = 0, in_training: bool = False) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._network = network.to(device)
        self._device = torch.device(device)
        on_gpu = self._device.type == "cuda"
        self._use_bf16 = (on_gpu or in_training) and _supports_bf16(self._device)
        if on_gpu:
            # cuDNN's attention builds an execution plan for each new shape, and batches rarely repeat one.
            torch.backends.cuda.enable_cudnn_sdp(False)
        self.batch_tokens = 65536 if on_gpu else 2048
        # Each new input shape is expensive on a GPU, so a larger multiple limits the number of padded lengths.
        self.pad_to_multiple_of = 16 if on_gpu else 4
        # Two concurrent batches overlap the host-to-device copy and kernel launches with GPU computation.
        self.concurrent_batch_count = 2 if on_gpu else 1

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        try:
            with torch.inference_mode(), self.autocast():
                outputs = self._network(*(torch.from_numpy(array).to(self._device) for array in inputs))
        except torch.OutOfMemoryError:
            raise MemoryError from None
        return {
            name: (output.float() if output.is_floating_point() else output).cpu().numpy()
            for name, output in outputs.items()
        }

    def autocast(self) -> torch.autocast:
        """Return the mixed-precision context manager for the device."""
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._use_bf16)


def _supports_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bf16 in hardware. Emulated bf16 is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
