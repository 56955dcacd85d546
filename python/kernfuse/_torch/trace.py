"""A PyTorch function as one graph with open sizes, for the checker."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from kernfuse._check import Reference
from kernfuse._errors import BadInputError, Error, UnsupportedError
from kernfuse._torch import ops
from kernfuse._torch.builder import CPU, Builder, device_of, fake
from kernfuse._torch.symbols import Symbols, expression

_COPY = torch.ops.aten.copy_.default
_CHECKS = ("_assert_tensor_metadata", "_assert_scalar")


def _names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [named[i] if i < len(named) else f"arg{i}" for i in range(count)]


def _aten(function: Callable[..., Any], args: Sequence[Any], places: list[int]) -> GraphModule:
    def of_tensors(*tensors: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(places, tensors, strict=True))
        result = function(*(given.get(i, arg) for i, arg in enumerate(args)))
        return [x for x in torch.utils._pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]

    tracer = make_fx(
        torch.func.functionalize(of_tensors), tracing_mode="symbolic", _allow_non_fake_inputs=True
    )
    with torch.no_grad():
        return tracer(*(args[i].detach().contiguous() for i in places))


def _require(b: Builder, guard: Any) -> bool:
    """Makes what tracing assumed of the sizes a requirement of the graph, if it can."""
    if isinstance(guard, sympy.And):
        return all(_require(b, part) for part in guard.args)
    if not isinstance(guard, sympy.Rel):
        return guard is sympy.true
    if isinstance(guard, sympy.Ne) and guard.rhs == 1:  # PyTorch asks this for every layout.
        return True
    gap = guard.lhs - guard.rhs
    margins = {"==": [gap, -gap], "!=": [gap * gap - 1], ">=": [gap], ">": [gap - 1]}
    margins |= {"<=": [-gap], "<": [-gap - 1]}
    try:
        for margin in margins[guard.rel_op]:
            b("zeros", [b._size(margin)])  # No size may be negative.
    except Error:
        return False
    return True


def traced(function: Callable[..., Any], args: Sequence[Any]) -> Reference:
    places = [i for i, arg in enumerate(args) if isinstance(arg, torch.Tensor)]
    if not places:
        raise BadInputError("a PyTorch reference needs a tensor among its arguments")
    module = _aten(function, args, places)
    graph, names = module.graph, _names(function, len(args))
    inputs = dict(zip(graph.find_nodes(op="placeholder"), places, strict=True))
    symbols = Symbols(graph)
    symbols.detach_size_queries()
    values: dict[Node, Any] = {node: args[i] for node, i in inputs.items()}
    labels = {node: names[i] for node, i in inputs.items()}
    sizes = {}
    for node, i in inputs.items():
        for dim, size in enumerate(map(expression, fake(node).shape)):
            if isinstance(size, sympy.Symbol):
                name = labels.setdefault(symbols.node(size), f"{names[i]}.shape[{dim}]")
                values[symbols.node(size)] = args[i].shape[dim]
                sizes[f"{names[i]}.shape[{dim}]"] = name
    for node in graph.nodes:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
            node.meta["val"], labels[node] = values[node], node.name

    copies = graph.find_nodes(op="call_function", target=_COPY)
    if any(copy.args[0] not in inputs for copy in copies):
        raise UnsupportedError("the reference updates a tensor that is not one of its arguments")
    device = next((d for d in map(device_of, inputs) if d != CPU), CPU)
    b = Builder(symbols, [copy.args[0] for copy in copies], device, labels)
    for node in inputs:
        b._handle(node)
    for node in graph.nodes:
        if node.op != "call_function" or node in labels or ops.op_name(node) in _CHECKS:
            continue
        if node.target is _COPY:
            b.values[node] = b("copy_", b.storage[node.args[0]], node.args[1])
        elif isinstance(fake(node), (torch.Tensor, list, tuple)):
            try:
                b.values[node] = b.resized(ops.lower(b, node), fake(node))
            except UnsupportedError as error:
                raise UnsupportedError(f"the reference uses {node.target}: {error}") from None

    pinned = {labels[node] for node in b.inputs if node.op == "get_attr"}
    environment = fake(next(iter(inputs))).fake_mode.shape_env
    for guard in (environment.simplify(guard.expr) for guard in environment.guards):
        if not _require(b, guard):
            pinned |= {labels[symbols.node(symbol)] for symbol in guard.free_symbols}
    results = graph.output_node().args[0]
    if not results and not copies:
        raise BadInputError("the reference returns no tensor, and updates none")
    b.finish(results, list(map(fake, results)))  # type: ignore[arg-type]
    if unknown := [node for node in b.inputs if node not in values]:
        raise UnsupportedError(f"the reference depends on a number in its data: {unknown[0]}")
    positions = {i: b.inputs.index(node) for node, i in inputs.items()}
    return Reference(b.graph, [values[node] for node in b.inputs], positions, sizes, pinned)
