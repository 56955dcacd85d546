"""Loads a submission's C++ for the simulator, and answers the calls of the stand-in Tensor."""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernfuse._judge.build import Sources
from kernfuse._judge.disguise import CPU
from kernfuse._judge.verdict import Finding

_NUMBERS = itertools.count()


def inline_sources(
    name: str,
    cpp_sources: Any,
    cuda_sources: Any = None,
    sycl_sources: Any = None,
    functions: Any = None,
    extra_cflags: Any = None,
    extra_cuda_cflags: Any = None,
    *_: Any,
    extra_include_paths: Any = None,
    no_implicit_headers: bool = False,
    **__: Any,
) -> Sources:
    """The files that `load_inline` would write, but with the submission's own line numbers."""

    def joined(given: Any, *headers: str) -> str:
        implicit = [] if no_implicit_headers else [f"#include <{h}>" for h in headers]
        return "\n".join([*implicit, "#line 1", *([given] if isinstance(given, str) else given)])

    files = {"main.cpp": joined(cpp_sources, "torch/extension.h")}
    if functions is not None:
        names = [functions] if isinstance(functions, str) else functions
        offers = "".join(f'm.def("{name}", {name});\n' for name in names)
        files["main.cpp"] += f"\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{\n{offers}}}\n"
    if cuda_sources:
        files["cuda.cu"] = joined(cuda_sources, "torch/types.h", "cuda.h", "cuda_runtime.h")
    return Sources(name, files, *_lists(extra_cflags, extra_cuda_cflags, extra_include_paths))


def file_sources(
    name: str,
    sources: Any,
    extra_cflags: Any = None,
    extra_cuda_cflags: Any = None,
    *_: Any,
    extra_include_paths: Any = None,
    **__: Any,
) -> Sources:
    """For `load`. Headers beside the sources come along."""
    paths = [Path(path) for path in ([sources] if isinstance(sources, str) else sources)]
    paths += [
        h for path in paths for kind in ("h", "cuh", "hpp") for h in path.parent.glob(f"*.{kind}")
    ]
    files = {path.name: path.read_text(errors="replace") for path in paths}
    return Sources(name, files, *_lists(extra_cflags, extra_cuda_cflags, extra_include_paths))


def _lists(cflags: Any, cuda_cflags: Any, folders: Any) -> list[list[str]]:
    return [list(cflags or ()), list(cuda_cflags or ()), list(map(os.path.abspath, folders or ()))]


def load_library(built: bytes, name: str, real: bool) -> ModuleType:
    with tempfile.TemporaryDirectory() as folder:
        copy = f"{folder}/{next(_NUMBERS)}.so"
        Path(copy).write_bytes(built)
        try:
            if real:
                loader = importlib.machinery.ExtensionFileLoader(name, copy)
                spec = importlib.machinery.ModuleSpec(name, loader, origin=copy)
                module = importlib.util.module_from_spec(spec)
                loader.exec_module(module)
                return module
            library = ctypes.PyDLL(copy, os.RTLD_NOW)
        except (OSError, ImportError) as error:
            raise Finding("compile_error", "link", str(error).removeprefix(f"{copy}: ")) from None
    host = Host(name)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(host))
    library.kf_define_all(ctypes.py_object(host))
    return host.module


class Host:
    """What torch_tensor.h and torch_bind.h call."""

    def __init__(self, name: str):
        self.module = ModuleType(name)

    def define(self, space: str, name: str, bound: Any, named: list[Any]) -> None:
        function, count = bound
        name = name.partition("(")[0].rpartition("::")[2]
        holder = getattr(torch.ops, space) if space else self.module
        earlier: Callable[..., Any] | None = vars(holder).get(name)

        def call(*args: Any, **kwargs: Any) -> Any:
            values, rest = list(args), dict(kwargs)
            for parameter, default in named[len(args) :]:
                values += [rest.pop(parameter)] if parameter in rest else default
            try:
                if rest or len(values) != count:
                    raise TypeError(f"{name}() takes {count} arguments, and these do not suit it")
                return function(*values)
            except TypeError:
                if earlier is None:
                    raise
                return earlier(*args, **kwargs)

        vars(call)["default"] = call
        setattr(holder, name, call)

    def require_tensor(self, value: Any) -> None:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"a tensor is expected, and {type(value).__name__} was given")

    def ask(self, tensor: Any, name: str, *args: Any) -> Any:
        if tensor is None:
            raise RuntimeError(f"{name} was called on a tensor that is not defined")
        value = getattr(tensor, name)
        return value(*args) if callable(value) else value

    def listed(self, tensor: torch.Tensor, name: str) -> int:
        numbers = tuple(self.ask(tensor, name))
        kept = vars(tensor).setdefault("kernfuse_lists", {})
        array = kept.setdefault(numbers, (ctypes.c_int64 * len(numbers))(*numbers))
        return ctypes.addressof(array)

    def named(self, name: str) -> Any:
        return getattr(torch, name)

    def device(self, name: str) -> torch.device:
        return torch.device(name)

    def dtype_name(self, dtype: torch.dtype) -> str:
        return str(dtype).removeprefix("torch.")

    def options(self, dtype: Any, device: Any, memory_format: Any) -> dict[str, Any]:
        given = {"dtype": dtype, "device": device, "memory_format": memory_format}
        return {name: value for name, value in given.items() if value is not None}

    def tensor(self, numbers: Any, options: dict[str, Any]) -> torch.Tensor:
        return torch.tensor(numbers, **{"device": CPU, **options})

    def is_contiguous(self, tensor: torch.Tensor, memory_format: Any) -> bool:
        return tensor.is_contiguous(memory_format=memory_format)

    def contiguous(self, tensor: torch.Tensor, memory_format: Any) -> torch.Tensor:
        return tensor.contiguous(memory_format=memory_format)

    def to(self, tensor: torch.Tensor, options: dict[str, Any], copy: bool) -> Any:
        return tensor.to(**options, copy=copy)

    def operate(self, operator: str, names: str, *values: Any) -> Any:
        name, overload = operator.split(".")
        op = getattr(getattr(torch.ops.aten, name), overload)
        given = dict(zip(names.split(), values, strict=True))
        args = [given.pop(a.name) for a in op._schema.arguments if not a.kwarg_only]
        if (options := given.pop("options", None)) is not None:
            given |= options
            if not isinstance(args[0], torch.Tensor):
                given.setdefault("device", CPU)
        return op(*args, **given)
