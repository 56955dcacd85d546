"""The device `cuda`: everything runs as the benchmark would run it, but in poisoned memory."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernfuse._judge import memory
from kernfuse._judge.build import Sources
from kernfuse._judge.devices import Call, Device, Effort, cpp_extension, differs, refill
from kernfuse._judge.verdict import Finding
from kernfuse._torch import fenced

_TIMED_CALLS = 20
_COPIED_BYTES, _PRODUCT_SIDE = 1 << 29, 4096


def _microseconds(action: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    action()
    start.record()
    for _ in range(_TIMED_CALLS):
        action()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000 / _TIMED_CALLS


class Gpu(Device):
    name = reference_on = "cuda"

    def __init__(self, *args: Any):
        super().__init__(*args)
        self._words: set[str] = set()  # among which are the names of its kernels

    def prepare_for(self, text: str, allows_extensions: bool = True) -> None:
        super().prepare_for(text, allows_extensions)
        self._words |= set(re.findall(r"\w+", text))

    def extension(self, sources: Sources) -> Any:
        self._words |= set(re.findall(r"\w+", sources.code))
        folder = Path(tempfile.mkdtemp())
        return cpp_extension().load(
            sources.name,
            [str(folder / name) for name in sources.write(folder)],
            extra_cflags=sources.cflags,
            extra_cuda_cflags=sources.cuda_cflags,
            extra_ldflags=sources.ld_flags,
            extra_include_paths=[str(folder)],
            build_directory=str(folder),
        )

    def place(self, values: list[Any], names: list[str], old: list[Any] | None) -> list[Any]:
        if old:
            return [refill(*pair) for pair in zip(old, values, strict=True)]
        place = self.torch_name
        return [x.to(place, copy=True) if isinstance(x, torch.Tensor) else x for x in values]

    def call(self, function: Any, inputs: list[Any], values: list[Any], effort: Effort) -> Call:
        def watched() -> Any:
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as seen:
                outputs, fault = fenced.call(function, inputs)
                torch.cuda.synchronize()
            if fault:
                raise Finding("fault", "out-of-bounds", fault)
            return outputs, [e.name for e in seen.events() or () if e.device_type.name == "CUDA"]

        outputs, names = self.run(watched)
        own = [{"kernel": name} for name in names if self._is_own(name)]
        changed = [i for i, pair in enumerate(zip(inputs, values, strict=True)) if differs(*pair)]
        return Call(outputs, own if names else None, changed)  # The profiler may not work.

    def _is_own(self, kernel: str) -> bool:
        """PyTorch's and the libraries' kernels have names that the submission does not contain."""
        name = re.split(r"[<(]", kernel.replace("(anonymous namespace)::", ""))[0].split()[-1:]
        needs_library = any(word.startswith(("cublas", "cudnn", "cutlass")) for word in self._words)
        return needs_library or any(set(n.split("::")) <= self._words for n in name)

    def timed(
        self, function: Any, inputs: list[Any], outputs: Any, products: int
    ) -> dict[str, float]:
        """The limit is the time of a large copy of as many bytes, or of a large product."""
        tensors = memory.tensors_in(inputs, outputs)
        taken = self.run(lambda: _microseconds(lambda: function(*inputs)))
        block = torch.empty(2, _COPIED_BYTES, dtype=torch.uint8, device=self.torch_name)
        copy = _microseconds(lambda: block[0].copy_(block[1]))
        limit = copy * sum(x.nbytes for x in tensors) / block.nbytes
        if products:
            dtype = next((x.dtype for x in tensors if x.itemsize == 2), torch.float32)
            side = torch.ones(_PRODUCT_SIDE, _PRODUCT_SIDE, dtype=dtype, device=self.torch_name)
            limit = max(limit, _microseconds(lambda: side @ side) * products / _PRODUCT_SIDE**3)
        return {"microseconds": taken, "share_of_limit": limit / taken}
