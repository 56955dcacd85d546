"""Traces a user's function as it stands: finds the weights and other tensors that it reaches for,
and leaves its modules as they were."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from kernfuse._errors import UnsupportedError
from kernfuse._torch.record import is_users

_ON_VALUES = (GuardOnDataDependentSymNode, fake_tensor.DataDependentOutputException)
_GRAD = torch.Tensor.grad.__get__  # type: ignore[union-attr]
_OUTSIDE = {
    torch.Tensor.backward: "calls backward()",
    torch.autograd.backward: "calls backward()",
    torch.Tensor.numpy: "hands a tensor to NumPy",
    torch.Tensor.__array__: "hands a tensor to NumPy",
}


def is_traced(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (
        isinstance(value, (fake_tensor.FakeTensor, FunctionalTensor))
        or torch._is_functional_tensor(value)
    )


def check_plain(tensor: torch.Tensor) -> None:
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    special = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    if not plain or special or tensor.layout != torch.strided:
        raise UnsupportedError("only plain dense tensors can be traced: use torch.compile")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise UnsupportedError("the transforms of torch.func cannot be traced through")


def tables(module: Module) -> list[dict[str, Any]]:
    """Where a module keeps its attributes."""
    return [module.__dict__, module._parameters, module._buffers, module._modules]


class Capture(TorchFunctionMode):
    """Replaces each real tensor that an op is given by what `stand_in` returns for it."""

    def __init__(self, stand_in: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.tensors: list[torch.Tensor] = []  # in the order of their first use
        self.modules: dict[int, Module] = {}
        self._stand_in = stand_in
        self._replaced: dict[int, torch.Tensor] = {}
        self._before: list[tuple[Module, dict[str, Any], dict[str, Any]]] = []
        self._thread = threading.get_ident()

    def replaced(self, arg: Any) -> Any:
        if type(arg) in (list, tuple):
            return type(arg)(map(self.replaced, arg))
        if not isinstance(arg, torch.Tensor) or is_traced(arg):
            return arg
        if id(arg) not in self._replaced:
            with torch._C.DisableTorchFunction():
                check_plain(arg)
                self._replaced[id(arg)] = self._stand_in(arg)
            self.tensors.append(arg)
        return self._replaced[id(arg)]

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if f == _GRAD or f in _OUTSIDE:
            does = _OUTSIDE.get(f, "reads a tensor's `grad`")
            raise UnsupportedError(f"the function {does}, which cannot be traced")
        named = {name: self.replaced(value) for name, value in (kwargs or {}).items()}
        return f(*self.replaced(args), **named)

    def _note(self, module: Module, _: Any = None) -> None:
        if id(module) in self.modules or threading.get_ident() != self._thread:
            return
        for part in module.modules():
            if id(part) not in self.modules:
                self.modules[id(part)] = part
                self._before += [(part, table, dict(table)) for table in tables(part)]

    def _restore(self) -> str | None:
        """Takes traced tensors out of the modules. Returns the name of any state among them."""
        state = None
        for module, table, before in self._before:
            for name, value in list(table.items()):
                if value is before.get(name) or not any(map(is_traced, pytree.tree_leaves(value))):
                    continue
                if table[name] is self._replaced.get(id(before.get(name))):
                    pass  # as in `self.count += 1`
                elif id(before.get(name)) in self._replaced or table is module._buffers:
                    state = f"{type(module).__name__}.{name}"
                if name in before:
                    table[name] = before[name]
                else:
                    del table[name]
        return state

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        """Returns the leaves of the result, and their structure."""
        owner = getattr(function, "__self__", function)
        for module in pytree.tree_leaves([owner, args, kwargs]):
            if isinstance(module, Module):
                self._note(module)
        try:
            with _refusals(), _as_compiling(), register_module_forward_pre_hook(self._note), self:
                leaves, structure = pytree.tree_flatten(function(*args, **kwargs))
                leaves = list(map(self.replaced, leaves))
        finally:
            state = self._restore()
        if state:
            raise UnsupportedError(
                f"the function assigns a new tensor to {state}, which a trace cannot repeat: "
                "update it in place, as with copy_()"
            )
        return leaves, structure


# Tracing changes state of the whole process.
TRACING = threading.RLock()


_here = threading.local()


def is_tracing() -> bool:
    return bool(getattr(_here, "depth", 0))


@contextmanager
def _as_compiling() -> Iterator[None]:
    """Libraries then leave out their shortcuts that look at values."""
    session = getattr(torch.compiler, "_compile_session_context", None)
    flag = session() if session else mock.patch.object(torch.compiler, "_is_compiling_flag", True)
    _here.depth = getattr(_here, "depth", 0) + 1
    try:
        with flag:
            yield
    finally:
        _here.depth -= 1


@contextmanager
def _refusals() -> Iterator[None]:
    """Names the user's line in whatever cannot be traced."""
    try:
        yield
    except (*_ON_VALUES, UnsupportedError, fake_tensor.UnsupportedOperatorException) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
        frames = [f for f in frames if not f.filename.endswith("contextlib.py")]
        place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
        reason = str(error)
        if isinstance(error, _ON_VALUES):
            reason = (
                "the function branches on the values of a tensor, which tracing does not know: "
                "use torch.where, or torch.compile"
            )
        elif not isinstance(error, UnsupportedError):
            reason = f"PyTorch cannot work out the shapes of {error.func}"
        raise UnsupportedError(place + reason) from None
