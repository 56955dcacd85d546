"""The entry point: Dynamo's graph, through AOTAutograd, to a schedule of programs and fallbacks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import Graph, GraphModule, Node

from kernfuse import _report
from kernfuse._errors import BadInputError, UnsupportedError
from kernfuse._torch.builder import Builder
from kernfuse._torch.custom_op import drop_copies
from kernfuse._torch.partition import Partition, Place
from kernfuse._torch.segment import Segment
from kernfuse._torch.symbols import Symbols
from kernfuse._torch.updates import update_in_place

_DEFAULTS = {"strict": False, "device": "cpu", "mode": "default"}


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    settings = {**_DEFAULTS, **({"mode": mode} if mode else {}), **(options or {})}
    _check(settings)

    def compiler(training: bool) -> Callable[[GraphModule, Sequence[Any]], Any]:
        return lambda aten, _: _compile_aten(aten, settings["device"], settings["strict"], training)

    backend = aot_autograd(
        fw_compiler=compiler(training=True),
        inference_compiler=compiler(training=False),
        keep_inference_input_mutations=True,
    )
    return backend(module, example_inputs)


def _check(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name not in _DEFAULTS:
            raise BadInputError(f"kernfuse has no option '{name}': it has {', '.join(_DEFAULTS)}")
        kind = type(_DEFAULTS[name])
        if not isinstance(value, kind):
            raise BadInputError(f"the option '{name}' must be a {kind.__name__}, not {value!r}")
    if settings["mode"] != "default":
        raise UnsupportedError(f"kernfuse has no mode '{settings['mode']}': it has only 'default'")
    if settings["device"] != _DEFAULTS["device"]:
        Builder(Symbols(Graph())).compile(settings["device"])  # The library knows its devices.


def _compile_aten(
    module: GraphModule, device: str, strict: bool, training: bool
) -> Callable[[list[Any]], Any]:
    graph = Graph()  # AOTAutograd keeps using its own.
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.find_nodes(op="call_function", target=_STATIC_ASSERTION):
        graph.erase_node(node)
    drop_copies(graph)
    symbols = Symbols(graph)
    symbols.detach_size_queries()
    update_in_place(graph, symbols, training)

    partition = Partition(graph, symbols, device, strict)
    segments: dict[Place, Segment] = {}
    for place, nodes in partition.programs().items():
        try:
            segments[place] = Segment(partition, nodes, device, strict)
        except UnsupportedError as error:
            partition.refuse(nodes, str(error))
    fallbacks = partition.fallbacks()
    if strict and fallbacks:
        listed = "; ".join(f"{op} ({reason})" for op, reason in dict.fromkeys(fallbacks))
        raise UnsupportedError(f"strict: these would be left to PyTorch: {listed}")

    schedule = GraphModule(module, _scheduled(partition, segments))
    forward, programs = schedule.forward, [segment.program for segment in segments.values()]

    def run(args: list[Any]) -> Any:
        results = forward(*args)
        if _report.recordings:
            _report.record(programs, fallbacks)
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


# Tracing has checked it, and it would force its tensor into memory.
_STATIC_ASSERTION = torch.ops.aten._assert_tensor_metadata.default


def _scheduled(partition: Partition, segments: dict[Place, Segment]) -> Graph:
    """The graph that runs: each stage's program, then what PyTorch does with its results."""
    graph = Graph()
    placed: dict[Node, Node] = {}

    def place(node: Node) -> Node:
        if node not in placed:
            placed[node] = graph.node_copy(node, place)
        return placed[node]

    for step in partition.order():
        if isinstance(step, Node):
            place(step)
        elif segment := segments.get(step):
            call = graph.call_function(segment.function(), tuple(map(place, segment.inputs)))
            for index, node in enumerate(segment.results):
                placed[node] = graph.call_function(operator.getitem, (call, index))
    return graph
