"""Splits the ops on lists of tensors, which optimisers use, into an op for each tensor."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from kernfuse._torch import ops
from kernfuse._torch.builder import fake

aten = torch.ops.aten

_PREFIX = "_foreach_"
_RENAMED = {"norm": "linalg_vector_norm", "maximum": "clamp_min", "minimum": "clamp_max"}


def _add(graph: Graph, name: str, args: list[Any], kwargs: Any) -> Node:
    fakes: Any = map_arg((args, kwargs), fake)
    packet = getattr(aten, name)
    op = getattr(packet, torch._C._jit_resolve_packet(f"aten::{name}", *fakes[0], **fakes[1]))
    node = graph.call_function(op, tuple(args), kwargs)
    with detect_fake_mode(fakes):  # type: ignore[union-attr]
        node.meta["val"] = op(*fakes[0], **fakes[1])
    return node


def _part(node: Node, name: str, at: int) -> Node:
    args = [arg[at] if isinstance(arg, (list, tuple)) else arg for arg in node.args]
    kwargs = dict(node.kwargs)
    if name in ("addcmul", "addcdiv") and len(args) > 3:
        value = args.pop()
        if isinstance(value, Node) and isinstance(fake(value), torch.Tensor):
            raise NotImplementedError  # The values come in a tensor.
        kwargs["value"] = value
    return _add(node.graph, _RENAMED.get(name, name), args, kwargs)


def split_lists(graph: Graph) -> None:
    """An op that has no such form stays whole, and is left to PyTorch."""
    for node in list(graph.nodes):
        name = ops.op_name(node) or ""
        if not name.startswith(_PREFIX) or name.endswith("_"):
            continue
        name, items = name.removeprefix(_PREFIX), list(node.users)
        if not hasattr(aten, name) or any(item.target is not operator.getitem for item in items):
            continue
        try:
            with graph.inserting_before(node):
                parts = [_part(node, name, item.args[1]) for item in items]
        except RuntimeError:
            continue
        if any(fake(a).dtype != fake(b).dtype for a, b in zip(items, parts, strict=True)):
            continue
        for item, part in zip(items, parts, strict=True):
            part.meta["val"] = fake(item)
            item.replace_all_uses_with(part)
            graph.erase_node(item)
        graph.erase_node(node)
