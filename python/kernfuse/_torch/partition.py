"""Decides which nodes are ours, and puts them in as few stages as their dependencies allow.

A stage is one program for each device, followed by the PyTorch ops that can run once they have.
Views belong to no stage: each program repeats those that it reads through, and PyTorch makes the
ones that it needs.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch.fx import Graph, Node

from kernfuse._report import Fallback
from kernfuse._torch import custom_op, ops, products, seeds, updates
from kernfuse._torch.builder import CPU, device_of, fake
from kernfuse._torch.indexing import fills_storage
from kernfuse._torch.probe import Prober
from kernfuse._torch.record import is_assertion
from kernfuse._torch.settings import Settings
from kernfuse._torch.symbols import Symbols, expression

BEFORE_ANY_PROGRAM = -1
SAVED = "kernfuse_saved"  # in the `meta` of an input that nothing but this call keeps alive
_MOST_CUTS, _WORTH_A_CUT = 16, 8 << 20

# A stage's number, and a device.
Place = tuple[int, torch.device]


def _computes(node: Node) -> bool:
    """Whether PyTorch would work on elements here, and not only on sizes, numbers or views."""
    if node.op != "call_function" or node.target is operator.getitem or ops.is_view(node):
        return False
    if not isinstance(node.target, torch._ops.OperatorBase):
        if node.target is seeds.draw:
            return False
        return isinstance(fake(node), (torch.Tensor, list, tuple))
    name = ops.op_name(node) or ""
    return not name.startswith(("sym_", "_assert_", "_local_scalar_dense"))


def _mutates(node: Node) -> bool:
    return node.target is updates.update or (
        isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    )


def _has_effect(node: Node) -> bool:
    """Such nodes run even if unused, and in their order: random numbers, assertions, writes."""
    return node.op == "call_function" and (
        node.is_impure()
        or is_assertion(node)
        or _mutates(node)
        or isinstance(node.target, torch._ops.HigherOrderOperator)
    )


class Partition:
    def __init__(self, graph: Graph, symbols: Symbols, settings: Settings) -> None:
        self.symbols = symbols
        self._reads: dict[Node, list[Node]] = {}  # for the nodes that the library can make
        self._reasons: dict[Node, str] = {}
        self._prober = Prober(symbols)
        strided = any((ops.op_name(node) or "").startswith("as_strided") for node in graph.nodes)
        for node in list(graph.nodes):
            name = ops.op_name(node) or ""
            if strided and name.endswith("_scatter") and not fills_storage(fake(node)):
                self._reasons[node] = "as_strided may look at its storage"
            elif not settings.strict and products.drops_weights(name, node):
                self._reasons[node] = "both passes must draw the same dropout; strict uses ours"
            elif settings.uses_libraries and (
                reason := products.library_reason(name, node, settings.device)
            ):
                self._reasons[node] = reason
            elif node.op == "call_function":
                self._probe(node)
        self._nodes = self._live(graph)
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in self._nodes:
            for source in self._sources(node):
                self._users[source].append(node)
        self._waiting: dict[Node, set[Node]] = defaultdict(set)  # users that only come after
        self._stage: dict[Node, int] = {}
        self._place_early()
        self._sink()

    def _probe(self, node: Node) -> None:
        if node.target is operator.getitem:
            if node.args[0] in self._reads:
                self._reads[node] = node.all_input_nodes
            return
        outcome = self._prober.outcome(node)
        if isinstance(outcome, str):
            self._reasons[node] = outcome
        else:
            self._reads[node] = outcome

    def is_inlined(self, node: Node) -> bool:
        return node in self._reads and ops.is_view(node)

    def _is_fused(self, node: Node) -> bool:
        return node in self._reads and not ops.is_view(node)

    def operands(self, node: Node) -> list[Node]:
        """What a program reads to make the node. PyTorch may need more, such as sizes."""
        return self._reads[node]

    def _sources(self, node: Node) -> Iterator[Node]:
        """The nodes whose values this one needs, looking through views."""
        needed = self._reads[node] if self._is_fused(node) else node.all_input_nodes
        for operand in dict.fromkeys([*needed, *self._reads.get(node, ())]):
            if self.is_inlined(operand):
                yield from self._sources(operand)
            else:
                yield operand

    def _live(self, graph: Graph) -> list[Node]:
        live: set[Node] = set()
        for node in reversed(graph.nodes):
            if node in live or node.op in ("placeholder", "output") or _has_effect(node):
                live.update([node], self._sources(node))
        return [node for node in graph.nodes if node in live]

    def _earliest(self, node: Node, after: Iterable[Node]) -> int:
        fused = self._is_fused(node)
        stages = (self._stage[other] + (fused and not self._is_fused(other)) for other in after)
        return max(stages, default=BEFORE_ANY_PROGRAM + fused)

    def _place_early(self) -> None:
        last_effect: list[Node] = []
        cuts, floor, latest = self._cuts(), BEFORE_ANY_PROGRAM, BEFORE_ANY_PROGRAM
        for node in self._nodes:
            if node in cuts:
                floor = latest + 1
            sources = list(self._sources(node))
            after = sources.copy()
            if _mutates(node):  # after everything that reads what it overwrites
                for reader in updates.readers(node.all_input_nodes[0]):
                    if reader in self._stage:
                        after.append(reader)
                        self._users[reader].append(node)
                        if reader not in sources:
                            self._waiting[reader].add(node)
            if _has_effect(node) and not self._is_fused(node):
                after += last_effect
                last_effect = [node]
            self._stage[node] = max(self._earliest(node, after), floor)
            latest = max(latest, self._stage[node])

    def _cuts(self) -> set[Node]:
        """Where a backward graph starts a new program, so that saved tensors are freed on the way.

        A product's operands are in memory anyway, so no fusion is lost before one.
        """
        saved = [node for node in self._nodes if node.meta.get(SAVED) and self._users[node]]
        freed: dict[Node, int] = defaultdict(int)
        for node in saved:
            freed[self._users[node][-1]] += self._bytes([node])
        worth = max(sum(freed.values()) // _MOST_CUTS, _WORTH_A_CUT)
        cuts, waiting = set(), 0
        for node in self._nodes if saved else ():
            if waiting >= worth and ops.op_name(node) in products.TABLE:
                cuts.add(node)
                waiting = 0
            waiting += freed[node]
        return cuts

    def _bytes(self, nodes: Iterable[Node]) -> int:
        tensors = [
            t
            for t in torch.utils._pytree.tree_leaves([fake(n) for n in nodes])
            if isinstance(t, torch.Tensor)
        ]
        return sum(self.symbols.hint(expression(t.numel())) * t.element_size() for t in tensors)

    def _sink(self) -> None:
        """Moves work to the stage that uses it, unless its operands cost more to keep than it."""
        for node in reversed(self._nodes):
            users = self._users[node]
            if not self._is_fused(node) or _mutates(node) or any(u.op == "output" for u in users):
                continue
            latest = min(self._stage[user] for user in users)
            if latest == self._stage[node]:
                continue
            kept = [other for other in self._sources(node) if self._is_fused(other)]
            if node.target is operator.getitem or self._bytes(kept) <= 2 * self._bytes([node]):
                self._stage[node] = latest
        for node in self._nodes:
            if self._is_fused(node) and node.target is operator.getitem:
                self._stage[node] = self._stage[node.all_input_nodes[0]]

    def _place(self, node: Node) -> Place:
        return self._stage[node], device_of(node)

    def programs(self) -> dict[Place, list[Node]]:
        """The nodes of each program. The CPU's come first, since a GPU's may read their scalars."""
        programs = defaultdict(list)
        for node in filter(self._is_fused, self._nodes):
            programs[self._place(node)].append(node)
        return dict(sorted(programs.items(), key=lambda item: item[0][1] != CPU))

    def is_needed_outside(self, node: Node) -> bool:
        return any(
            not self._is_fused(user) or self._place(user) != self._place(node)
            for user in self._users[node]
            if user not in self._waiting[node]
        )

    def refuse(self, nodes: list[Node], reason: str) -> None:
        """Leaves a whole program's nodes to PyTorch."""
        self._reasons.update(dict.fromkeys(nodes, reason))

    def _is_pytorch(self, node: Node) -> bool:
        return not self._is_fused(node) or node in self._reasons

    def fallbacks(self) -> list[Fallback]:
        return [
            Fallback(
                "aten.copy_.default" if n.target is updates.update else str(n.target),
                self._reasons[n],
            )
            for n in self._nodes
            if n in self._reasons and _computes(n) and not custom_op.is_call(n)
        ]

    def order(self) -> Iterator[Place | Node]:
        """Each stage's programs, then its nodes that PyTorch runs."""
        *body, output = filter(self._is_pytorch, self._nodes)
        by_stage = defaultdict(list)
        for node in body:
            by_stage[self._stage[node]].append(node)
        places = defaultdict(list)
        for place in self.programs():
            places[place[0]].append(place)
        for stage in range(BEFORE_ANY_PROGRAM, max(self._stage.values()) + 1):
            yield from places[stage]
            yield from by_stage[stage]
        yield output
