"""Asks the library whether it can make a node. Layers repeat, so equal questions are asked once."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from kernfuse._errors import Error
from kernfuse._torch import ops, updates
from kernfuse._torch.builder import Builder, device_of, fake
from kernfuse._torch.record import SYMBOLIC
from kernfuse._torch.symbols import Symbols


def _facts(value: Any) -> Any:
    """Equal for values that lower alike."""
    if isinstance(value, torch.Tensor):
        plain = value.layout == torch.strided and not value.is_nested
        sizes = _facts((*value.shape, *value.stride())) if plain else id(value)
        return value.dtype, value.device, value.is_neg(), sizes
    if isinstance(value, (list, tuple)):
        return tuple([item if type(item) is int else _facts(item) for item in value])
    return (value.node.expr,) if isinstance(value, SYMBOLIC) else repr(value)


class Prober:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._kinds: dict[Any, int] = {}  # a number for each of the facts seen
        self._kind_of: dict[Node, int] = {}
        self._known: dict[Any, str | list[int | Node]] = {}

    def _kind(self, node: Node) -> int:
        if node not in self._kind_of:
            self._kind_of[node] = self._kinds.setdefault(_facts(fake(node)), len(self._kinds))
        return self._kind_of[node]

    def _question(self, node: Node, places: dict[Node, int]) -> Any:
        def described(arg: Any) -> Any:
            if isinstance(arg, Node):
                return places[arg], self._kind(arg)
            return list(map(described, arg)) if isinstance(arg, (list, tuple)) else repr(arg)

        several = isinstance(fake(node), (list, tuple))
        used = [(user.args[1:], bool(user.users)) for user in node.users] if several else []
        arguments = described([node.args, list(node.kwargs.items())])
        return node.target, self._kind(node), str([arguments, used])

    def _ask(self, node: Node) -> str | list[Node]:
        try:
            b = Builder(self._symbols, updates.written_by(node), device_of(node))
            ops.probe(b, node)
        except Error as error:
            return str(error)
        return b.inputs

    def outcome(self, node: Node) -> str | list[Node]:
        """Why it cannot, or else the nodes that a program reads to make it."""
        operands = node.all_input_nodes
        places = {operand: at for at, operand in enumerate(operands)}
        question = self._question(node, places)
        if (known := self._known.get(question)) is not None:
            if isinstance(known, str):
                return known
            return [operands[read] if isinstance(read, int) else read for read in known]
        outcome = self._ask(node)
        if isinstance(outcome, str):
            self._known[question] = outcome
        elif all(read in places or self._symbols.is_source(read) for read in outcome):
            self._known[question] = [
                r if self._symbols.is_source(r) else places[r] for r in outcome
            ]
        return outcome
