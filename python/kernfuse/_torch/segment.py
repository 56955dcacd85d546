"""One stage's nodes as a compiled program, and the function that calls it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined]
from torch.fx import Node

from kernfuse import _cuda, _native, _report
from kernfuse._errors import BadInputError, UnsupportedError
from kernfuse._torch import ops, updates
from kernfuse._torch.builder import CPU, Builder, device_of, fake, layout
from kernfuse._torch.overlap import check_apart
from kernfuse._torch.partition import Partition
from kernfuse._torch.settings import Settings
from kernfuse._torch.symbols import evaluator, free_symbols

_OVERLAP = _report.Fallback("aten.copy_.default", "an updated input overlaps another input")


class Segment:
    def __init__(self, partition: Partition, nodes: list[Node], settings: Settings) -> None:
        own = set(nodes)
        written = [
            target for node in nodes for target in updates.written_by(node) if target not in own
        ]
        b = Builder(partition.symbols, written, device_of(nodes[0]))

        def lower(node: Node) -> None:
            for operand in partition.operands(node):
                inlined = partition.is_inlined(operand) and device_of(operand) == b.device
                if inlined and operand not in b.values:
                    lower(operand)
            b.values[node] = b.resized(ops.lower(b, node), fake(node))
            for target in updates.written_by(node):
                b.storage[node] = b.storage[target]

        for node in nodes:
            lower(node)
        needed = list(filter(partition.is_needed_outside, nodes))
        made = [node for node in needed if node not in b.storage]
        updated = [node for node in needed if node in b.storage]
        b.finish(made, list(map(fake, made)))

        position = {b.storage[node]: b.inputs.index(node) for node in written}
        self.inputs = b.inputs
        self.results = made + updated
        self.program = b.compile(settings.device)
        if settings.replays:
            _native.use_graphs(self.program)
        if settings.tunes:
            _native.autotune(self.program)
        self._like = b.like
        self._graph = b.graph
        self._empty = _empty_strided_cpu
        self._run: Callable[..., None] = _native.run
        if b.device != CPU:
            self._empty = partial(_cuda.empty, device=b.device)
            self._run = partial(_cuda.run, device=b.device)
        self._strict = settings.strict
        self._written = list(position.values())
        self._returned = [position[b.storage[node]] for node in updated]
        self._dtypes = [fake(node).dtype for node in made]
        layouts = tuple(layout(fake(node)) for node in made)
        symbols = free_symbols(size for pair in layouts for sizes in pair for size in sizes)
        self._symbols = [b.inputs.index(partition.symbols.node(symbol)) for symbol in symbols]
        self._layouts = evaluator(symbols, layouts)

    def function(self) -> Callable[..., Any]:
        graph, program, layouts, dtypes = self._graph, self.program, self._layouts, self._dtypes
        symbols, returned, empty, run = self._symbols, self._returned, self._empty, self._run

        def kernfuse_program(*args: Any) -> tuple[Any, ...]:
            sized = layouts(*[args[at] for at in symbols]) if symbols else layouts()
            outputs = tuple(
                [empty(*pair, dtype) for pair, dtype in zip(sized, dtypes, strict=True)]
            )
            try:
                run(graph, program, args + outputs)
            except BadInputError:
                if not self._written:
                    raise
                self._run_on_copies(args, outputs)
            return outputs + tuple([args[at] for at in returned]) if returned else outputs

        return kernfuse_program

    def fixed_call(self, inputs: list[Node]) -> Callable[[tuple[Any, ...]], Any] | None:
        """A leaner `function`, of a tuple with these inputs, laid out exactly as when traced."""
        given = set(inputs).issuperset(self.inputs) and all(type(x) is tuple for x in self._like)
        if not given or self._written or self._symbols or self._run is not _native.run:
            return None
        layouts = tuple((*pair, t) for pair, t in zip(self._layouts(), self._dtypes, strict=True))
        sources = tuple(map({node: at for at, node in enumerate(inputs)}.__getitem__, self.inputs))
        return _native.fixed(self._graph, self.program, self._like, sources, self._empty, layouts)

    def _run_on_copies(self, args: tuple[Any, ...], outputs: tuple[torch.Tensor, ...]) -> None:
        """The runtime writes no tensor whose span of memory reaches into another argument's."""
        check_apart(args, self._written)
        copies = tuple(arg.clone() if at in self._written else arg for at, arg in enumerate(args))
        self._run(self._graph, self.program, copies + outputs)
        if self._strict:
            raise UnsupportedError(
                f"strict: {_OVERLAP.op} would be left to PyTorch ({_OVERLAP.reason})"
            )
        for at in self._written:
            args[at].copy_(copies[at])
        _report.record([], [_OVERLAP] * len(self._written))
