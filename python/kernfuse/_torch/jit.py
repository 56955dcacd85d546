"""`kernfuse.jit`: one trace for each signature, and the guards that choose among them."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils import _pytree as pytree

from kernfuse._errors import BadInputError
from kernfuse._report import recordings
from kernfuse._torch.capture import TRACING, check_plain, is_tracing
from kernfuse._torch.record import is_traced
from kernfuse._torch.settings import Settings
from kernfuse._torch.specialised import Specialised

_TRACES_PER_SIGNATURE = 8  # for modules and global switches in different states
_MANY_TRACES = 64
_SCALARS = (bool, int, str, type(None))


def _signature(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.shape
    if isinstance(leaf, (float, complex)):
        return type(leaf), repr(leaf)  # -0.0 is not 0.0, and NaN is itself.
    return type(leaf), leaf


class Jitted:
    """Attributes that it lacks are those of the function."""

    _kernfuse_jit = True

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._traces: dict[Any, list[Specialised]] = {}
        self._count = 0
        self.latest: list[Specialised] = []  # that has a fixed call, for `_with_shortcut`

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self._function(*args, **kwargs)
        return self.call(args, kwargs)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_tracing():
            return self._function(*args, **kwargs)
        flat = not kwargs and all(isinstance(a, (torch.Tensor, float, *_SCALARS)) for a in args)
        leaves, structure = (args, None) if flat else pytree.tree_flatten((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        try:
            traces = self._traces.setdefault((structure, *map(_signature, leaves)), [])
        except TypeError as error:
            raise BadInputError(
                f"an argument is no tensor, container or constant ({error}): pass a tensor, or "
                "register its class with torch.utils._pytree"
            ) from None
        found = next((trace for trace in traces if trace.accepts(tensors)), None)
        if not found:
            if any(map(is_traced, tensors)):  # by torch.export or make_fx
                return self._function(*args, **kwargs)
            found = self._trace(args, kwargs, tensors)
            traces[:] = [found, *traces][:_TRACES_PER_SIGNATURE]
        if flat and len(tensors) == len(args) and found.is_quick:
            self.latest[:] = [found]
        return found.run(tensors)

    def _trace(self, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> Specialised:
        for tensor in tensors:
            check_plain(tensor)
        self._count += 1
        if self._count == _MANY_TRACES:
            warnings.warn(
                f"{self!r} has been traced {_MANY_TRACES} times: pass numbers that change as "
                "tensors, in modules too, and use torch.compile for sizes that change",
                stacklevel=4,
            )
        with TRACING:
            return Specialised(self._function, args, kwargs, self._settings)

    def __get__(self, owner: Any, _: Any = None) -> Any:
        """A method's traces live and die with its object."""
        if owner is None or is_dynamo_compiling() or is_tracing():
            return self if owner is None else functools.partial(self._function, owner)
        if not hasattr(owner, "__dict__"):
            return functools.partial(self, owner)
        name = f"_kernfuse_{self.__qualname__}"
        bound = owner.__dict__.get(name)
        if bound is None or bound._function.__self__ is not owner:
            bound = owner.__dict__[name] = _Bound(self._function.__get__(owner), self._settings)
        return bound

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_function":
            raise AttributeError(name)
        return getattr(self._function, name)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "<module>")
        is_global = "<" not in name and not hasattr(self._function, "__self__")
        return name if is_global else (Jitted, (self._function, self._settings))

    def __repr__(self) -> str:
        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        return f"<kernfuse.jit of {name}>"


class _Bound(Jitted):
    def __reduce__(self) -> Any:
        """A copy of the object makes its own."""
        return type(None), ()


def _delegated(name: str) -> Any:
    return property(lambda self: getattr(self._kernfuse_jit._function, name))


class JittedModule(torch.nn.Module):
    """Has the very attributes of its module, and so can take that one's place in another."""

    __slots__ = ("_kernfuse_jit",)
    _kernfuse_jit: Any

    def __init__(self, module: torch.nn.Module, settings: Settings) -> None:
        object.__setattr__(self, "_kernfuse_jit", Jitted(module, settings))
        object.__setattr__(self, "__dict__", vars(module))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._kernfuse_jit(*args, **kwargs)

    forward, state_dict = _delegated("forward"), _delegated("state_dict")
    _load_from_state_dict = _delegated("_load_from_state_dict")

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._kernfuse_jit._function.train(*args, **kwargs)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._kernfuse_jit._function._apply(*args, **kwargs)
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernfuse_jit._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._kernfuse_jit._function, name, value)

    def __reduce__(self) -> Any:
        return JittedModule, (self._kernfuse_jit._function, self._kernfuse_jit._settings)

    def __repr__(self) -> str:
        return repr(self._kernfuse_jit)


def _with_shortcut(function: Callable[..., Any], general: Jitted) -> Callable[..., Any]:
    """As a plain function, which Python calls faster than an object."""
    latest = general.latest

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        if latest and not (kwargs or recordings) and forward_ad._current_level < 0:
            trace = latest[0]
            if len(args) == trace.arity and trace.same_tensors(*args) and trace.same_switches():
                return trace.rebuild(trace.fixed_call(args))
        return general.call(args, kwargs)

    call._kernfuse_jit = True  # type: ignore[attr-defined]
    return call


def jitted(target: Any, settings: Settings) -> Any:
    if isinstance(target, type) and issubclass(target, torch.nn.Module):
        target.forward = Jitted(target.forward, settings)
        return target
    if isinstance(target, torch.nn.Module):
        return JittedModule(target, settings)
    if not callable(target):
        raise BadInputError(f"jit takes a function or a module, not {type(target).__name__}")
    general = Jitted(target, settings)
    is_method = "." in getattr(target, "__qualname__", "").rpartition("<locals>.")[2]
    return (
        _with_shortcut(target, general) if inspect.isfunction(target) and not is_method else general
    )
