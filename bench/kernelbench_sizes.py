"""The sizes at which a KernelBench problem is run.

The batch is halved, then the largest free dimension, only until eager takes under 1 s and 4 GB.
Sizes that are clearly too large are judged on the meta device, and never allocated.
"""

from __future__ import annotations

import time
import weakref
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from kernfuse._problems.kernelbench import BenchProblem, Knob
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from bench import sweep

MOST_SECONDS, MOST_BYTES = 1.0, 4e9
BATCH = ("batch_size", None)

# Work is counted in FLOPs. Only its ratios between sizes matter, once one size has been timed.
FLOPS_PER_BYTE = 16
FIRST_TIMED_WORK = 1e10


class Size(NamedTuple):
    problem: BenchProblem
    work: float
    peak: int  # bytes of tensors alive at once, weights and inputs included


class _Meter(TorchDispatchMode):
    def __init__(self, held: list[Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.work = self.peak = 0
        self._alive: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._hold(held)

    def _hold(self, values: Any) -> list[torch.Tensor]:
        tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]
        self._alive.update({x.untyped_storage(): x.untyped_storage().nbytes() for x in tensors})
        self.peak = max(self.peak, sum(self._alive.values()))
        return tensors

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not op.is_view:
            self.work += FLOPS_PER_BYTE * sum(x.nbytes for x in self._hold([args, result]))
        if op.overloadpacket in flop_registry:
            self.work += flop_registry[op.overloadpacket](*args, **(kwargs or {}), out_val=result)
        return result


def without_dropout(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.p = 0.0
        elif isinstance(module, (nn.MultiheadAttention, nn.RNNBase)):
            module.dropout = 0.0
    return model


def _estimated(problem: BenchProblem) -> Size:
    model, inputs = without_dropout(problem._meta_model()), problem.meta_inputs()
    with torch.no_grad(), torch.device("meta"), _Meter([inputs, *model.parameters()]) as meter:
        if not all(x.numel() for x in tree_leaves(model(*inputs))):
            raise ValueError("the result is empty")
    return Size(problem, meter.work, meter.peak)


def _halved(size: Size, stuck: set[Knob]) -> Size | None:
    """A dimension is free if the model stays the same. Others are halved only after all those."""
    problem = size.problem
    knobs = {knob: value for knob, value in problem._knobs() if value > 1 and knob not in stuck}
    trials = {knob: problem._with([knob], value // 2) for knob, value in knobs.items()}

    def order(knob: Knob) -> tuple[bool, bool, int]:
        is_free = repr(trials[knob].init_inputs()) == repr(problem.init_inputs())
        return knob == BATCH, is_free, knobs[knob]

    for knob in sorted(knobs, key=order, reverse=True):
        equal = [other for other in knobs if knobs[other] == knobs[knob]]
        for trial in trials[knob], problem._with(equal, knobs[knob] // 2):
            try:
                smaller = _estimated(trial)
            except Exception:  # The model refuses these sizes, in any way that it likes.
                continue
            if smaller.work < size.work:
                return smaller
            break
        stuck.add(knob)
    return None


def halvings(problem: BenchProblem) -> Iterator[Size]:
    """The problem as it is, then each size that the rule would try."""
    size: Size | None = _estimated(problem)
    stuck: set[Knob] = set()
    while size:
        yield size
        size = _halved(size, stuck)


def _eager_seconds(problem: BenchProblem) -> float:
    """The calling thread works throughout, so its CPU time is what an idle machine would take."""
    model, inputs = without_dropout(problem.model()), problem.make_inputs()
    start = time.thread_time()
    with torch.no_grad():
        model(*inputs)
    return time.thread_time() - start


def _by_the_rule(problem: BenchProblem) -> BenchProblem:
    rest = halvings(problem)
    sizes: list[Size] = []
    for size in rest:
        sizes.append(size)
        if size.peak < MOST_BYTES and size.work <= FIRST_TIMED_WORK:
            break
    sizes = [size for size in sizes if size.peak < MOST_BYTES] or sizes[-1:]
    at, too_slow = len(sizes) - 1, -1
    while True:
        seconds = _eager_seconds(sizes[at].problem)
        if seconds >= MOST_SECONDS:
            too_slow = at
            if at + 1 == len(sizes):
                sizes.extend(islice(rest, 1))
            if at + 1 == len(sizes):
                return sizes[at].problem
            at += 1
            continue
        most_work = sizes[at].work * MOST_SECONDS / max(seconds, 1e-6)
        best = next(i for i in range(too_slow + 1, at + 1) if sizes[i].work <= most_work)
        if best == at:
            return sizes[at].problem
        at = best


def _small(problem: BenchProblem, elements: int) -> BenchProblem:
    """The weights of a fixed architecture do not count, or nothing would be left of its input."""
    halved = problem
    for knob, value in problem._knobs():
        halved = halved._with([knob], value // 2 if value >= 32 else value)

    def weights(problem: BenchProblem) -> int:
        return sum(weight.numel() for weight in problem._meta_model().parameters())

    try:
        is_fixed = weights(problem) > max(elements, 1e6) and 1.9 * weights(halved) > weights(
            problem
        )
    except Exception:  # The model refuses these sizes.
        is_fixed = True
    return problem.shrunk(elements, with_init=not is_fixed, freely=True)


def sized(path: Path, elements: int | None, record: Path) -> BenchProblem:
    """At the rule's size, or else with about so many elements. `record` keeps either for good."""
    problem = BenchProblem(path, keep_integers=True)
    manner = f"{elements} elements" if elements else f"{torch.get_num_threads()} threads"
    case = f"{path.parent.name}/{path.stem} {zlib.crc32(problem.source.encode()):08x} {manner}"
    if known := sweep.read_record(record).get(case):
        return problem.resized(
            {k: type(problem.namespace[k])(v) for k, v in known["sizes"].items()}
        )
    problem = _small(problem, elements) if elements else _by_the_rule(problem)
    sweep.append_record(record, {"case": case, "sizes": problem.changed})
    return problem
