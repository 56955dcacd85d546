"""The reference's results, for only as much of a large output as is to be compared.

If each slice of the output along some axis depends on only the same slice of the inputs, the
reference runs on chunks of slices. That is established by trial at a small size, not by name.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import itertools
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernfuse._errors import Error
from kernfuse._judge import memory, work
from kernfuse._judge.tasks import BenchTask, Task
from kernfuse._judge.values import FURTHER, OWN, Variation
from kernfuse._judge.verdict import Finding

# In the units of work.cost, on a CPU.
_WHOLE_COST, _CHUNK_COST, _CASE_COST, _MOST_COST = 4e7, 2e6, 4e7, 1.2e10
_CHEAP_IN_F64, _MOST_COST_IN_F64 = 2e7, 2e9
_MOST_ELEMENTS = 1 << 27
_MOST_TRIED = 64
_JITTERS = 4


class Split(NamedTuple):
    axis: int  # of every output
    dims: tuple[int | None, ...]  # of each input; None for one that every slice needs in full


class Values(NamedTuple):
    eager: list[torch.Tensor]  # as the benchmark computes them
    exact: list[torch.Tensor]  # in a wider type, where that can be had


def _select(inputs: list[Any], split: Split, rows: torch.Tensor) -> list[Any]:
    return [
        x if dim is None else x.index_select(dim, rows.to(x.device))
        for x, dim in zip(inputs, split.dims, strict=True)
    ]


def _cast(inputs: list[Any], dtype: torch.dtype) -> list[Any]:
    return [x.to(dtype) if _is_real(x) else x for x in inputs]


def _is_real(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.itemsize > 1


def _jittered(x: Any, generator: torch.Generator) -> Any:
    """Each element moves by a few roundings."""
    if not _is_real(x):
        return x
    steps = torch.finfo(x.dtype).eps * (1 if x.itemsize == 2 else 4)
    count = min(x.numel(), memory.TILE_ELEMENTS + 1)
    noise = torch.rand(count, generator=generator, dtype=torch.float64 if x.itemsize > 4 else None)
    noise = (noise * 2 - 1).to(x.device).repeat(-(-x.numel() // max(count, 1)))
    return (x * (1 + steps * noise[: x.numel()].view(x.shape))).to(x.dtype)


class Expected:
    def __init__(self, task: Task, inputs: list[Any], device: str, store: Path | None):
        self._task, self._device, self._store = task, device, store
        self._after_calls: Any = None  # a model with state, as the calls so far have left it
        self._speed = 1 if device == "cpu" else 1000
        self._input_shapes = [getattr(x, "shape", ()) for x in inputs]
        for place in ("meta", device):  # A reference that looks at values cannot run on meta.
            given = work.as_meta(inputs) if place == "meta" else list(map(memory.copy_of, inputs))
            try:
                function = task.reference(OWN, None, place)
                with torch.no_grad(), torch.device(place), work.Meter() as meter:
                    self.outputs: list[torch.Tensor] = work.as_meta(function(*given))
                break
            except Exception as error:
                if place != "meta":
                    raise _broken(error) from error
        if meter.is_random:
            raise Finding("unsupported", "reference", "the reference draws random numbers")
        self.cost: float = meter.cost / self._speed
        self._largest = meter.largest
        self.products = meter.products
        written = {id(x.untyped_storage()) for x in meter.written}
        self.updated = {
            i
            for i, x in enumerate(given)
            if isinstance(x, torch.Tensor) and id(x.untyped_storage()) in written
        }
        floats = meter.floats | {x.dtype for x in inputs if _is_real(x)} or {torch.float32}
        self.narrowest = max(floats - {torch.float4_e2m1fn_x2}, key=lambda t: torch.finfo(t).eps)

    @functools.cached_property
    def split(self) -> Split | None:
        if self._task.has_state or (self.cost <= _WHOLE_COST and self._largest <= _MOST_ELEMENTS):
            return None
        with contextlib.suppress(Exception):  # It may refuse the small sizes in any way.
            small = next(self._task.smaller(0))
            # A clamp may make the results for the problem's own values all alike.
            splits = (x for variation in (OWN, FURTHER[1]) for x in self._splits(small, variation))
            return next(splits, None)
        return None

    def _splits(self, small: Task, variation: Variation) -> Iterator[Split]:
        inputs, function = small.inputs(variation), small.reference(OWN, None, "cpu")

        def run(given: list[Any]) -> list[torch.Tensor]:
            with torch.no_grad(), work.Meter():
                return list(function(*map(memory.copy_of, given)))

        whole, shape = run(inputs), self.outputs[0].shape
        for axis in sorted(range(len(shape)), key=lambda d: -min(shape[d], 8)):
            size = whole[0].shape[axis]
            if size < 2 or any(x.shape[axis : axis + 1] != (shape[axis],) for x in self.outputs):
                continue
            choices = [
                [*(d for d, n in enumerate(true) if (n, x.shape[d]) == (shape[axis], size)), None]
                for true, x in zip(self._input_shapes, inputs, strict=True)
            ]
            # Fewer slices, in another order, show any dependence on the others or on position.
            rows = torch.arange(size - 1, 0, -1)
            for dims in itertools.islice(itertools.product(*choices), _MOST_TRIED):
                with contextlib.suppress(Exception):
                    parts = run(_select(inputs, Split(axis, dims), rows))
                    pairs = zip(parts, (x.index_select(axis, rows) for x in whole), strict=True)
                    if any(d is not None for d in dims) and all(self._agree(*p) for p in pairs):
                        yield Split(axis, dims)

    def _agree(self, part: torch.Tensor, whole: torch.Tensor) -> bool:
        if part.shape != whole.shape:
            return False
        part, whole = part.double(), whole.double()
        spread = float(whole.std()) if whole.numel() > 1 else 0
        slack = torch.finfo(self.narrowest).eps * float(whole.abs().max())
        slack *= 1 if self.narrowest.itemsize == 2 else 16
        return spread > 4 * slack and float((part - whole).abs().max()) <= slack

    @property
    def slices(self) -> int:
        return self.outputs[0].shape[self.split.axis] if self.split else 1

    @property
    def chunk(self) -> int:
        """How many slices are computed and stored together."""
        return max(1, int(self.slices * _CHUNK_COST / max(self.cost, 1)))

    def choose(self, slices: torch.Tensor | None) -> list[int]:
        """Chunks to compare, spread over those with any of these slices; None stands for all."""
        share = self.chunk / self.slices if self.split else 1
        if self.cost * share > _MOST_COST or self._largest * share > _MOST_ELEMENTS:
            return []
        if not self.split:
            return [0]
        all_chunks = range(math.ceil(self.slices / self.chunk))
        found = all_chunks if slices is None else (slices // self.chunk).unique().tolist()
        most = min(_CASE_COST / (self.cost * share), _MOST_ELEMENTS / (self._largest * share))
        count = min(len(found), max(int(most), 2 if self.cost * share < _MOST_COST / 20 else 1))
        return [found[i * (len(found) - 1) // max(count - 1, 1)] for i in range(count)]

    def rows(self, chunks: list[int]) -> torch.Tensor:
        ends = [(c * self.chunk, min((c + 1) * self.chunk, self.slices)) for c in chunks]
        return torch.cat([torch.arange(*pair) for pair in ends])

    def cost_of(self, chunks: list[int]) -> float:
        return self.cost * (len(self.rows(chunks)) / self.slices if chunks else 0)

    def _run(
        self,
        variation: Variation,
        inputs: list[Any],
        dtype: torch.dtype | None,
        jitter: torch.Generator | None = None,
    ) -> Any:
        """It leaves the reference's state as it was. With `jitter`, that moves as the inputs do."""
        inputs = [_jittered(x, jitter) for x in inputs] if jitter else inputs
        if isinstance(self._task, BenchTask) and self._after_calls is not None:
            model = self._task.copy_of(self._after_calls, dtype)
            if jitter:
                for held in self._task.state_of(model):
                    held.data = _jittered(held.data, jitter)
            return self._called(model, inputs, dtype)
        return self._called(self._task.reference(variation, dtype, self._device), inputs, dtype)

    def _called(self, function: Any, inputs: list[Any], dtype: torch.dtype | None) -> Any:
        given = [x.clone() if i in self.updated else x for i, x in enumerate(inputs)]
        with torch.no_grad(), torch.device(self._device), work.Meter():
            results = function(*(_cast(given, dtype) if dtype else given))
            return [x.detach() for x in memory.tensors_in(results)]

    def advance(self, variation: Variation, inputs: list[Any]) -> None:
        """A reference with state takes each call that the submission has taken, once."""
        task = self._task
        if not isinstance(task, BenchTask) or not task.has_state or not self.choose(None):
            return
        if self._after_calls is None:
            self._after_calls = task.copy_of(task.model(variation.moves_weights, on=self._device))
        try:
            self._called(self._after_calls, self._given(inputs, [0]), None)
        except Exception as error:
            raise _broken(error) from error

    def restart(self) -> None:
        self._after_calls = None

    def _given(self, inputs: list[Any], chunks: list[int]) -> list[Any]:
        inputs = _select(inputs, self.split, self.rows(chunks)) if self.split else inputs
        return [x.to(self._device) if isinstance(x, torch.Tensor) else x for x in inputs]

    def _computed(self, variation: Variation, inputs: list[Any], chunks: list[int]) -> Values:
        given = self._given(inputs, chunks)
        try:
            eager = self._run(variation, given, None)
        except Exception as error:
            raise _broken(error) from error
        # A large f32 reference is widened only if something seems wrong.
        narrow = self.narrowest.itemsize < 4
        exact = self._widened(variation, given, chunks, math.inf if narrow else _CHEAP_IN_F64)
        return Values(eager, exact or eager)

    def _widened(
        self, variation: Variation, given: list[Any], chunks: list[int], most: float
    ) -> Any:
        held = sum(x.numel() for x in memory.tensors_in(given)) // len(chunks)
        held += 8 * self._task.weight_elements()
        if self.cost_of(chunks[:1]) + held / self._speed < most:
            with contextlib.suppress(Exception):  # Its own casts may not suit wider inputs.
                dtype = torch.float32 if self.narrowest.itemsize < 4 else torch.float64
                return self._run(variation, given, dtype)
        return None

    def values(self, variation: Variation, inputs: list[Any], chunks: list[int]) -> Values:
        """Those of the chunks, one after another. In a batch each is computed only once."""
        if not self._store or self._task.has_state:
            return self._computed(variation, inputs, chunks)
        moved = getattr(self._task, "movable", ()) if variation.moves_weights else ()
        name = f"{self._task.key}-{self._device}-{zlib.crc32(repr([variation, moved]).encode())}"
        paths = {chunk: self._store / f"{name}-{chunk}.pt" for chunk in chunks}
        with open(self._store / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            parts = {c: torch.load(path) for c, path in paths.items() if path.exists()}
            if missing := [chunk for chunk in chunks if chunk not in parts]:
                computed = self._computed(variation, inputs, missing)
                for i, chunk in enumerate(missing):
                    parts[chunk] = [[self._part(x, i) for x in kind] for kind in computed]
                    with contextlib.suppress(OSError, RuntimeError):  # The disk may be full.
                        torch.save(parts[chunk], paths[chunk].with_suffix(".part"))
                        paths[chunk].with_suffix(".part").replace(paths[chunk])
        if not self.split:
            return Values(*parts[0])
        joined = [zip(*(parts[chunk][kind] for chunk in chunks), strict=True) for kind in (0, 1)]
        return Values(*([torch.cat(x, self.split.axis) for x in kind] for kind in joined))

    def _part(self, joined: torch.Tensor, i: int) -> torch.Tensor:
        return joined.split(self.chunk, self.split.axis)[i].clone() if self.split else joined

    def nearby(self, variation: Variation, inputs: list[Any], chunks: list[int]) -> list[Any]:
        """Results for inputs that are a few roundings away, which show what rounding can do."""
        given, generator = self._given(inputs, chunks), torch.Generator().manual_seed(0)
        count = _JITTERS if self.cost_of(chunks) < _MOST_COST / 8 else 1
        results = list(filter(None, [self._widened(variation, given, chunks, _MOST_COST_IN_F64)]))
        for _ in range(count):
            with contextlib.suppress(Exception):  # It may check its inputs.
                results.append(self._run(variation, given, None, generator))
        return results


def _broken(error: Exception) -> Exception:
    if isinstance(error, (Error, Finding)):
        return error
    return Finding("unsupported", "reference", f"the reference fails: {error!r}")
