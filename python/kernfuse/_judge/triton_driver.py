"""A driver for Triton that launches on the simulator. Triton compiles as it always does."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
import triton
from torch.utils._python_dispatch import _disable_current_modes
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from kernfuse._judge import machine
from kernfuse._judge.disguise import CUDA, MOST_SHARED_BYTES, MULTIPROCESSORS
from kernfuse._judge.watch import ON_HOST_BY_DEFAULT, place_of

# For this chip Triton turns tensor descriptors into plain loads, and needs no tensor maps.
_CHIP = 89
_MOST_DYNAMIC_SHARED = 8  # the driver's number for that attribute of a kernel
_FLOATS = {"fp16": torch.half, "bf16": torch.bfloat16, "fp32": torch.float, "fp64": torch.double}


def _packed(kind: Any, value: Any) -> Iterator[bytes]:
    """The kernel's parameters for one argument."""
    if isinstance(kind, tuple):
        for pair in zip(kind, value, strict=True):
            yield from _packed(*pair)
    elif kind.startswith("tensordesc"):
        from triton.backends.nvidia.driver import make_tensordesc_arg

        extra = [None] * (make_tensordesc_arg.__code__.co_argcount - 2)
        for part in make_tensordesc_arg(value, None, *extra):
            yield from _packed("i64", part)
    elif kind in _FLOATS:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            yield bytes(torch.tensor([value], dtype=_FLOATS[kind]).view(torch.uint8).tolist())
    elif kind != "constexpr":
        if torch.is_tensor(value) and place_of(value) == ON_HOST_BY_DEFAULT and value.numel():
            raise ValueError("a kernel is given a tensor that is on the CPU: name its device")
        number = value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)
        yield (number % 2**64).to_bytes(8, "little")


def _launcher(kernel: Any) -> Any:
    facts, library = kernel.metadata, machine.library
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    failed = library.kf_machine_load(ctypes.byref(module), kernel.asm["ptx"].encode())
    if failed or library.kf_machine_kernel(ctypes.byref(function), module, facts.name.encode()):
        raise RuntimeError(f"cannot load {facts.name}")
    library.kf_machine_set_attribute(function, _MOST_DYNAMIC_SHARED, facts.shared)

    def launch(x: int, y: int, z: int, *rest: Any) -> None:
        if not x * y * z:
            return
        kinds = list(kernel.src.signature.values())
        size = x * y * z * facts.global_scratch_size
        scratch = torch.empty(size, dtype=torch.uint8, device=CUDA) if size else None
        values = (*rest[len(rest) - len(kinds) :], scratch, None)
        params = list(_packed((*kinds, "*u8", "*u8"), values))
        sizes = (ctypes.c_uint * 6)(x, y, z, 32 * facts.num_warps, 1, 1)
        pointers = (ctypes.c_char_p * len(params))(*params)
        if library.kf_machine_launch(function, sizes, facts.shared, pointers):
            raise RuntimeError(f"the launch of {facts.name} failed")

    return launch


def _init_handles(kernel: Any) -> None:
    if kernel._run is None:
        most = machine.attribute(MOST_SHARED_BYTES)
        if kernel.metadata.shared > most:
            raise OutOfResources(kernel.metadata.shared, most, "shared memory")
        kernel.n_regs, kernel.n_spills, kernel.n_max_threads = 32, 0, 1024
        kernel._run = _launcher(kernel)


def _bench(notes: list[str], tuner: Any, *args: Any, config: Any, **meta: Any) -> list[float]:
    """There are no times to go by, so the first configuration that compiles is the fastest."""
    chosen = vars(tuner).setdefault("kernfuse_chosen", [None])
    if chosen[0] is not tuner.nargs:
        try:
            tuner.fn.run(*args, **{**meta, **config.all_kwargs(), "warmup": True})._init_handles()
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            return [math.inf] * 3
        chosen[0] = tuner.nargs
        notes.append("of an autotuned kernel's configurations, only the first that compiles ran")
        return [1.0] * 3
    return [math.inf] * 3


class _Driver:
    def __init__(self) -> None:
        self.utils = self

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", _CHIP, 32)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return CUDA

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_device_properties(self, device: Any) -> dict[str, int]:
        return {
            "max_shared_mem": machine.attribute(MOST_SHARED_BYTES),
            "multiprocessor_count": machine.attribute(MULTIPROCESSORS),
            "max_num_regs": 65536,
            "warpSize": 32,
        }


def install(notes: list[str]) -> None:
    triton.runtime.driver.set_active(_Driver())
    CompiledKernel._init_handles = _init_handles
    Autotuner._bench = functools.partialmethod(lambda *a, **k: _bench(notes, *a, **k))
    Autotuner.check_disk_cache = lambda self, key, configs, benchmark: benchmark()
