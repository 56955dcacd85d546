"""Makes random ops pure: each call first draws a seed for each from PyTorch's generator."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from kernfuse._torch import products
from kernfuse._torch.builder import Builder, Value, device_of, fake

_LARGEST = torch.iinfo(torch.int64).max


def draw(count: int, device: torch.device, generator: Any = None) -> torch.Tensor:
    seeds = torch.empty(count, dtype=torch.int64, device=device)
    return seeds.random_(generator=generator)


def _like(b: Builder, out: Any) -> Value:
    return b("zeros", out.shape, dtype=out.dtype)


def _shaped(function: str) -> Callable[..., Value]:
    return lambda b, out, seed, *_, **__: b(function, out.shape, out.dtype, seed)


def _filling(function: str) -> Callable[..., Value]:
    return lambda b, out, seed, x, *args, **_: b(function, _like(b, out), *args, seed=seed)


def _between(b: Builder, out: Any, seed: Node, *bounds: Any, **_: Any) -> Value:
    return b("randint", *(0, *bounds)[-2:], out.shape, out.dtype, seed)


def _random(b: Builder, out: Any, seed: Node, x: Node, *bounds: Any, **_: Any) -> Value:
    """With no end, it reaches as far as the dtype holds every integer."""
    if out.dtype.is_floating_point:
        end = int(2 / torch.finfo(out.dtype).eps) + 1
    else:
        end = 2 if out.dtype == torch.bool else min(torch.iinfo(out.dtype).max + 1, _LARGEST)
    return _between(b, out, seed, *(end if bound is None else bound for bound in bounds or [end]))


def _normal(b: Builder, out: Any, seed: Node, mean: Any, std: Any = 1.0, *_: Any, **__: Any) -> Any:
    return b("normal", _like(b, out), mean, std, seed)


def _bernoulli(b: Builder, out: Any, seed: Node, x: Node, *chance: Any, **_: Any) -> Value:
    return b("bernoulli", _like(b, out), *chance or [x], seed=seed)


def _rrelu(b: Builder, out: Any, seed: Node, x: Node, noise: Node, *rest: Any) -> list[Any]:
    lower, upper, training = (*rest, *(1 / 8, 1 / 3, False)[len(rest) :])[:3]
    if not training:
        return [b("leaky_relu", x, (lower + upper) / 2), b("clone", noise)]
    slopes = b("where", b("le", x, 0), b("uniform", x, lower, upper, seed), 1)
    return [b("mul", x, slopes), slopes]


def _attention(name: str) -> Callable[..., Any]:
    row = products.TABLE[name]
    return lambda b, out, seed, *args, **kwargs: row(b, out, *args, **kwargs, seed=seed)


_FILLS = ("uniform", "exponential", "cauchy", "log_normal", "geometric")
_ROWS: dict[str, Callable[..., Any]] = {
    **{name + like: _shaped(name) for name in ("rand", "randn") for like in ("", "_like")},
    **{name: _filling(name) for name in _FILLS},
    "normal_functional": _filling("normal"),
    "normal": _normal,
    "bernoulli": _bernoulli,
    "random": _random,
    "randint": lambda b, out, seed, *args, **_: _between(b, out, seed, *args[:-1]),
    "randint_like": lambda b, out, seed, x, *bounds, **_: _between(b, out, seed, *bounds),
    "randperm": lambda b, out, seed, n, **_: b("randperm", n, out.dtype, seed),
    "multinomial": lambda b, out, seed, *args, **_: b("multinomial", *args, seed=seed),
    "native_dropout": lambda b, out, seed, *args: b("native_dropout", *args, seed=seed),
    "rrelu_with_noise_functional": _rrelu,
    **{name: _attention(name) for name in products.ATTENTION},
}


@functools.cache
class Seeded:
    """A random op with its seed as a first argument. It is only called as a fallback."""

    def __init__(self, op: Any) -> None:
        self._op = op
        self.__name__ = f"seeded_{op.overloadpacket.__name__}"
        self.lower = _ROWS[op.overloadpacket.__name__]

    def __repr__(self) -> str:
        return str(self._op)

    def __call__(self, seed: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        on_gpu = seed.device.type == "cuda"
        own = (
            torch.cuda.default_generators[seed.device.index] if on_gpu else torch.default_generator
        )
        state = own.get_state()
        try:
            own.manual_seed(int(seed))
            return self._op(*args, **kwargs)
        finally:
            own.set_state(state)


def is_random(op: Any, node: Node, with_attention: bool = False) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return False
    name = op.overloadpacket.__name__
    if name in products.ATTENTION:  # Some versions of PyTorch replay it even without dropout.
        return with_attention and (op is not node.target or products.drops_weights(name, node))
    return name in _ROWS and not op._schema.is_mutable and node.kwargs.get("generator") is None


def _wrapper(node: Node) -> str | None:
    return node.target.name() if isinstance(node.target, torch._ops.HigherOrderOperator) else None


def _tensor(like: Node, shape: list[int]) -> torch.Tensor:
    tensor: torch.Tensor = torch.utils._pytree.tree_leaves(fake(like))[0]
    return tensor.new_empty(shape, dtype=torch.int64)


def _own_keywords(node: Node) -> dict[str, Any]:
    return {name: value for name, value in node.kwargs.items() if name != "rng_state"}


def _trace_value(node: Node, op: Any, args: Any) -> None:
    """A wrapper that replays an op comes with no fake value."""
    mode: Any = detect_fake_mode(list(map(fake, node.graph.find_nodes(op="placeholder"))))
    with mode, enable_python_dispatcher():
        node.meta["val"] = op(*map_arg(args, fake), **map_arg(_own_keywords(node), fake))


def _become(node: Node, op: Any, seed: Node, args: Any) -> None:
    node.target, node.args = Seeded(op), (seed, *args)
    node.kwargs = _own_keywords(node)


def _drawn(graph: Graph, before: Node, nodes: list[Node], generator: Any = None) -> list[Node]:
    with graph.inserting_before(before):
        seeds = graph.call_function(draw, (len(nodes), device_of(nodes[0]), generator))
        seeds.meta["val"] = _tensor(nodes[0], [len(nodes)])
        each = [
            graph.call_function(torch.ops.aten.select.int, (seeds, 0, at))
            for at in range(len(nodes))
        ]
    for at, seed in enumerate(each):
        seed.meta["val"] = fake(seeds)[at]
    return each


def _unwrap_saving(node: Node) -> Node | None:
    """The node gives (state, result), and then only the result. Returns the state's node."""
    state = None
    for user in list(node.users):
        assert user.target is operator.getitem
        if user.args[1] == 0:
            state = user
            continue
        node.meta["val"] = fake(user)
        user.replace_all_uses_with(node)
        node.graph.erase_node(user)
    node.target, node.args = node.args[0], node.args[1:]  # type: ignore[assignment]
    return state


def draw_seeds(graph: Graph, with_attention: bool = False) -> None:
    """To replay an op, AOTAutograd saves the generator's state. The seed takes its place."""
    is_ours = functools.partial(is_random, with_attention=with_attention)
    waiting: dict[torch.device, list[Node]] = defaultdict(list)
    states: dict[Node, Node | None] = {}
    for node in list(graph.nodes):
        wrapper = _wrapper(node)
        if wrapper == "run_and_save_rng_state" and is_ours(node.args[0], node):
            states[node] = _unwrap_saving(node)
        if wrapper == "run_with_rng_state" and is_ours(node.args[1], node):
            state = node.all_input_nodes[0]
            _trace_value(node, node.args[1], node.args[2:])
            state.meta["val"] = _tensor(node, [])
            _become(node, node.args[1], state, node.args[2:])
        elif wrapper == "graphsafe_run_with_rng_state" and is_ours(node.args[0], node):
            _trace_value(node, node.args[0], node.args[1:])
            (seed,) = _drawn(graph, node, [node], node.kwargs["rng_state"])
            _become(node, node.args[0], seed, node.args[1:])
        elif is_ours(node.target, node):
            waiting[device_of(node)].append(node)
    for nodes in waiting.values():
        first = next(node for node in graph.nodes if node.op != "placeholder")
        for node, seed in zip(nodes, _drawn(graph, first, nodes), strict=True):
            _become(node, node.target, seed, node.args)
            if saved := states.get(node):
                saved.replace_all_uses_with(seed)
                graph.erase_node(saved)
