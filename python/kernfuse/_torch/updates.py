"""Turns AOTAutograd's "compute a new input, then copy it back" into updates in place."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from kernfuse._errors import Error
from kernfuse._torch import ops, ordered
from kernfuse._torch.builder import Builder, Value, device_of, fake
from kernfuse._torch.symbols import Symbols

aten = torch.ops.aten

# A function of the library and its arguments: one step from a tensor to the part that is written.
# A scatter in place may come last, with its keyword arguments first.
Step = tuple[Any, ...]

_VIEW_OF_SCATTER = {"slice_scatter": "slice", "select_scatter": "select"}
_DEFAULT_SLICE = (0, None, None, 1)


def update(tensor: torch.Tensor, path: list[Step], source: Any) -> torch.Tensor:
    """The FX op that stores `source` in a part of an input. This body runs only as a fallback."""
    part = tensor
    for function, *args in path:
        if function.endswith("_"):
            getattr(aten, function)(part, *args[1:], **args[0])
            return tensor
        part = getattr(aten, function)(part, *args)
    part.copy_(source)
    return tensor


def _lower_update(b: Builder, out: Any, tensor: Node, path: list[Step], source: Any) -> Value:
    whole = part = b.storage[tensor]
    for function, *args in path:
        if function.endswith("_"):
            ordered.scatter(b, fake(tensor), function, part, *args[1:], **args[0])
            break
        part = b(function, part, *args)
    else:
        b("copy_", part, source)
    return b("clone", whole)


update.lower = _lower_update  # type: ignore[attr-defined]


def written_by(node: Node) -> list[Node]:
    return node.all_input_nodes[:1] if node.target is update else []


def readers(node: Node) -> Iterator[Node]:
    """The nodes that read this node's memory, directly or through views."""
    for user in node.users:
        yield user
        if ops.is_view(user):
            yield from readers(user)


def _step(function: str, node: Node, skipped: int) -> Step:
    args = node.args[skipped:]
    return (function, *args, *(_DEFAULT_SLICE[len(args) :] if function == "slice" else ()))


def _scattered(node: Node) -> tuple[list[Step], Any] | None:
    """If `node` is its first argument with a part replaced: the way to that part, and its value."""
    name, args = ops.op_name(node), node.args
    if name in _VIEW_OF_SCATTER and not node.kwargs:
        step, source = _step(_VIEW_OF_SCATTER[name], node, 2), args[1]
        inner = _scattered(source) if isinstance(source, Node) else None
        if inner and isinstance(source, Node):
            view = source.all_input_nodes[0]
            same_part = ops.op_name(view) == step[0] and _step(step[0], view, 1) == step
            if same_part and view.args[0] is args[0]:
                return [step, *inner[0]], inner[1]
        return [step], source
    if name in ordered.SCATTERS:
        return [(ordered.SCATTERS[name] + "_", dict(node.kwargs), *args[1:])], None
    return None


def _add_update(after: Node, tensor: Node, path: list[Step], source: Any) -> Node:
    with after.graph.inserting_after(after):
        node = after.graph.call_function(update, (tensor, path, source))
    node.meta["val"] = fake(tensor)
    return node


def _can_update(tensor: Node, path: list[Step], source: Any, symbols: Symbols) -> bool:
    try:
        b = Builder(symbols, [tensor], device_of(tensor))
        b.finish([_lower_update(b, None, tensor, path, source)], [fake(tensor)])
    except Error:
        return False
    return True


def _chain(tensor: Node, value: Node, copy: Node, symbols: Symbols) -> list[Node]:
    """The scatters that lead from `tensor` to `value`, if each may overwrite the one before."""
    chain: list[Node] = []
    while value is not tensor:
        part = _scattered(value)
        if not part or not _can_update(value.all_input_nodes[0], *part, symbols):
            return []
        chain.insert(0, value)
        value = value.all_input_nodes[0]
        if any(reader > chain[0] and reader is not copy for reader in readers(value)):
            return []
    return chain


def _erase_unused(node: Node) -> None:
    if node.op == "call_function" and not node.users and not node.is_impure():
        inputs = node.all_input_nodes
        node.graph.erase_node(node)
        for operand in inputs:
            if _scattered(operand) or ops.is_view(operand) or operand.target is operator.getitem:
                _erase_unused(operand)


def _returned_parts(tensor: Node) -> list[Node]:
    """The graph's outputs that are this tensor, or views of it."""
    parts = [tensor, *filter(ops.is_view, readers(tensor))]
    return [part for part in parts if any(user.op == "output" for user in part.users)]


def _save_copies(tensor: Node) -> None:
    """The partitioner may save an input for the backward pass, though this one overwrites it."""
    graph = tensor.graph
    for part in _returned_parts(tensor):
        last = graph.find_nodes(op="placeholder")[-1] if part is tensor else part
        with graph.inserting_after(last):
            kept = graph.call_function(aten.clone.default, (part,))
        with fake(part).fake_mode:
            kept.meta["val"] = fake(part).clone()
        graph.output_node().replace_input_with(part, kept)


def update_in_place(graph: Graph, symbols: Symbols, training: bool) -> None:
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        tensor, value = copy.args[:2]
        if training and tensor.op == "placeholder":
            _save_copies(tensor)
        if tensor.op != "placeholder" or not _can_update(tensor, [], value, symbols):
            continue
        is_saved = training and _returned_parts(value)
        chain = [] if is_saved else _chain(tensor, value, copy, symbols)
        newest = tensor if chain else _add_update(copy, tensor, [], value)
        for scatter in chain:
            newest = _add_update(scatter, newest, *_scattered(scatter))  # type: ignore[misc]
            scatter.replace_all_uses_with(newest)
            _erase_unused(scatter)
        copy.replace_all_uses_with(newest)
        graph.erase_node(copy)
        # An in-place op's result is the input itself. But one saved for backward must not change.
        if not chain and not training:
            graph.output_node().replace_input_with(value, newest)
