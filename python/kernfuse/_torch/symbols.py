"""Dynamic sizes: where each symbol's value is found at run time, and a typical value for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy.printers import PythonPrinter

from kernfuse._errors import UnsupportedError

aten = torch.ops.aten

_SIZE_QUERIES = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int)
_DATA_DEPENDENT_HINT = 64


def expression(size: int | torch.SymInt) -> Any:
    """An int, or a sympy expression that is not constant."""
    if isinstance(size, int):
        return size
    return size.node.expr if size.node.expr.free_symbols else int(size.node.expr)


def free_symbols(expressions: Iterable[Any]) -> list[sympy.Symbol]:
    found = {s for e in expressions if not isinstance(e, int) for s in e.free_symbols}
    return sorted(found, key=str)


def evaluator(symbols: Sequence[sympy.Symbol], value: Any) -> Callable[..., Any]:
    """A function from the symbols' values to `value`, an expression or nested tuples of them."""

    def source(part: Any) -> str:
        if isinstance(part, tuple):
            return f"({''.join(source(item) + ', ' for item in part)})"
        return str(PythonPrinter().doprint(part))

    text = f"lambda {', '.join(map(str, symbols))}: {source(value)}"
    function: Callable[..., Any] = eval(text, {"math": math, "torch": torch, "__name__": __name__})
    function.__name__ = "from_symbols"  # FX prints no lambda.
    return function


class _Source(NamedTuple):
    node: Node
    query: tuple[Any, int] | None  # the op and dimension that read it from a tensor
    size: torch.SymInt


class Symbols:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sources: dict[sympy.Symbol, _Source] = {}
        inputs = graph.find_nodes(op="placeholder")
        for node in (*sorted(inputs, key=_holds_tensor), *graph.nodes):
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt):
                self._offer(_Source(node, None, value))
            elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
                for op, sizes in (
                    (aten.sym_size.int, value.shape),
                    (aten.sym_stride.int, value.stride()),
                ):
                    for dim, size in enumerate(sizes):
                        if isinstance(size, torch.SymInt):
                            self._offer(_Source(node, (op, dim), size))

    def _offer(self, source: _Source) -> None:
        if isinstance(source.size.node.expr, sympy.Symbol):
            self._sources.setdefault(source.size.node.expr, source)

    def _source(self, symbol: sympy.Symbol) -> _Source:
        if symbol not in self._sources:
            raise UnsupportedError(f"no input gives the size {symbol}")
        return self._sources[symbol]

    def node(self, symbol: sympy.Symbol) -> Node:
        """The node whose value is the symbol's, added to the graph if there is none."""
        node, query, size = self._source(symbol)
        if query:
            place = node
            while place.next.op == "placeholder":
                place = place.next
            with self._graph.inserting_after(place):
                node = self._graph.call_function(query[0], (node, query[1]))
            node.meta["val"] = size
            self._sources[symbol] = _Source(node, None, size)
        return node

    def is_source(self, node: Node) -> bool:
        value = node.meta.get("val")
        source = self._sources.get(value.node.expr) if isinstance(value, torch.SymInt) else None
        return source is not None and source.node is node

    def _bounds(self, symbol: sympy.Symbol) -> Any:
        environment: Any = self._source(symbol).size.node.shape_env
        return environment.bound_sympy(symbol)

    def may_be_negative(self, symbol: sympy.Symbol) -> bool:
        return bool(self._bounds(symbol).lower < 0)

    def hint(self, size: Any) -> int:
        """The value of an expression in the call that is being compiled."""
        if isinstance(size, int):
            return size
        if not isinstance(size, sympy.Symbol):
            return int(size.xreplace({s: sympy.Integer(self.hint(s)) for s in size.free_symbols}))
        known = self._source(size).size.node.hint
        if known is not None:
            return int(known)
        return int(
            max(self._bounds(size).lower, min(self._bounds(size).upper, _DATA_DEPENDENT_HINT))
        )

    def computed(self, number: Any, given: Mapping[Any, Node]) -> Node:
        """A new node for a symbolic number. `given` has the nodes of symbols that are no sizes."""
        symbols = free_symbols([number.node.expr])
        operands = tuple(given.get(symbol) or self.node(symbol) for symbol in symbols)
        node = self._graph.call_function(evaluator(symbols, number.node.expr), operands)
        node.meta["val"] = number
        return node

    def detach_size_queries(self) -> None:
        """Computes sizes from symbols, so that asking for one does not put a tensor in memory."""
        for node in list(self._graph.nodes):
            if node.target not in _SIZE_QUERIES or node.all_input_nodes[0].op == "placeholder":
                continue
            size = expression(node.meta["val"])
            symbols = free_symbols([size])
            if all(s in self._sources and self._sources[s].node is not node for s in symbols):
                node.args = tuple(map(self.node, symbols))
                node.target = evaluator(symbols, size)


def _holds_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)
