"""A PyTorch function or module as one graph with open sizes, for the checker and for export."""

from __future__ import annotations

import inspect
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from kernfuse._check import Reference
from kernfuse._dtypes import SCALAR
from kernfuse._errors import BadInputError, Error, UnsupportedError
from kernfuse._torch import numbers, ops, seeds
from kernfuse._torch.builder import CPU, Builder, device_of, fake
from kernfuse._torch.capture import TRACING, Capture, without_onednn
from kernfuse._torch.record import RETURNS_A_VIEW, Recorder, is_traced, is_users
from kernfuse._torch.space import Space
from kernfuse._torch.symbols import Symbols, expression

SEED = "random seed"
_COPY = torch.ops.aten.copy_.default
_LAYOUT_CODE = ("_refs", "_prims_common", "_subclasses")
_CHECKS = ("_assert_tensor_metadata", "_assert_scalar")


class Parameter(NamedTuple):
    name: str
    value: Any  # the tensor that was given or found, or a size's example
    position: int | None  # among the function's arguments


@dataclass
class Traced:
    builder: Builder  # its outputs are the tensors in `results`
    parameters: list[Parameter]
    sizes: dict[str, str]  # the parameter for each "x.shape[0]"
    results: Any  # what the function returned, with fake tensors
    unmet: set[str]  # sizes of which tracing assumed something that the graph does not require


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [named[i] if i < len(named) else f"arg{i}" for i in range(count)]


def _state_names(modules: Sequence[torch.nn.Module]) -> dict[int, str]:
    """By a tensor's id. A module comes before its parts, so this is the name in its state_dict."""
    names: dict[int, str] = {}
    for module in modules:
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            names.setdefault(id(tensor), name)
    return names


@contextmanager
def _no_libraries() -> Iterator[None]:
    """PyTorch would choose among them by sizes, and each such question would become a guard."""
    with without_onednn(), torch.backends.nnpack.flags(enabled=False):
        yield


def _recorded(
    function: Callable[..., Any], args: Sequence[Any], space: Space, names: list[str]
) -> tuple[Recorder, dict[Node, Parameter], Any]:
    recorder = Recorder(space.mode)
    given = {
        at: space.like(arg, True) if isinstance(arg, torch.Tensor) and not is_traced(arg) else arg
        for at, arg in enumerate(args)
        if isinstance(arg, (torch.Tensor, torch.SymInt, torch.SymFloat))
    }
    capture = Capture(lambda t: recorder.add_input(recorder.unseen(space.like, t)), recorder.apply)
    with TRACING, _no_libraries(), torch.inference_mode(False), torch.no_grad(), recorder.running():
        inputs = [recorder.add_input(given[i]) if i in given else x for i, x in enumerate(args)]
        leaves, structure = capture.call(function, inputs, {})
        recorder.finish([leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
    if recorder.needs_aot not in (None, RETURNS_A_VIEW):
        raise UnsupportedError(f"the function cannot be one graph: {recorder.needs_aot}")
    found = [Parameter(names[at], args[at], at) for at in given]
    state, taken = _state_names(list(capture.state.modules.values())), set(names)
    for at, tensor in enumerate(capture.tensors):
        name = state.get(id(tensor), f"tensor{at}")
        taken.add(name := f"{name}.{at}" if name in taken else name)
        found.append(Parameter(name, tensor, None))
    outputs = map(fake, recorder.graph.output_node().args[0])  # type: ignore[arg-type]
    leaves = [next(outputs) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    parameters = dict(zip(recorder.inputs, found, strict=True))
    return recorder, parameters, pytree.tree_unflatten(leaves, structure)


def _is_about_layout(guard: Any, place: Any) -> bool:
    """PyTorch asks whether sizes are 1 or equal in order to choose strides, which no value
    depends on. `place` is the line that asked."""
    if not isinstance(guard, sympy.Ne):
        return False
    filename = getattr(place, "filename", "")
    by_layouts = any(f"torch{os.sep}{part}" in filename for part in _LAYOUT_CODE)
    return by_layouts or (guard.rhs == 1 and not (filename and is_users(filename)))


def _require(b: Builder, guard: Any, message: str) -> bool:
    """Makes what tracing assumed of the sizes a requirement of the graph, if it can."""
    if isinstance(guard, sympy.And):
        return all(_require(b, part, message) for part in guard.args)
    if not isinstance(guard, sympy.Rel):
        return guard is sympy.true
    gap = guard.lhs - guard.rhs
    margins = {"==": [gap, -gap], "!=": [gap * gap - 1], ">=": [gap], ">": [gap - 1]}
    margins |= {"<=": [-gap], "<": [-gap - 1]}
    try:
        for margin in margins[guard.rel_op]:
            b.require(margin, message)
    except Error:
        return False
    return True


def _add_sizes(parameters: dict[Node, Parameter], symbols: Symbols, space: Space) -> dict[str, str]:
    sizes = {}
    for node, (name, _, position) in list(parameters.items()):
        if isinstance(fake(node), torch.SymInt):
            parameters[node] = Parameter(name, symbols.hint(expression(fake(node))), position)
        if not isinstance(fake(node), torch.Tensor):
            continue
        for dim, size in enumerate(map(expression, fake(node).shape)):
            if isinstance(size, sympy.Symbol):
                label = f"{name}.shape[{dim}]"
                new = Parameter(space.names.get(size, label), symbols.hint(size), None)
                sizes[label] = parameters.setdefault(symbols.node(size), new).name
    return sizes


def _lower(b: Builder, node: Node, reals: dict[Any, Node]) -> None:
    try:
        if seeds.is_random(node.target, node):
            raise UnsupportedError("its numbers are random, so there is no one result to match")
        if isinstance(fake(node), torch.SymFloat):
            if all(
                symbol.is_integer or symbol in reals for symbol in fake(node).node.expr.free_symbols
            ):
                b.values[node] = numbers.real_number(b, fake(node).node.expr, reals.__getitem__)
        elif node.target is _COPY:
            b.values[node] = b("copy_", b.storage[node.all_input_nodes[0]], node.args[1])
        elif isinstance(fake(node), (torch.Tensor, list, tuple)):
            b.values[node] = b.resized(ops.lower(b, node), fake(node))
    except UnsupportedError as error:
        place = f"{node.meta['line']}: " if "line" in node.meta else ""
        raise UnsupportedError(f"{place}the function uses {node.target}: {error}") from None


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    space: Space | None = None,
    keeps: Callable[[Parameter], bool] = lambda _: True,
    names: list[str] | None = None,
    seeded: bool = False,
) -> Traced:
    """`args` may hold the space's numbers and tensors, and real tensors, whose sizes are all open.

    Weights and whatever other tensors the function reaches for become parameters of fixed shape,
    or constants of the graph where `keeps` says no. `names` are those of the arguments. If
    `seeded`, random ops draw from a further parameter, SEED; otherwise they are refused.
    """
    space = space or Space()
    names = names or argument_names(function, len(args))
    recorder, parameters, results = _recorded(function, args, space, names)
    graph, inputs = recorder.graph, recorder.inputs
    if seeded:
        seeds.draw_seeds(graph)
    symbols = Symbols(graph)
    sizes = _add_sizes(parameters, symbols, space)
    for node in graph.find_nodes(op="get_attr"):
        node.meta["val"] = operator.attrgetter(node.target)(recorder.root)
        parameters[node] = Parameter(node.target, fake(node), None)

    device = next((d for d in map(device_of, inputs) if d != CPU), CPU)
    labels = {node: parameter.name for node, parameter in parameters.items()}
    labels |= dict.fromkeys(graph.find_nodes(op="call_function", target=seeds.draw), SEED)
    b = Builder(symbols, [inputs[at] for at in recorder.updated], device, labels)
    for node, p in parameters.items():
        if p.position is None and isinstance(p.value, torch.Tensor) and not keeps(p):
            if node in b.storage:
                raise UnsupportedError("the function updates a tensor that it is not given")
            b.values[node] = numbers.constant(b, p.value)
    reals = {fake(n).node.expr: n for n in inputs if isinstance(fake(n), torch.SymFloat)}
    for node in inputs:
        b._handle(node)
    for node in graph.find_nodes(op="call_function", target=seeds.draw):
        parameters[node], count = Parameter(SEED, 0.0, None), node.args[0]
        # An integer parameter would count as a size, and schedules would guard its range.
        real = b(
            "full", [], b._parameter(node, SCALAR, torch.float64, None, 0), dtype=torch.float64
        )
        seed = b("to", real, torch.int64)
        b.values[node] = b("add", b("mul", seed, count), b("arange", count))
    for node in graph.nodes:
        if node.op == "call_function" and node not in labels and ops.op_name(node) not in _CHECKS:
            _lower(b, node, reals)

    unmet = set()
    spelled = {s: sympy.Symbol(name, **s.assumptions0) for s, name in space.names.items()}
    for asked in space.environment.guards:
        guard = space.environment.simplify(asked.expr)
        if _is_about_layout(guard, asked.sloc.framework_loc):
            continue
        if not _require(b, guard, f"the function was traced for {guard.xreplace(spelled)}"):
            unmet |= {labels[reals.get(s) or symbols.node(s)] for s in guard.free_symbols}
    outputs: Any = graph.output_node().args[0]
    if not outputs and not recorder.updated:
        raise BadInputError("the function returns no tensor, and updates none")
    b.finish(outputs, list(map(fake, outputs)))
    for node in b.inputs:
        if node not in parameters:
            place = f"{node.meta['line']}: " if "line" in node.meta else ""
            raise UnsupportedError(f"{place}the function depends on a number in its data")
    return Traced(b, [parameters[node] for node in b.inputs], sizes, results, unmet)


def traced(function: Callable[..., Any], args: Sequence[Any]) -> Reference:
    """As the checker's reference."""
    if not any(isinstance(arg, torch.Tensor) for arg in args):
        raise BadInputError("a PyTorch reference needs a tensor among its arguments")
    whole = trace(function, args)
    parameters, updated = whole.parameters, whole.builder.storage
    own = [p for p in parameters if p.position is None and isinstance(p.value, torch.Tensor)]
    nodes = zip(whole.builder.inputs, parameters, strict=True)
    if any(node in updated and p.position is None for node, p in nodes):
        raise UnsupportedError("the reference updates a tensor that is not one of its arguments")
    positions = {p.position: at for at, p in enumerate(parameters) if p.position is not None}
    examples, pinned = [p.value for p in parameters], whole.unmet | {p.name for p in own}
    return Reference(
        whole.builder.graph, examples, dict(sorted(positions.items())), whole.sizes, pinned
    )
