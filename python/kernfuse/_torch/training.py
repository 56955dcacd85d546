"""What AOTAutograd is given: our compilers, and the choice of what a forward pass saves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule

from kernfuse._torch.partition import SAVED
from kernfuse._torch.schedule import Schedule
from kernfuse._torch.settings import Settings


def _compile_aten(module: GraphModule, settings: Settings, role: str) -> Schedule:
    graph = Graph()  # AOTAutograd keeps using its own.
    graph.output(graph.graph_copy(module.graph, {}))
    if role == "backward":
        for node in graph.find_nodes(op="placeholder"):
            node.meta[SAVED] = not node.name.startswith("primals")
    return Schedule(module, graph, settings, training=role != "inference")


def aot_arguments(settings: Settings) -> dict[str, Any]:
    def compiler(role: str) -> Callable[[GraphModule, Sequence[Any]], Schedule]:
        return lambda module, _: _compile_aten(module, settings, role)

    return {
        "fw_compiler": compiler("forward"),
        "bw_compiler": compiler("backward"),
        "inference_compiler": compiler("inference"),
        "partition_fn": min_cut_rematerialization_partition,
        "keep_inference_input_mutations": True,
    }
