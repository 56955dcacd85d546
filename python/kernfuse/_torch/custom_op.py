"""A loaded function as a PyTorch custom op, which is what Dynamo records when it meets a call."""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from kernfuse import _native
from kernfuse._dtypes import INPUT, MUT, NAMES, OUTPUT, SCALAR
from kernfuse._errors import BadInputError
from kernfuse._load import Function, Source, check_no_gradient
from kernfuse._torch.builder import Builder

_NAMESPACE = "kernfuse"
_LIBRARY = torch.library.Library(_NAMESPACE, "FRAGMENT")
_TYPES = {INPUT: "Tensor", MUT: "Tensor(a{}!)", SCALAR: "Scalar?"}


def traced_call(source: Source, roles: dict[str, int], args: tuple[Any, ...]) -> Any:
    for name, value in zip(roles, args, strict=True):
        if roles[name] != SCALAR:
            check_no_gradient(name, value)
    return getattr(torch.ops.kernfuse, _op_name(*source))(*args)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _op_name(text: bytes, path: bytes, fn: str | None, device: str) -> str:
    return _registered((text, path, fn, device))


@functools.cache
def _registered(source: Source) -> str:
    """The name follows from the text, since compilers keep what they made of an op on disk."""
    name = "function_" + hashlib.sha256(repr(source).encode()).hexdigest()[:24]
    function = Function(source)
    signature = _native.signature(function._graph)
    roles = [role for _, role, _ in signature if role != OUTPUT]
    dtypes = [getattr(torch, NAMES[code]) for _, role, code in signature if role == OUTPUT]
    parameters = ", ".join(f"{_TYPES[role].format(at)} in{at}" for at, role in enumerate(roles))
    returns = "Tensor" if len(dtypes) == 1 else f"({', '.join(['Tensor'] * len(dtypes))})"
    sizes = _native.sizes(function._graph)

    def run(*args: Any) -> Any:
        with torch.no_grad():
            results = function(*args)
        if INPUT in roles or MUT in roles:
            return results
        return torch.utils._pytree.tree_map(torch.from_numpy, results)

    def fake(*args: Any) -> Any:
        devices = [arg.device for arg in args if isinstance(arg, torch.Tensor)]
        device = next((device for device in devices if device.type != "cpu"), "cpu")
        outputs = tuple(
            torch.empty(shape, dtype=dtype, device=device)
            for shape, dtype in zip(_shapes(sizes, signature, args), dtypes, strict=True)
        )
        return outputs[0] if len(outputs) == 1 else outputs or None

    def lower(b: Builder, _: Any, *args: Any) -> Any:
        """Our own backend makes the call a part of its program, where it fuses with the rest."""
        text, path, fn, _ = source
        pairs = zip(function._parameters, args, strict=True)
        return b.call_text(text, path, fn, {k: v for k, v in pairs if v is not None})

    _LIBRARY.define(f"{name}({parameters}) -> {returns}")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{_NAMESPACE}::{name}", fake, lib=_LIBRARY)
    if MUT not in roles:
        getattr(torch.ops.kernfuse, name).default.lower = lower
    return name


def _shapes(sizes: Any, signature: list[tuple[str, int, int]], args: Any) -> list[list[Any]]:
    """The outputs' shapes, in PyTorch's symbols. Each run checks the arguments in full."""
    scalars, sources, shapes = sizes
    known = {slot: default if args[at] is None else args[at] for slot, at, default in scalars}

    def atom_value(atom: Any) -> Any:
        if isinstance(atom, int):
            return known[atom]
        kind, a, b = atom
        if kind == "div":
            return value(a) // torch.sym_max(value(b), 1)
        return torch.sym_max(value(a), 0) if kind == "pos" else value(a)

    def value(terms: Any) -> Any:
        return sum(math.prod(map(atom_value, atoms), start=factor) for factor, atoms in terms)

    for slot, at, dim, rest, over, times in sources:
        if dim >= args[at].dim():
            raise BadInputError(f"'{signature[at][0]}' has too few dimensions")
        known[slot] = (args[at].shape[dim] - value(rest)) // (value(over) or 1) * times
    return [list(map(value, shape)) for shape in shapes]


# ---- Under our own backend ----


def _is_ours(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target.namespace == _NAMESPACE


def _updates(node: Node) -> bool:
    """AOTAutograd wraps an op that updates its arguments in one that updates copies of them."""
    return isinstance(node.target, torch._ops.HigherOrderOperator) and _is_ours(
        next(iter(node.args), None)
    )


def is_call(node: Node) -> bool:
    return _is_ours(node.target) or _updates(node)


def drop_copies(graph: Graph) -> None:
    """Lets calls update an input itself, where nothing else wants its earlier contents."""
    for store in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        target, version = store.args[:2]
        calls = []
        while version.target is operator.getitem and _updates(call := version.args[0]):
            bases = call.kwargs.get("_all_bases", [])
            at = version.args[1] - max(len(call.args[0]._schema.returns), 1)
            if at < 0 or not bases:
                break
            calls.append((call, at))
            version = bases[at]
            others = [arg for name, arg in call.kwargs.items() if name != "_all_bases"]
            if set(version.users) - {call, store} or version in others:
                break
            if version is target and target.op == "placeholder" and not store.users:
                for call, at in calls:
                    copied = range(len(call.kwargs["_all_bases"]))
                    copied = call.kwargs.get("_only_clone_these_bases", copied)
                    call.update_kwarg("_only_clone_these_bases", tuple(set(copied) - {at}))
                graph.erase_node(store)
                break
