"""Graphs that need no gradient, compiled from one recording rather than through AOTAutograd."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from kernfuse._torch.record import Recorder
from kernfuse._torch.schedule import Schedule
from kernfuse._torch.settings import Settings

# Any other node with no value is there for an effect that a recording would miss.
_VALUELESS = (
    operator.setitem,
    torch._check,
    torch._C._log_api_usage_once,
    torch._assert,
    torch._C._set_grad_enabled,
)


class Recorded:
    """A recording as a function of its inputs."""

    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self.schedule = Schedule(recorder.root, recorder.graph, settings, training=False)
        self._updated = recorder.updated
        self._in_modes = torch._C._is_any_autocast_enabled() or torch.is_grad_enabled()

    def __call__(self, *args: Any) -> Any:
        if self._updated:
            torch.autograd.graph.increment_version([args[at] for at in self._updated])
        if not self._in_modes:
            return self.schedule(list(args))
        enabled = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)
        try:
            with torch._C._DisableAutocast():  # Its casts are in the graph.
                return self.schedule(list(args))
        finally:
            torch._C._set_grad_enabled(enabled)


def _is_plain(node: Node) -> bool:
    if node.op == "call_module" or node.meta.get("unbacked_bindings"):
        return False
    if isinstance(node.target, torch._ops.HigherOrderOperator) or node.target == "item":
        return False
    if node.op in ("output", "get_attr") or node.meta.get("example_value") is not None:
        return True
    on_lists = getattr(node.target, "__name__", "").startswith("_foreach_")
    return on_lists or any(node.target is target for target in _VALUELESS)


def _needs_no_gradient(graph: Graph, held: dict[Node, Any]) -> bool:
    """Also, the graph must leave the mode as it finds it."""
    enabled = torch.is_grad_enabled()
    for node in graph.nodes:
        if node.target is torch._C._set_grad_enabled:
            enabled = bool(node.args[0])
        elif enabled and node.op not in ("placeholder", "get_attr", "output"):
            values = tree_leaves(
                [held.get(n, n.meta.get("example_value")) for n in (node, *node.all_input_nodes)]
            )
            if any(getattr(value, "requires_grad", False) for value in values):
                return False
    return enabled == torch.is_grad_enabled()


def _is_plain_input(value: Any) -> bool:
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        special = value.is_nested or value.is_quantized or value.is_conj() or value.is_neg()
        transformed = torch._C._functorch.is_functorch_wrapped_tensor(value)
        return value.layout == torch.strided and not special and not transformed
    return isinstance(value, torch.SymInt)


def _faked(value: Any, context: Any) -> Any:
    """Afresh, since Dynamo's own fakes have been through the function's updates."""
    if not isinstance(value, torch.Tensor):
        return value
    sizes = context.tensor_to_context.get(value)
    if sizes is None:
        return context.fake_mode.from_tensor(value, static_shapes=True)
    return context.fake_mode.from_tensor(value, symbolic_context=sizes, source=sizes.tensor_source)


def compile_plain(
    module: GraphModule, inputs: Sequence[Any], settings: Settings
) -> Callable[..., Any] | None:
    """For a graph from Dynamo. None if it takes AOTAutograd."""
    context, graph = TracingContext.try_get(), module.graph
    # An optimiser's parameters and state are no arguments of the graph, but attributes.
    held = {n: operator.attrgetter(str(n.target))(module) for n in graph.find_nodes(op="get_attr")}
    tensors = {id(tensor): tensor for tensor in held.values()}
    given = [*tensors.values(), *inputs]
    if not context or not all(map(_is_plain_input, given)):
        return None
    if not all(map(_is_plain, graph.nodes)) or not _needs_no_gradient(graph, held):
        return None
    recorder = Recorder(context.fake_mode)
    try:
        with torch.inference_mode(False), torch.no_grad():
            fakes = [_faked(value, context) for value in given]
            with recorder.running():
                stand_ins = list(map(recorder.add_input, fakes))
                by_id = dict(zip(tensors, stand_ins, strict=False))
                known = {node: by_id[id(tensor)] for node, tensor in held.items()}
                run = Interpreter(module).run
                recorder.finish(run(*stand_ins[len(tensors) :], initial_env=known))
    except (RuntimeError, KeyError):  # AOTAutograd knows more ops, and explains real mistakes.
        return None
    if recorder.needs_aot:
        return None
    recorded = Recorded(recorder, settings)
    return functools.partial(recorded, *tensors.values()) if tensors else recorded
