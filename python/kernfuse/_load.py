"""`.kf` files as Python functions."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from kernfuse import _cuda, _native, _report
from kernfuse._dtypes import MUT, NAMES, OUTPUT, SCALAR
from kernfuse._errors import BadInputError, UnsupportedError

_READ_BYTES = (1 << 20) + 1  # The library refuses a text with one byte too many.

Source = tuple[bytes, bytes, str | None, str]  # the text, its path, the entry and the device


def load(path: str | os.PathLike[str], *, fn: str | None = None, device: str = "cpu") -> Function:
    """The function `fn` of a `.kf` file, or its last, as a callable on arrays or tensors.

    Those in host memory run on `device`, and CUDA tensors on their own GPU.
    """
    with open(path, "rb") as file:
        return Function((file.read(_READ_BYTES), os.fsencode(path), fn, device))


class Function:
    """Returns None, one output or a tuple: torch tensors if it is given any, else NumPy arrays."""

    def __init__(self, source: Source) -> None:
        text, path, fn, device = self._source = source
        graph = _native.parse(text, path, fn)
        signature = _native.signature(graph)
        self._graph = graph
        self._device = device
        self._parameters = {name: role for name, role, _ in signature if role != OUTPUT}
        self._outputs = [NAMES[code] for _, role, code in signature if role == OUTPUT]
        self._programs: dict[Any, _native.Program] = {}  # by GPU; None for host memory
        self._compiling = threading.Lock()

    def __repr__(self) -> str:
        return f"<kernfuse function of ({', '.join(self._parameters)})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._parameters):
            args = self._in_order(args, kwargs)
        torch: Any = sys.modules.get("torch")
        if torch and torch.compiler.is_compiling() and _is_traced(torch, args):
            from kernfuse._torch.custom_op import traced_call

            return traced_call(self._source, self._parameters, args)
        allocate: Callable[[list[int], str], Any] = _new_array
        written, gpu = [], None
        for (name, role), value in zip(self._parameters.items(), args, strict=True):
            if role == SCALAR:
                continue
            if torch and isinstance(value, torch.Tensor):
                _check_tensor(name, value)
                allocate = _new_tensor
                if not value.is_cpu:
                    gpu = gpu or value.device
                if role == MUT:
                    written.append(value)
            else:
                _check_array(name, value, role)
        if gpu:
            args = self._on_gpu(args, gpu)
            allocate = partial(_new_tensor, device=gpu)
        shapes = _native.output_shapes(self._graph, args)
        outputs = tuple(map(allocate, shapes, self._outputs))
        args += outputs
        program = self._programs.get(gpu) or self._compile(args, gpu)
        if written:
            torch.autograd.graph.increment_version(written)
        if gpu:
            _cuda.run(self._graph, program, args, device=gpu)
        else:
            _native.run(self._graph, program, args)
        if _report.recordings:
            _report.record([program], [])
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        names = list(self._parameters)
        if len(args) > len(names):
            raise TypeError(f"too many arguments: the function takes ({', '.join(names)})")
        for name in kwargs:
            if name not in names:
                raise TypeError(f"no parameter is named '{name}': there are ({', '.join(names)})")
            if names.index(name) < len(args):
                raise TypeError(f"'{name}' is given twice")
        return args + tuple(kwargs.get(name) for name in names[len(args) :])

    def _on_gpu(self, args: tuple[Any, ...], gpu: Any) -> tuple[Any, ...]:
        """As in eager, a CPU tensor of no dimensions may stand beside those of a GPU."""
        torch, moved = sys.modules["torch"], list(args)
        for at, ((name, role), value) in enumerate(
            zip(self._parameters.items(), args, strict=True)
        ):
            is_tensor = isinstance(value, torch.Tensor)
            if role == SCALAR or (is_tensor and value.device == gpu):
                continue
            if not is_tensor or not value.is_cpu or value.dim() or role == MUT:
                place = value.device if is_tensor else "cpu"
                raise BadInputError(f"'{name}' is on '{place}', but another tensor is on '{gpu}'")
            moved[at] = torch.full((), value.item(), dtype=value.dtype, device=gpu)
        return tuple(moved)

    def _compile(self, like: tuple[Any, ...], gpu: Any) -> _native.Program:
        with self._compiling:
            if gpu not in self._programs:
                self._programs[gpu] = _native.compile(self._graph, str(gpu or self._device), like)
            return self._programs[gpu]


def _is_traced(torch: Any, args: tuple[Any, ...]) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return True
    from kernfuse._torch.record import is_traced

    return any(map(is_traced, args))


def _check_tensor(name: str, tensor: Any) -> None:
    torch = sys.modules["torch"]
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        raise UnsupportedError(f"'{name}' must be a dense tensor on the CPU or on a CUDA device")
    if tensor.is_neg():
        raise UnsupportedError(f"'{name}' is negated lazily: call resolve_neg() on it")
    check_no_gradient(name, tensor)


def check_no_gradient(name: str, tensor: Any) -> None:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise UnsupportedError(
            f"'{name}' requires a gradient, which a loaded function does not give: "
            "detach it, or call under torch.no_grad()"
        )


def _check_array(name: str, array: Any, role: int) -> None:
    if array is None:
        raise TypeError(f"'{name}' is missing")
    if not hasattr(array, "__array_struct__"):
        kind = type(array).__name__
        raise TypeError(f"'{name}' must be a NumPy array or a torch tensor, not {kind}")
    if hasattr(array, "mask"):
        raise TypeError(f"'{name}' has a mask, which would be ignored: pass its filled() values")
    if role == MUT and not array.flags.writeable:
        raise BadInputError(f"'{name}' is updated in place, but the array is read-only")


def _new_tensor(shape: list[int], dtype: str, device: Any = "cpu") -> Any:
    torch = sys.modules["torch"]
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


def _new_array(shape: list[int], dtype: str) -> Any:
    import numpy

    try:
        return numpy.empty(shape, dtype)
    except TypeError:
        raise UnsupportedError(
            f"NumPy has no {dtype} for the result: import ml_dtypes, or pass torch tensors"
        ) from None
