"""What AOTAutograd is given: our compilers, and the choice of what a forward pass saves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from kernfuse._torch.builder import fake
from kernfuse._torch.partition import SAVED
from kernfuse._torch.schedule import Schedule
from kernfuse._torch.settings import Settings

aten = torch.ops.aten


def _compile_aten(module: GraphModule, settings: Settings, role: str) -> Schedule:
    graph = Graph()  # AOTAutograd keeps using its own.
    graph.output(graph.graph_copy(module.graph, {}))
    if role == "backward":
        for node in graph.find_nodes(op="placeholder"):
            node.meta[SAVED] = not node.name.startswith("primals")
    return Schedule(module, graph, settings, training=role != "inference")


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
