"""Builds one kernfuse graph from FX nodes. Whatever it reads and has not made is a parameter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy import functions

from kernfuse import _native
from kernfuse._dtypes import CODES, INPUT, MUT, NAMES, OUTPUT, SCALAR
from kernfuse._errors import UnsupportedError
from kernfuse._torch.symbols import Symbols, expression, free_symbols

CPU = torch.device("cpu")
_SIZE_FUNCTIONS = {
    sympy.Add: "add",
    sympy.Mul: "mul",
    sympy.Min: "minimum",
    sympy.Max: "maximum",
    sympy.Mod: "remainder",
    functions.Min: "minimum",
    functions.Max: "maximum",
    functions.Mod: "remainder",
    functions.PythonMod: "remainder",
    functions.FloorDiv: "floor_divide",
    functions.CleanDiv: "floor_divide",
}
_NUMBER_TYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


@dataclass(frozen=True)
class Value:
    handle: int


def fake(node: Node) -> Any:
    """What tracing knows of the node's value."""
    return node.meta.get("val")


def device_of(node: Node) -> torch.device:
    """Where the node's tensors are."""
    if isinstance(value := fake(node), torch.Tensor):
        return value.device
    leaves = torch.utils._pytree.tree_leaves(value)
    return next((leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)), CPU)


def dtype_code(dtype: torch.dtype) -> int:
    try:
        return CODES[dtype][0]
    except KeyError:
        raise UnsupportedError(f"kernfuse has no {dtype}") from None


def layout(tensor: torch.Tensor) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    if tensor.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"a tensor is on the device '{tensor.device.type}'")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise UnsupportedError("a tensor is not a plain dense one")
    return tuple(map(expression, tensor.shape)), tuple(map(expression, tensor.stride()))


def _as_quotient(size: Any) -> Any:
    """A rounded quotient or multiple of sizes as a floor division, or None.

    The factor must be a multiple of 1/4096, for which floats compute it exactly.
    """
    kind = type(size).__name__
    if kind not in ("CeilToInt", "FloorToInt", "TruncToInt"):
        return None
    factor, real = size.args[0].as_coeff_Mul()
    if isinstance(real, functions.IntTrueDiv) and factor == 1:
        a, b = real.args
    elif isinstance(real, functions.ToFloat) and (float(factor) * 4096).is_integer():
        ratio = sympy.Rational(float(factor))
        a, b = real.args[0] * ratio.p, sympy.Integer(ratio.q)
    else:
        return None
    if kind == "TruncToInt" and not (a * b).is_nonnegative:
        return None
    return functions.FloorDiv(a + b - 1 if kind == "CeilToInt" else a, b)


def _is_size(size: Any) -> bool:
    """Whether the library can compute this expression."""
    if isinstance(size, int) or size.is_Integer:
        return True
    if size.is_Symbol:
        return bool(size.is_integer)
    if (quotient := _as_quotient(size)) is not None:
        return _is_size(quotient)
    if size.is_Pow:
        return bool(size.exp.is_Integer and size.exp > 0 and _is_size(size.base))
    return type(size) in _SIZE_FUNCTIONS and all(map(_is_size, size.args))


class Builder:
    def __init__(
        self,
        symbols: Symbols,
        written: Sequence[Node] = (),
        device: torch.device = CPU,
        names: Mapping[Node, str] | None = None,
    ) -> None:
        self._names = names or {}
        self.device = device
        self.graph = _native.new_graph("torch")
        self.inputs: list[Node] = []  # one for each parameter
        self.values: dict[Node, Any] = {}
        self.storage: dict[Node, Value] = {}  # what assigning to a node writes
        self._symbols = symbols
        self._sizes: dict[sympy.Symbol, Value] = {}
        self._like: list[object] = []
        for node in written:
            self.storage[node] = self._tensor_parameter(node, MUT)
            self.values[node] = self("clone", self.storage[node])  # as it is before any update

    def __call__(self, function: str, /, *args: Any, **kwargs: Any) -> Value:
        """Applies a function of the library to values, nodes, sizes and literals."""
        handles = [self._handle(arg) for arg in args]
        handles += (_native.named(self.graph, k, self._handle(v)) for k, v in kwargs.items())
        return Value(_native.call(self.graph, function, handles))

    def call_text(self, text: bytes, path: bytes, fn: str | None, args: dict[str, Any]) -> Value:
        """Calls a function or a kernel of a `.kf` text."""
        handles = [_native.named(self.graph, k, self._handle(v)) for k, v in args.items()]
        return Value(_native.call(self.graph, fn, handles, text, path))

    def _handle(self, arg: Any) -> int:
        if isinstance(arg, Value):
            return arg.handle
        if isinstance(arg, Node):
            if arg not in self.values:
                self.values[arg] = self._read(arg)
            return self._handle(self.values[arg])
        if isinstance(arg, (list, tuple)):
            return _native.call(self.graph, None, [self._handle(item) for item in arg])
        if isinstance(arg, torch.dtype):
            return _native.dtype(self.graph, dtype_code(arg))
        if isinstance(arg, torch.SymInt):
            return self._handle(self._size(expression(arg)))
        return _native.literal(self.graph, arg)

    def _size(self, size: Any) -> Any:
        if not _is_size(size):
            raise UnsupportedError(f"the size {size} is not made of sums, products and quotients")
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        if size.is_Symbol:
            if size not in self._sizes:
                dtype = torch.int64 if self._symbols.may_be_negative(size) else torch.uint64
                node, hint = self._symbols.node(size), self._symbols.hint(size)
                self._sizes[size] = self._parameter(node, SCALAR, dtype, None, hint)
            return self._sizes[size]
        if (quotient := _as_quotient(size)) is not None:
            return self._size(quotient)
        if size.is_Pow:
            function, operands = "mul", [size.base] * int(size.exp)
        else:
            function, operands = _SIZE_FUNCTIONS[type(size)], size.args
        return functools.reduce(functools.partial(self, function), map(self._size, operands))

    def _read(self, node: Node) -> Any:
        value = fake(node)
        if isinstance(value, torch.Tensor):
            if value.device == CPU and self.device != CPU and not value.dim():
                return self._host_scalar(node)
            return self._tensor_parameter(node, INPUT)
        if isinstance(value, (bool, int, float)):
            return value
        if isinstance(value, torch.SymInt) and _is_size(expression(value)):
            return self._size(expression(value))
        if type(value) not in _NUMBER_TYPES:
            raise UnsupportedError(f"an argument is a {type(value).__name__}")
        hint = value.node.hint
        return self._parameter(node, SCALAR, _NUMBER_TYPES[type(value)], None, hint or 0)

    def _host_scalar(self, node: Node) -> Value:
        """A CPU tensor of no dimensions beside a GPU's: its value goes with the launch."""
        dtype = fake(node).dtype
        carrier = torch.float64 if dtype.is_floating_point else torch.int64
        return self("to", self._parameter(node, SCALAR, carrier, None, 0), dtype)

    def _tensor_parameter(self, node: Node, role: int) -> Value:
        tensor = fake(node)
        like = self._placeholder(tensor)
        if tensor.device != self.device:
            raise UnsupportedError(f"it brings a tensor from '{tensor.device}' to '{self.device}'")
        return self._parameter(node, role, tensor.dtype, list(tensor.shape), like)

    def _parameter(
        self, node: Node, role: int, dtype: torch.dtype, detail: Any, like: object
    ) -> Value:
        handle = self._handle(detail)  # A shape may add parameters of its own.
        name = self._names.get(node, f"in{len(self.inputs)}")
        handle = _native.parameter(self.graph, name, role, dtype_code(dtype), handle)
        self.inputs.append(node)
        self._like.append(like)
        return Value(handle)

    def _placeholder(self, tensor: torch.Tensor) -> tuple[Any, ...]:
        hinted = (tuple(map(self._symbols.hint, sizes)) for sizes in layout(tensor))
        return dtype_code(tensor.dtype), *hinted

    def require(self, margin: Any, message: str) -> None:
        """A call is refused where this expression of sizes is negative."""
        _native.require(self.graph, self._handle(self._size(margin)), message)

    def resized(self, value: Any, tensor: Any) -> Any:
        """`value` with the tensor's own size expressions, which Dynamo's guards have simplified.

        The library requires the two to be equal at every run.
        """
        if not self._sizes or not isinstance(tensor, torch.Tensor):
            return value
        if not all(_is_size(expression(size)) for size in tensor.shape):
            return value
        return self("expand", value, tensor.shape)

    def finish(self, values: Sequence[Any], tensors: Sequence[torch.Tensor]) -> None:
        """Adds the outputs, and refuses any whose dtype or shape is not that of its tensor."""
        for symbol in free_symbols(e for t in tensors for sizes in layout(t) for e in sizes):
            self._size(symbol)  # The caller allocates with these.
        for index, handle in enumerate([self._handle(value) for value in values]):
            _native.output(self.graph, f"out{index}", handle)
        shapes = _native.output_shapes(self.graph, tuple(self._like))
        codes = [code for _, role, code in _native.signature(self.graph) if role == OUTPUT]
        for tensor, code, shape in zip(tensors, codes, shapes, strict=True):
            self._like.append(wanted := self._placeholder(tensor))
            if (code, tuple(shape)) != wanted[:2]:
                raise UnsupportedError(
                    f"kernfuse would give {NAMES[code]}{shape} where PyTorch gives "
                    f"{NAMES[wanted[0]]}{list(wanted[1])}"
                )

    @property
    def like(self) -> tuple[object, ...]:
        """An example of each argument."""
        return tuple(self._like)

    def compile(self, device_for_cpu: str) -> _native.Program:
        device = device_for_cpu if self.device == CPU else str(self.device)
        return _native.compile(self.graph, device, tuple(self._like))


def calling(function: str, **fixed: Any) -> Callable[..., Value]:
    """The row of an op whose arguments are those of a function of the library."""
    return lambda b, out, *args, **kwargs: b(function, *args, **kwargs, **fixed)
