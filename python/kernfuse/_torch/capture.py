"""Traces a user's function as it stands: finds the weights and other tensors that it reaches for,
and leaves its modules as they were."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from kernfuse._errors import UnsupportedError
from kernfuse._torch.record import is_traced, is_users
from kernfuse._torch.state import State, keeping_out

_ON_VALUES = (GuardOnDataDependentSymNode, fake_tensor.DataDependentOutputException)
_DATA: Any = torch.Tensor.data
_OUTSIDE = {
    torch.Tensor.grad.__get__: "reads a tensor's `grad`",  # type: ignore[union-attr]
    _DATA.__set__: "assigns to a tensor's `data` where copy_() would do",
    torch.Tensor.storage_offset: "asks where a tensor lies in its storage",
    torch.Tensor.backward: "calls backward()",
    torch.autograd.backward: "calls backward()",
    torch.Tensor.numpy: "hands a tensor to NumPy",
    torch.Tensor.__array__: "hands a tensor to NumPy",
}


def _function_of(kind: Any) -> Any:
    return getattr(kind.__torch_function__, "__func__", kind.__torch_function__)


_PLAIN_FUNCTIONS = _function_of(torch.Tensor), _function_of(torch.nn.Parameter)


def check_plain(tensor: torch.Tensor) -> None:
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    plain &= type(tensor) is torch.Tensor or _function_of(type(tensor)) in _PLAIN_FUNCTIONS
    special = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    if not plain or special or tensor.layout != torch.strided:
        raise UnsupportedError("only plain dense tensors can be traced: use torch.compile")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise UnsupportedError("the transforms of torch.func cannot be traced through")


@contextmanager
def without_onednn() -> Iterator[None]:
    was = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was)


class Capture(TorchFunctionMode):
    """Replaces each real tensor that an op is given by what `stand_in` returns for it."""

    def __init__(
        self,
        stand_in: Callable[[torch.Tensor], torch.Tensor],
        apply: Callable[..., Any] = lambda f, args, kwargs: f(*args, **kwargs),
        state: State | None = None,
    ) -> None:
        """`apply` makes each call. `state` is that of an earlier trace, which this one repeats."""
        super().__init__()
        self.tensors: list[torch.Tensor] = []  # in the order of their first use
        self.state = state or State()
        self.assigned: list[Any] = []  # the traced values that the function leaves in modules
        self._repeats = state is not None
        self._stand_in, self._apply = stand_in, apply
        self._replaced: dict[int, torch.Tensor] = {}

    def replaced(self, arg: Any) -> Any:
        if type(arg) in (list, tuple):
            return type(arg)(map(self.replaced, arg))
        if type(arg) is slice:
            return slice(*self.replaced((arg.start, arg.stop, arg.step)))
        if not isinstance(arg, torch.Tensor) or is_traced(arg):
            return arg
        if id(arg) not in self._replaced:
            with torch._C.DisableTorchFunction():
                check_plain(arg)
                self._replaced[id(arg)] = self._stand_in(arg)
            self.tensors.append(arg)
        return self._replaced[id(arg)]

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if f == _DATA.__set__ and args[0] is args[1]:  # as in a module's `to` that changes nothing
            return None
        if f in _OUTSIDE:
            raise UnsupportedError(f"the function {_OUTSIDE[f]}, which cannot be traced")
        named = {name: self.replaced(value) for name, value in (kwargs or {}).items()}
        # oneDNN's LSTM keeps nothing for the backward pass of a graph.
        with without_onednn() if f is torch.lstm and torch.is_grad_enabled() else nullcontext():
            result = self._apply(f, self.replaced(args), named)
        return result.detach() if f == _DATA.__get__ else result  # It would pass for its source.

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        """Returns the leaves of the result, and their structure."""
        given, state = (getattr(function, "__self__", function), args, kwargs), self.state
        for module in pytree.tree_leaves(given):
            if isinstance(module, Module):
                state.note(module)
        noting = nullcontext() if self._repeats else state.noting()
        try:
            with keeping_out(given), _refusals(), _as_compiling(), noting, self:
                leaves, structure = pytree.tree_flatten(function(*args, **kwargs))
                leaves = list(map(self.replaced, leaves))
            if not self._repeats:
                state.find_assignments(self._replaced)
            self.assigned = state.computed()
        finally:
            state.restore()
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
