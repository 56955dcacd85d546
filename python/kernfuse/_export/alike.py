"""Whether two traces compute the same. Equal values get equal numbers, and in doubt they differ.

A tensor is its shape and the sequence of its elements in row-major order. So the copies and views
that PyTorch chooses by layouts alone, which keep that sequence, make no difference.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import sympy
import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from kernfuse._torch import ops
from kernfuse._torch.builder import fake
from kernfuse._torch.record import SYMBOLIC, is_assertion

if TYPE_CHECKING:
    from kernfuse._export.forms import Form

_RESHAPES = "view _unsafe_view _reshape_alias squeeze unsqueeze clone alias detach"
_SAME_IF_AS_LARGE = ("expand", "slice")
_PERMUTES = ("t", "transpose", "permute")


def computes_alike(wide: Form, narrow: Form) -> bool:
    """For the calls that `narrow` takes. It may fix sizes and numbers that `wide` leaves open."""
    numbering: dict[Hashable, int] = {}
    first, second = (_Values(form, narrow, numbering).effects() for form in (wide, narrow))
    return bool(first == second)


def _expression(value: Any) -> Any:
    return value.node.expr if isinstance(value, SYMBOLIC) else sympy.sympify(value)


def _order(node: Node, rank: int) -> list[int]:
    """Of the dimensions after a permutation."""
    dims: Any = node.args[1:] or (0, -1)
    if ops.op_name(node) == "permute":
        return [dim % rank for dim in dims[0]]
    order = list(range(rank))
    if rank:
        order[dims[0]], order[dims[1]] = order[dims[1]], order[dims[0]]
    return order


class _Values:
    def __init__(self, form: Form, narrow: Form, numbering: dict[Hashable, int]):
        self._form, self._graph = form, next(iter(form.traced.builder.values)).graph
        inputs = self._graph.find_nodes(op="placeholder")
        names: list[Any] = [*form.signature.dtypes, *map(id, form.reached)]
        self._names = dict(zip(inputs, names, strict=False))
        known = [(size, narrow.sizes[name]) for name, size in form.sizes.items()]
        for node, name in self._names.items():
            if name in narrow.case.numbers and isinstance(fake(node), SYMBOLIC):
                value = narrow.case.numbers[name]
                known.append((fake(node), int(value) if isinstance(value, bool) else value))
        self._symbols = {
            symbol: _expression(value)
            for own, value in known
            if isinstance(symbol := _expression(own), sympy.Symbol)
        }
        self._numbers: dict[Any, Hashable] = {}
        self._elements: dict[Node, int] = {}
        for node in self._graph.nodes:
            if node.op != "output" and not isinstance(fake(node), SYMBOLIC):
                self._elements[node] = self._number_of(node, numbering)

    def effects(self) -> Any:
        """What it returns, stores and asserts."""
        copy = torch.ops.aten.copy_.default
        nodes = [node for node in self._graph.nodes if node.target is copy or is_assertion(node)]
        leaves, structure = pytree.tree_flatten(self._form.traced.results)
        others = [None if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        return structure, self._described([self._graph.output_node().args, nodes, others])

    def _number(self, value: Any) -> Hashable:
        if (expression := _expression(value)) not in self._numbers:
            found = sympy.expand(sympy.sympify(expression.xreplace(self._symbols)))
            if isinstance(found, sympy.Integer):
                found = int(found)
            elif isinstance(found, sympy.Number):
                found = float(found)
            self._numbers[expression] = found
        return self._numbers[expression]

    def _shape(self, node: Node) -> tuple[Hashable, ...]:
        return tuple(map(self._number, fake(node).shape))

    def _described(self, arg: Any) -> Hashable:
        if isinstance(arg, Node):
            if isinstance(fake(arg), torch.Tensor):
                return self._elements[arg], fake(arg).dtype, self._shape(arg)
            return (self._elements[arg],) if arg in self._elements else self._described(fake(arg))
        if isinstance(arg, Mapping):
            return "named", self._described(sorted(arg.items()))
        if isinstance(arg, (list, tuple)):
            return "list", *map(self._described, arg)
        if isinstance(arg, SYMBOLIC):
            number: Any = self._number(arg)
            is_known = isinstance(number, (int, float))
            return self._described(arg.node.pytype(number)) if is_known else number
        # Python and SymPy may round the last digits of a formula differently.
        return ("real", f"{arg:.14g}") if isinstance(arg, float) else repr(arg)

    def _number_of(self, node: Node, numbering: dict[Hashable, int]) -> int:
        value, source = fake(node), node.args[0] if node.args else None
        term: Hashable
        if node.op == "placeholder":
            term = "input", self._names[node]
        elif node.op == "get_attr":
            term = "constant", repr(value.tolist()) if torch.is_tensor(value) else id(value)
        else:
            term = node.target, self._described([node.args, node.kwargs])
        tensors = isinstance(source, Node) and all(map(torch.is_tensor, (value, fake(source))))
        if isinstance(source, Node) and tensors and value.dtype == fake(source).dtype:
            name, before = ops.op_name(node), self._shape(source)
            sizes = tuple(size for size in before if size != 1)
            keeps_order = name in _RESHAPES.split()
            if name in _SAME_IF_AS_LARGE:
                keeps_order = sizes == tuple(size for size in self._shape(node) if size != 1)
            if name == "expand":  # Its argument may have -1 for a size.
                term = name, self._described(source), self._shape(node)
            if name in _PERMUTES:
                order = [dim for dim in _order(node, len(before)) if before[dim] != 1]
                keeps_order = order == sorted(order)
                term = "permute", self._elements[source], sizes, *map(sorted(order).index, order)
            if keeps_order:
                return self._elements[source]
        return numbering.setdefault(term, len(numbering))
