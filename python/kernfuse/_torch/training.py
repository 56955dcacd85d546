"""What AOTAutograd is given: our compilers, and the choice of what a forward pass saves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from kernfuse._torch.builder import fake
from kernfuse._torch.partition import SAVED
from kernfuse._torch.schedule import Schedule
from kernfuse._torch.settings import Settings

aten = torch.ops.aten


def _in_memory(value: Any) -> Any:
    """Autograd may hand over a gradient whose zeros or whose sign are only a flag."""
    flagged = isinstance(value, torch.Tensor) and (value._is_zerotensor() or value.is_neg())
    return value.clone() if flagged else value


class _Backward(Schedule):
    def __call__(self, args: list[Any]) -> Any:
        args[:] = map(_in_memory, args)
        return super().__call__(args)


def _compile_aten(module: GraphModule, settings: Settings, role: str) -> Schedule:
    graph = Graph()  # AOTAutograd keeps using its own.
    graph.output(graph.graph_copy(module.graph, {}))
    if role == "backward":
        for node in graph.find_nodes(op="placeholder"):
            node.meta[SAVED] = not node.name.startswith("primals")
    kind = _Backward if role == "backward" else Schedule
    return kind(module, graph, settings, training=role != "inference")


def _correct_statistics(norm: Node) -> None:
    """With f32 weights, eager keeps f32 statistics of a 16-bit input. Tracing says otherwise."""
    if not any(getattr(fake(arg), "dtype", None) == torch.float32 for arg in norm.all_input_nodes):
        return
    result, *statistics = fake(norm)
    norm.meta["val"] = result, *(statistic.float() for statistic in statistics)
    for item in norm.users:
        item.meta["val"] = fake(norm)[item.args[1]]


def _partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Saves the fewest bytes from which cheap ops can make the rest again."""
    for node in joint.graph.nodes:
        if node.target is aten.detach.default:  # which it would not repeat
            node.target = aten.alias.default
        elif node.target in (aten.native_layer_norm.default, aten.native_group_norm.default):
            _correct_statistics(node)
    return min_cut_rematerialization_partition(joint, *args, **kwargs)


def backward_without_autocast() -> AbstractContextManager[Any]:
    """AOTAutograd would assume a backward pass within the caller's autocast, and so narrow the
    products of regions that switch it off."""
    chosen = config.backward_pass_autocast
    assumed = "off" if chosen == "same_as_forward" else chosen
    patch: AbstractContextManager[Any] = config.patch(backward_pass_autocast=assumed)
    return patch


def aot_arguments(settings: Settings) -> dict[str, Any]:
    def compiler(role: str) -> Callable[[GraphModule, Sequence[Any]], Schedule]:
        return lambda module, _: _compile_aten(module, settings, role)

    return {
        "fw_compiler": compiler("forward"),
        "bw_compiler": compiler("backward"),
        "inference_compiler": compiler("inference"),
        "partition_fn": _partition,
        "keep_inference_input_mutations": True,
    }
