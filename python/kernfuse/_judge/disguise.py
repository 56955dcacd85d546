"""Makes the CPU pass for a GPU in a submission's Python. It is for a process that ends with it."""

from __future__ import annotations

import re
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from kernfuse._judge import machine
from kernfuse._judge.verdict import LeftOutError
from kernfuse._judge.watch import Watch, known_elements, on_host, put_on_host

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
MULTIPROCESSORS, MOST_SHARED_BYTES = 16, 97  # the driver's numbers for these attributes
_Tensor: Any = torch.Tensor
_ABOUT_DEVICES = (torch.device, torch._C._nn._parse_to)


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
    """A tensor is on the GPU unless the submission has asked for the CPU."""

    def __init__(self, watch: Watch):
        super().__init__()
        self._watch = watch
        self._answers: dict[Any, Any] = {
            _Tensor.is_cuda.__get__: lambda x: not on_host(x),
            _Tensor.is_cpu.__get__: on_host,
            _Tensor.device.__get__: lambda x: CPU if on_host(x) else CUDA,
            _Tensor.get_device: lambda x: -on_host(x),
            _Tensor.data_ptr: self._address,
            _Tensor.pin_memory: lambda x: x,
            _Tensor.record_stream: lambda *_: None,
            _Tensor.cuda: lambda x, *_, **__: _moved(x, "cuda"),
            _Tensor.cpu: lambda x, *_, **__: _moved(x, "cpu"),
            _Tensor.tolist: lambda x: _known(x).tolist(),
            _Tensor.numpy: lambda x, **options: _known(x).numpy(**options),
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
        place = next(filter(None, map(_place, (*args, kwargs.get("device")))), None)
        if place == "cuda":
            args, kwargs = _on_the_cpu(args, kwargs)
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        result = func(*args, **kwargs)
        if not place or not isinstance(result, torch.Tensor):
            return result
        if args and result is args[0]:
            return _moved(result, place)
        vars(result.untyped_storage()).pop("kernfuse_on_host", None)
        if place == "cpu":
            put_on_host(result)
        return result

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


def _moved(tensor: torch.Tensor, place: str) -> torch.Tensor:
    if on_host(tensor) == (place == "cpu"):
        return tensor
    tensor = tensor.clone()
    vars(tensor.untyped_storage()).pop("kernfuse_on_host", None)
    if place == "cpu":
        put_on_host(tensor)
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
