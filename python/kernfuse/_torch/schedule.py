"""An ATen graph as a schedule of programs and of what is left to PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from kernfuse import _report
from kernfuse._errors import UnsupportedError
from kernfuse._torch.custom_op import drop_copies
from kernfuse._torch.foreach import split_lists
from kernfuse._torch.overlap import check_apart
from kernfuse._torch.partition import Partition, Place
from kernfuse._torch.seeds import draw_seeds
from kernfuse._torch.segment import Segment
from kernfuse._torch.settings import Settings, check_set_up
from kernfuse._torch.symbols import Symbols
from kernfuse._torch.updates import update_in_place

# Tracing has checked it, and it would force its tensor into memory.
_STATIC_ASSERTION = torch.ops.aten._assert_tensor_metadata.default
_STORE = torch.ops.aten.copy_.default


class Schedule:
    """Called with a list of the graph's inputs, which it empties so that they can be freed."""

    def __init__(
        self, root: torch.nn.Module, graph: Graph, settings: Settings, training: bool
    ) -> None:
        """Rewrites `graph`, whose constants and subgraphs `root` holds."""
        for node in graph.find_nodes(op="call_function", target=_STATIC_ASSERTION):
            graph.erase_node(node)
        stored = {n.args[0] for n in graph.find_nodes(op="call_function", target=_STORE)}
        drop_copies(graph)
        split_lists(graph)
        draw_seeds(graph, with_attention=settings.strict)
        symbols = Symbols(graph)
        symbols.detach_size_queries()
        update_in_place(graph, symbols, training)

        partition = Partition(graph, symbols, settings)
        segments: dict[Place, Segment] = {}
        for place, nodes in partition.programs().items():
            try:
                segments[place] = Segment(partition, nodes, settings)
            except UnsupportedError as error:
                check_set_up(settings)
                partition.refuse(nodes, str(error))
        self._fallbacks = partition.fallbacks()
        if settings.strict and self._fallbacks:
            listed = "; ".join(f"{op} ({reason})" for op, reason in dict.fromkeys(self._fallbacks))
            raise UnsupportedError(f"strict: these would be left to PyTorch: {listed}")

        inputs = [node for node in graph.nodes if node.op == "placeholder"]
        steps = [s for s in partition.order() if getattr(s, "op", None) != "placeholder"]
        self._programs = [segment.program for segment in segments.values()]
        self._forward = GraphModule(root, _scheduled(inputs, steps, segments)).forward
        self._boxed_call = True
        # A lone program sees for itself whether its arguments overlap.
        is_lone = len(segments) == 1 and not self._fallbacks
        self._updated = {at for at, node in enumerate(inputs) if node in stored and not is_lone}
        # If one program does it all: the same as a function of a tuple, with nothing checked.
        self.fixed_call: Callable[[tuple[Any, ...]], Any] | None = None
        if len(segments) == 1 and len(steps) == 2:
            (only,) = segments.values()
            if only.results == list(graph.output_node().args[0]):  # type: ignore[arg-type]
                self.fixed_call = only.fixed_call(inputs)

    def __call__(self, args: list[Any]) -> Any:
        if self._updated:
            check_apart(args, self._updated)
        results = self._forward(args)
        if _report.recordings:
            _report.record(self._programs, self._fallbacks)
        return results


def _scheduled(
    inputs: list[Node], steps: list[Place | Node], segments: dict[Place, Segment]
) -> Graph:
    """The graph that runs: each stage's program, then what PyTorch does with its results."""
    graph = Graph()
    given = graph.placeholder("inputs")
    placed = {n: graph.call_function(operator.getitem, (given, i)) for i, n in enumerate(inputs)}
    graph.call_method("clear", (given,))

    def place(node: Node) -> Node:
        if node not in placed:
            placed[node] = graph.node_copy(node, place)
        return placed[node]

    for step in steps:
        if isinstance(step, Node):
            place(step)
        elif segment := segments.get(step):
            call = graph.call_function(segment.function(), tuple(map(place, segment.inputs)))
            for index, node in enumerate(segment.results):
                placed[node] = graph.call_function(operator.getitem, (call, index))
    return graph
