"""What running on CUDA tensors needs of PyTorch: its memory and its current stream."""

from __future__ import annotations

import sys
from typing import Any

from kernfuse import _native
from kernfuse._errors import NoResourcesError


def current_stream(device: Any) -> int:
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(device.index)
    return stream


def empty(shape: Any, strides: Any, dtype: Any, *, device: Any) -> Any:
    return sys.modules["torch"].empty_strided(shape, strides, dtype=dtype, device=device)


def run(graph: _native.Graph, program: _native.Program, args: Any, *, device: Any) -> None:
    """Queues the program on the device's current stream."""
    try:
        _native.run(graph, program, args, current_stream(device))
    except NoResourcesError as error:
        if "workspace" not in str(error):
            raise
        # Nothing has been launched, and PyTorch may be holding memory that it does not use.
        sys.modules["torch"].cuda.empty_cache()
        _native.run(graph, program, args, current_stream(device))


def synchronize(device: Any = None) -> None:
    """As `torch.cuda.synchronize`, and then raises any fault that our kernels met on that GPU."""
    import torch

    torch.cuda.synchronize(device)
    _native.synchronize(f"cuda:{torch.cuda._utils._get_device_index(device, optional=True)}")
