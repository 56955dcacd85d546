"""Makes the CPU pass for a GPU in a submission's Python. It is for a process that ends with it."""

from __future__ import annotations

import functools
import re
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import _disable_current_modes

from kernfuse._judge import machine, memory
from kernfuse._judge.verdict import LeftOutError
from kernfuse._judge.watch import (
    ON_GPU,
    ON_HOST,
    ON_HOST_BY_DEFAULT,
    Watch,
    is_new,
    known_elements,
    on_host,
    place_of,
    put,
)

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
MULTIPROCESSORS, MOST_SHARED_BYTES = 16, 97  # the driver's numbers for these attributes
_Tensor: Any = torch.Tensor
_ABOUT_DEVICES = (torch.device, torch._C._nn._parse_to)
# The device of a tensor with no label. It equals CUDA, and what is made there has no label either.
_PRESUMED = torch.device("cuda", 0)
_UNSURE = "unsure"
# These put their result where the argument at this position is.
_FOLLOWS = {_Tensor.to: 1, _Tensor.type_as: 1, _Tensor.new_tensor: 0}
# Besides the elementwise ops. Many others take indices or lengths from the host.
_ON_ONE_DEVICE = re.compile(
    r"matmul|linear|einsum|b?mm|mv|dot|addmm|baddbmm|conv(_transpose)?[123]d|cat|stack|embedding"
    r"|(layer|batch|group|instance|rms)_norm|scaled_dot_product_attention|prelu|gather|where"
)


def _place(value: Any) -> str | None:
    if isinstance(value, str) and re.fullmatch(r"(cpu|cuda)(:\d+)?", value):
        value = torch.device(value)
    return value.type if isinstance(value, torch.device) else None


def _on_the_cpu(args: Any, kwargs: Any) -> Any:
    return [CPU if _place(x) else x for x in args], {
        name: CPU if _place(x) else x for name, x in kwargs.items()
    }


class WithoutGpu(TorchFunctionMode):
    """For a problem's own code, where that asks for a GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is _Tensor.cuda:
            return args[0]
        if func not in _ABOUT_DEVICES and "cuda" in map(_place, (*args, *kwargs.values())):
            args, kwargs = _on_the_cpu(args, kwargs)
        return func(*args, **kwargs)


class Disguise(TorchFunctionMode):
    """Tensors are labelled with their places, and what a GPU surely refuses is refused."""

    def __init__(self, watch: Watch):
        super().__init__()
        self._watch = watch
        self._answers: dict[Any, Any] = {
            _Tensor.is_cuda.__get__: lambda x: not on_host(x),
            _Tensor.is_cpu.__get__: on_host,
            _Tensor.device.__get__: lambda x: (
                CPU if on_host(x) else CUDA if place_of(x) else _PRESUMED
            ),
            _Tensor.get_device: lambda x: -on_host(x),
            _Tensor.data_ptr: self._address,
            _Tensor.pin_memory: _pinned,
            _Tensor.record_stream: lambda *_: None,
            _Tensor.cuda: lambda x, *_, **__: _moved(x, ON_GPU),
            _Tensor.cpu: lambda x, *_, **__: _moved(x, ON_HOST),
            _Tensor.tolist: lambda x: _known(x).tolist(),
            _Tensor.numpy: self._numpy,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if (answer := self._answers.get(func)) and not args[0].is_meta:
            return answer(*args, **kwargs)
        if func in _ABOUT_DEVICES:
            return func(*args, **kwargs)
        if type(kwargs.get("device")) is int:
            kwargs["device"] = CUDA
        if func is _Tensor.to and len(args) > 1 and type(args[1]) is int:
            args = (args[0], CUDA, *args[2:])
        place = _asked_place(func, args, kwargs)
        if place in (ON_GPU, _UNSURE):
            args, kwargs = _on_the_cpu(args, kwargs)
        if pinned := kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if self._knows_places and _needs_one_device(getattr(func, "__name__", "")):
            _check_one_device(memory.tensors_in(args, kwargs))
        self._watch.asked_place = place
        try:
            result = func(*args, **kwargs)
        finally:
            self._watch.asked_place = None
        if not isinstance(result, torch.Tensor) or result.is_meta:
            return result
        operands = memory.tensors_in(args, kwargs)
        if not is_new(result, operands):
            return _moved(result, place) if place else result
        if place:
            put(result, None if place == _UNSURE else place)
        elif not operands and not pinned and self._knows_places and _is_factory(func):
            put(result, ON_HOST_BY_DEFAULT)
        elif on_host(result) and not all(map(on_host, operands)):
            put(result, None)  # On a GPU, a step of the function might have moved it.
        return result

    @property
    def _knows_places(self) -> bool:
        """C++ that is built with PyTorch's own headers moves tensors unseen."""
        return not self._watch.maps_everything

    def _numpy(self, tensor: torch.Tensor, *, force: bool = False) -> Any:
        if self._knows_places and place_of(tensor) == ON_GPU and not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy: use cpu() first")
        return _known(tensor).numpy(force=force)

    def _address(self, tensor: torch.Tensor) -> int:
        if not on_host(tensor):
            return self._watch.lend(tensor)
        self._watch.lent.append(_known(tensor))
        if not machine.mapped(tensor):  # Host code may write it unseen.
            return tensor.data_ptr()
        del vars(tensor.untyped_storage())["kernfuse_buffer"]
        return tensor.data_ptr()


def _known(tensor: torch.Tensor) -> torch.Tensor:
    with _disable_current_modes():
        if known_elements(tensor) is not True:
            raise LeftOutError("host code reads a result of blocks that were left out")
    return tensor


def _asked_place(func: Any, args: Any, kwargs: Any) -> str | None:
    for value in (*args, kwargs.get("device")):
        if place := _place(value):
            return _UNSURE if value is _PRESUMED else place
    if func in _FOLLOWS:
        for other in [*args, *kwargs.values()][_FOLLOWS[func] :][:1]:
            if isinstance(other, torch.Tensor):
                return place_of(other) or _UNSURE
    return None


def _is_factory(func: Any) -> bool:
    """One that makes its tensor on the default device, which is the CPU."""
    return _device.CURRENT_DEVICE is None and func in _device._device_constructors()


@functools.cache
def _needs_one_device(name: str) -> bool:
    name = name.partition(".")[0].strip("_")
    if _ON_ONE_DEVICE.fullmatch(name):
        return True
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}") if name.isidentifier() else []
    overloads = (
        getattr(getattr(torch.ops.aten, name), s.overload_name or "default") for s in schemas
    )
    return name != "copy" and any(torch.Tag.pointwise in op.tags for op in overloads)


def _check_one_device(operands: list[torch.Tensor]) -> None:
    """A tensor of no dimensions on the host counts as a number."""
    strays = [x for x in operands if on_host(x) and x.dim() and x.numel()]
    if strays and ON_GPU in map(place_of, operands):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but one of shape "
            f"{list(strays[0].shape)} is on the CPU. A module moves only its parameters and buffers"
        )


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """A kernel may use pinned memory."""
    return _moved(tensor, _UNSURE) if place_of(tensor) == ON_HOST_BY_DEFAULT else tensor


def _moved(tensor: torch.Tensor, place: str) -> torch.Tensor:
    if on_host(tensor) == (place in (ON_HOST, ON_HOST_BY_DEFAULT)):
        return tensor
    if place_of(tensor) == ON_HOST_BY_DEFAULT and tensor.numel() > memory.LEAST_TILED:
        put(tensor, None)  # It is too large to copy, so it stands for both.
        return tensor
    tensor = tensor.clone()
    put(tensor, None if place == _UNSURE else place)
    return tensor


class _Idle:
    """A stream, an event or a choice of device. All work has ended when its call returns."""

    cuda_stream, device, device_index = 0, CUDA, 0

    def __init__(self, *_: Any, **__: Any):
        pass

    def __enter__(self) -> _Idle:
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def _nothing(self, *_: Any) -> _Idle:
        return self

    synchronize = wait_stream = wait_event = record_event = record = wait = query = _nothing

    def elapsed_time(self, _: Any) -> float:
        return 1.0


def pretend_to_have_a_gpu() -> None:
    facts = SimpleNamespace(
        name="kernfuse PTX simulator",
        major=9,
        minor=0,
        total_memory=80 << 30,
        multi_processor_count=machine.attribute(MULTIPROCESSORS),
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        warp_size=32,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=machine.attribute(MOST_SHARED_BYTES),
        shared_memory_per_multiprocessor=228 << 10,
        regs_per_multiprocessor=65536,
        L2_cache_size=50 << 20,
    )
    answers = {
        **dict.fromkeys(("is_available", "is_bf16_supported"), True),
        **dict.fromkeys(("synchronize", "set_device", "set_stream", "empty_cache", "init")),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": facts.name,
        "get_device_capability": (facts.major, facts.minor),
        "get_device_properties": facts,
        "mem_get_info": (facts.total_memory, facts.total_memory),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    for name in ("Stream", "Event", "stream", "current_stream", "default_stream", "device"):
        setattr(torch.cuda, name, _Idle)

    begin_autocast: Any = torch.autocast.__init__

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        dtype = dtype or (torch.float16 if device_type == "cuda" else None)
        begin_autocast(self, "cpu", dtype, *args, **kwargs)

    def uncompiled(function: Any = None, **_: Any) -> Any:
        return uncompiled if function is None else function

    torch.autocast.__init__ = autocast  # type: ignore[method-assign]
    vars(torch)["compile"] = vars(torch.jit)["script"] = uncompiled
