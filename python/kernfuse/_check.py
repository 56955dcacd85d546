"""`kernfuse.check`: hands the library's cases to a Python callable."""

from __future__ import annotations

import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernfuse import _native
from kernfuse._dtypes import NAMES, OUTPUT, SCALAR
from kernfuse._errors import BadInputError, CheckError
from kernfuse._files import replace_file
from kernfuse._load import Function

# The arguments are a case of their own up to this many elements, at 32 bytes each in the oracle.
_MOST_GIVEN = 1 << 22

Buffers = Sequence[tuple[bytearray, list[int]]]


@dataclass
class Reference:
    """A graph, and how a call's arguments become its parameters."""

    graph: _native.Graph
    examples: list[Any]  # by parameter
    positions: dict[int, int]  # the parameter of each argument that may change
    sizes: dict[str, str]  # the graph's name for each size, by all that a user may call it
    pinned: set[str] = field(default_factory=set)


def check(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    /,
    *args: Any,
    fixed: Collection[str] | bool = False,
    pinned: Collection[str] | bool = False,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    multiples: Mapping[str, int] | None = None,
    symmetric: Collection[str] = (),
    suites: Collection[str] = (),
    skip: Collection[str] = (),
    rule: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    strict: bool = False,
    seed: int = 0,
    save: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Tests `candidate` on shapes and values derived from `reference`, on the device of `args`.

    Returns the report, or raises an AssertionError that has it as `report`, and the smallest
    failing arguments as `inputs`. docs/check.md describes the options.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    if isinstance(reference, Function):
        problem = _loaded(reference, args)
    else:
        from kernfuse._torch.trace import traced

        problem = traced(reference, args)
    call = _Call(candidate, problem, args)
    inputs = {call.signature[at][0]: call.signature[at][0] for at in problem.positions.values()}
    ranges = {problem.sizes.get(name, name): ends for name, ends in (ranges or {}).items()}
    kept = _named("input", pinned, inputs) | (problem.pinned - ranges.keys())
    given = sum(math.prod(getattr(x, "shape", ())) for x in problem.examples) <= _MOST_GIVEN
    settings = {
        "fixed": dict.fromkeys(_named("size", fixed, problem.sizes)),
        "pinned": dict.fromkeys(kept),
        "ranges": {k: [None if math.isinf(x) else float(x) for x in v] for k, v in ranges.items()},
        "multiples": {problem.sizes.get(k, k): int(n) for k, n in (multiples or {}).items()},
        "symmetric": dict.fromkeys(_named("input", symmetric, inputs)),
        "suites": list(map(str, _listed(suites))),
        "skip": list(map(str, _listed(skip))),
        "report": {"name": _name(reference), "kernel": _name(candidate), "device": call.device},
        "atol": None if atol is None else float(atol),
        "rtol": None if rtol is None else float(rtol),
        **{"rule": rule, "strict": bool(strict), "seed": int(seed), "given": given},
    }
    examples = tuple(
        _example(value, code, given or name in kept) if role != SCALAR else value
        for value, (name, role, code) in zip(problem.examples, call.signature, strict=False)
    )
    text, words, page, saved, smallest = _native.check(
        problem.graph, examples, json.dumps(settings), call
    )
    report: dict[str, Any] = json.loads(text)
    if html is not None:
        replace_file(html, page.encode())
    if report["passed"]:
        if report["warnings"]:
            warnings.warn(f"{_name(candidate)}: {words}", stacklevel=2)
        return report
    if save is not None:
        replace_file(save, saved)
    error = CheckError(f"{_name(candidate)} failed the check\n{words}")
    error.report, error.inputs = report, call.arguments(call.tensors(smallest, 0))
    raise error from call.raised


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _listed(names: Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else names


def _named(what: str, names: Collection[str] | bool, known: Mapping[str, str]) -> set[str]:
    if isinstance(names, bool):
        return set(known.values()) if names else set()
    for name in _listed(names):
        if name not in known:
            raise BadInputError(f"unknown {what} '{name}'; choose from: {' '.join(known)}")
    return {known[name] for name in _listed(names)}


def _example(value: Any, code: int, with_data: bool) -> Any:
    """Row-major in host memory, or only its shape."""
    if not with_data:
        return code, tuple(value.shape), (0,) * len(value.shape)
    return value.detach().cpu().contiguous() if _is_torch(value) else value.copy(order="C")


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _loaded(function: Function, args: tuple[Any, ...]) -> Reference:
    graph, examples = function._graph, function._in_order(args, {})
    signature = _native.signature(graph)
    _native.output_shapes(graph, examples)  # It says what is wrong with them.
    scalars = {name for name, role, _ in signature if role == SCALAR}
    sizes = {name: name for name in _native.size_names(graph)}
    return Reference(graph, list(examples), {at: at for at in range(len(args))}, sizes, scalars)


class _Call:
    """The candidate as the library calls it: on buffers with a fence at either end."""

    def __init__(self, candidate: Callable[..., Any], problem: Reference, args: Sequence[Any]):
        self.signature = _native.signature(problem.graph)
        self.raised: Exception | None = None
        self._candidate, self._positions, self._args = candidate, problem.positions, args
        devices = [arg.device for arg in (*args, *problem.examples) if _is_torch(arg)]
        self._torch: Any = sys.modules["torch"] if devices else None
        self.device = next((str(d) for d in devices if d.type != "cpu"), "cpu")
        self._blocks: dict[int, Any] = {}

    def tensors(self, buffers: Buffers, fence: int, again: bool = False) -> dict[int, Any]:
        """The candidate's arguments, by parameter."""
        made: dict[int, Any] = {}
        for position, at in self._positions.items():
            (data, shape), (_, role, code) = buffers[at], self.signature[at]
            if self._torch:
                from kernfuse._torch import fenced

                device = getattr(self._args[position], "device", "cpu")
                self._blocks[at] = fenced.block(data, device, self._blocks[at] if again else None)
                made[at] = fenced.inside(self._blocks[at], fence, NAMES[code], shape)
            else:
                import numpy

                whole = self._blocks[at] if again else numpy.empty(len(data), numpy.uint8)
                whole[:], self._blocks[at] = data, whole
                made[at] = whole[fence : len(data) - fence].view(NAMES[code]).reshape(shape)
            if role == SCALAR:
                made[at] = made[at].item()
        return made

    def arguments(self, tensors: Mapping[int, Any]) -> tuple[Any, ...]:
        places = self._positions
        return tuple(tensors[places[i]] if i in places else x for i, x in enumerate(self._args))

    def __call__(self, buffers: Buffers, again: int) -> str | None:
        arguments = self.arguments(self.tensors(buffers, _native.fence_bytes, bool(again)))
        try:
            if self._torch:
                from kernfuse._torch import fenced

                results, fault = fenced.call(self._candidate, arguments)
            else:
                results, fault = _flat(self._candidate(*arguments)), None
            for at, block in self._blocks.items():
                buffers[at][0][:] = _bytes(block)
        except Exception as error:
            self.raised = self.raised or error
            return f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        return fault or self._store(results, buffers)

    def _store(self, results: list[Any], buffers: Buffers) -> str | None:
        outputs = [at for at, (_, role, _) in enumerate(self.signature) if role == OUTPUT]
        if len(results) != len(outputs):
            return f"it returned {len(results)} tensors, where the reference has {len(outputs)}"
        for result, at in zip(results, outputs, strict=True):
            (data, shape), (name, _, code) = buffers[at], self.signature[at]
            dtype = str(result.dtype).removeprefix("torch.")
            # A reference that squeezes has another rank where a size happens to be 1.
            squeezes = any(1 in sizes for _, sizes in buffers[: outputs[0]])
            alike = squeezes and [n for n in result.shape if n != 1] == [n for n in shape if n != 1]
            if dtype != NAMES[code] or (list(result.shape) != shape and not alike):
                return f"{name} is {dtype}{list(result.shape)}, and must be {NAMES[code]}{shape}"
            data[_native.fence_bytes : -_native.fence_bytes] = _bytes(result)
        return None


def _flat(result: Any) -> list[Any]:
    if isinstance(result, (tuple, list)):
        return [leaf for item in result for leaf in _flat(item)]
    return [result] if hasattr(result, "dtype") else []


def _bytes(tensor: Any) -> Any:
    if not _is_torch(tensor):
        return tensor.tobytes()
    from kernfuse._torch import fenced

    return fenced.to_bytes(tensor)
