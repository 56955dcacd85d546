"""Compares kernfuse with eager on PyTorch's own samples of every op (its OpInfo database).

Example: python -m bench.opinfo --samples 4 --record opinfo.jsonl
"""

from __future__ import annotations

import argparse
import random
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any
from unittest import mock

import kernfuse
import torch
from kernfuse._report import Report, recording
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from bench import agreement, sweep
from bench.opinfo_exclusions import excluded

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i64": torch.int64}
TARGET = 380
ILL_CONDITIONED = "ill-conditioned samples"

# From best to worst. An entry has the worst of its samples'.
VERDICTS = {
    "no kernel": "right under strict, and only views or sizes",
    "strict": "right under strict, in our kernels",
    "random": "under strict; eager draws random numbers, so only dtypes and shapes are compared",
    "fallback": "right, with work left to PyTorch",
    "excluded": "excluded, for the reason given",
    **{name: name for name in ("wrong", "error", "crash", "timeout")},
}


# Eager picks any of equal elements, so these are compared by what their indices point at. Each has
# the place of its `dim` among the arguments.
PICK_AMONG_EQUALS = {"topk": 1, "kthvalue": 1, "mode": 0, "median": 0, "nanmedian": 0}
SORTS = ("sort", "argsort")  # These are held to eager's stable order, which it may also choose.


def _pointed_at(x: torch.Tensor, indices: torch.Tensor, dim: int) -> list[torch.Tensor]:
    """The elements, and where an index is repeated."""
    if not x.dim():
        return [indices]
    indices = indices if indices.dim() == x.dim() else indices.unsqueeze(dim)
    repeats = indices.sort(dim)[0].diff(dim=dim) == 0
    return [x.gather(dim, indices).contiguous(), repeats.contiguous()]


class Sample:
    """A call of an op, as a function of its tensors alone."""

    def __init__(self, entry: Any, sample: Any, gradients: bool) -> None:
        leaves, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        self.tensors, self.gradients = [leaves[at] for at in places], gradients
        self.summary = " ".join(sample.summary().split())
        op, constants = entry.op, [None if at in places else x for at, x in enumerate(leaves)]
        at, self._tied_dim = PICK_AMONG_EQUALS.get(entry.name), None
        if at is not None:
            self._tied_dim = (*sample.args[at:], sample.kwargs.get("dim", -1))[0]
        if gradients:
            self._keep = sample.output_process_fn_grad

        def function(*tensors: torch.Tensor, **more: Any) -> Any:
            given = list(constants)
            for index, at in enumerate(places):
                given[at] = tensors[index]
            args, kwargs = tree_unflatten(given, structure)
            if more:  # The overload that takes them has only keywords.
                kwargs |= dict(zip(("dim", "descending"), args[1:], strict=False)) | more
            return op(*(args[:1] if more else args), **kwargs)

        self.function = function
        self.eager = partial(function, stable=True) if entry.name in SORTS else function

    def run(self, function: Callable[..., Any], tensors: list[torch.Tensor]) -> list[Any]:
        """The results, then the gradients if they are wanted, then the inputs afterwards."""
        tensors = list(map(_copy, tensors))
        results = function(*tensors)
        if not self.gradients and self._tied_dim is not None and isinstance(results, tuple):
            results = results[0], *_pointed_at(tensors[0], results[1], self._tied_dim)
        if not self.gradients:
            return [results, tensors]
        ends = [x for x in _tensors(self._keep(results)) if x.requires_grad]
        seeded = torch.Generator().manual_seed(0)
        weights = [torch.randint(-4, 5, x.shape, generator=seeded).to(x.dtype) for x in ends]
        inputs = [x for x in tensors if x.requires_grad]
        found = torch.autograd.grad(ends, inputs, weights, materialize_grads=True) if ends else ()
        return [results, [x.contiguous() if x.layout == torch.strided else x for x in found]]


def _tensors(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _copy(x: torch.Tensor) -> torch.Tensor:
    """With the same strides and offset, which `clone` loses."""
    if x.layout != torch.strided:
        return x.detach().clone().requires_grad_(x.requires_grad)
    place = x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
    return x.new_empty(0).set_(*place).requires_grad_(x.requires_grad)


def _layouts(values: Any) -> dict[str, Any]:
    dense = [x for x in _tensors(values) if x.layout == torch.strided and x.numel()]
    storages = enumerate(x.untyped_storage().data_ptr() for x in dense)
    return {
        "strides": [[s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1] for x in dense],
        "shared storage": [(i, j) for (i, a), (j, b) in combinations(storages, 2) if a == b],
    }


def _compiled_run(
    sample: Sample, front: str, strict: bool, device: str
) -> tuple[list[Any], Report]:
    if front == "jit":
        function = kernfuse.jit(sample.function, strict=strict, device=device)
    else:
        torch._dynamo.reset_code(sample.function.__code__)  # type: ignore[attr-defined]
        function = torch.compile(
            sample.function,
            backend="kernfuse",
            fullgraph=strict,
            dynamic=front == "dynamic",
            options={"strict": strict, "device": device},
        )
    with recording() as report:
        return sample.run(function, sample.tensors), report


def _within_a_rounding(sample: Sample, got: list[Any]) -> bool:
    """Whether the first result is nearer the exact one than that of inputs rounded once more."""

    def first(seed: int) -> torch.Tensor:
        drawn, tensors = torch.Generator().manual_seed(seed), agreement.in_f64(sample.tensors)
        for x, given in zip(tensors, sample.tensors, strict=True):
            if seed and x.is_floating_point():
                x.data *= (
                    1
                    + (torch.rand(x.shape, generator=drawn) - 0.5).double()
                    * torch.finfo(given.dtype).eps
                )
        return _tensors(sample.run(sample.eager, tensors))[0]

    moved = max((first(seed) - first(0)).abs().max() for seed in range(1, 9))
    return bool((_tensors(got)[0] - first(0)).abs().max() <= moved)


def _judged(sample: Sample, options: Any, compares: set[str]) -> tuple[str, str] | None:
    """None for a sample that eager refuses."""
    state = torch.get_rng_state()
    try:
        wanted = sample.run(sample.eager, sample.tensors)
    except Exception:
        return None
    draws = not torch.equal(state, torch.get_rng_state())
    try:
        got, report = _compiled_run(sample, options.front, True, options.device)
        verdict, detail = "random" if draws else "strict" if report.programs else "no kernel", ""
    except Exception as error:
        verdict, detail = "fallback", sweep.first_line(error)
        cause = getattr(error, "inner_exception", error)
        if isinstance(cause, kernfuse.Error) and not isinstance(cause, NotImplementedError):
            return "error", detail
        # What jit cannot trace, Dynamo still has to get right.
        front = "compile" if options.front == "jit" and "strict:" not in detail else options.front
        try:
            got, _ = _compiled_run(sample, front, False, options.device)
        except Exception as error:
            return "error", sweep.first_line(error)
    if draws or "values" not in compares:
        kinds = [[(x.dtype, x.shape) for x in _tensors(side)] for side in (got, wanted)]
        fault = None if kinds[0] == kinds[1] else f"{kinds[0]}, not {kinds[1]}"
    else:
        exact = partial(sample.run, sample.eager, agreement.in_f64(sample.tensors))
        fault = agreement.difference(got, wanted, exact)
        if fault and ILL_CONDITIONED not in compares and _within_a_rounding(sample, got):
            return "excluded", ILL_CONDITIONED
    ours, eagers = _layouts(got), _layouts(wanted)
    for aspect in compares & set(ours):
        if not fault and ours[aspect] != eagers[aspect]:
            fault = f"{aspect} {ours[aspect]}, not {eagers[aspect]}"
    return ("wrong", fault) if fault else (verdict, detail)


def check_entry(entry: Any, dtype_name: str, options: Any) -> sweep.Outcome:
    left_out = excluded(entry.full_name, dtype_name, options.gradients)
    if "everything" in left_out:
        return {"verdict": "excluded", "detail": left_out["everything"], "samples": 0}
    compares = {"values", "strides", "shared storage", ILL_CONDITIONED} - set(left_out)
    torch.manual_seed(options.seed)
    given = list(entry.sample_inputs("cpu", DTYPES[dtype_name], requires_grad=options.gradients))
    chosen = list(enumerate(given))
    random.Random(f"{options.seed} {entry.full_name} {dtype_name}").shuffle(chosen)
    found = []
    with warnings.catch_warnings(), mock.patch.object(database, "wrapper_set_seed", _unseeded):
        warnings.simplefilter("ignore")
        for number, raw in chosen[: options.samples]:
            sample = Sample(entry, raw, options.gradients)
            if judged := _judged(sample, options, compares):
                found.append((judged[0], judged[1] and f"{judged[1]} [{number}: {sample.summary}]"))
    if not found:
        return {"verdict": "excluded", "detail": "eager runs no sample", "samples": 0}
    verdict, detail = max(found, key=lambda pair: list(VERDICTS).index(pair[0]))
    if detail.startswith(ILL_CONDITIONED):
        detail = detail.replace(ILL_CONDITIONED, left_out[ILL_CONDITIONED])
    if "values" in left_out and verdict not in sweep.FAILURES:
        verdict, detail = "excluded", left_out["values"]
    return {"verdict": verdict, "detail": detail, "samples": len(found)}


def _unseeded(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In place of the database's wrapper, which sets the seed where no compiler can follow."""
    return op(*args, **kwargs)


def cases(options: Any) -> dict[str, sweep.Case]:
    return {
        f"{entry.full_name} {name}": partial(check_entry, entry, name, options)
        for name in options.dtypes.split(",")
        for entry in database.op_db
        if DTYPES[name] in entry.supported_dtypes("cpu")
        if not options.gradients
        or (entry.supports_autograd and entry.supported_backward_dtypes("cpu") >= {DTYPES[name]})
    }


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.opinfo", description=__doc__)
    sweep.add_arguments(parser, timeout=600)
    parser.add_argument("--dtypes", default=",".join(DTYPES), help="default: %(default)s")
    parser.add_argument("--samples", type=int, help="of each entry, chosen by seed (default: all)")
    parser.add_argument("--gradients", action="store_true", help="run the backward pass too")
    parser.add_argument(
        "--front",
        choices=["jit", "compile", "dynamic"],
        default="jit",
        help="kernfuse.jit, torch.compile, or that with all sizes open (default: %(default)s)",
    )
    options = parser.parse_args(argv)
    if not set(options.dtypes.split(",")) <= set(DTYPES):
        parser.error(f"--dtypes takes some of {','.join(DTYPES)}")
    if options.samples is not None and options.samples < 1:
        parser.error("--samples must be at least 1")
    return options


def main() -> int:
    options = parse()
    names = "device", "samples", "seed", "gradients", "front"
    settings = {name: getattr(options, name) for name in names}
    counts: dict[str, Counter[str]] = {name: Counter() for name in options.dtypes.split(",")}
    samples = 0
    for outcome in sweep.run(cases(options), settings, options):
        counts[outcome["case"].split()[-1]][outcome["verdict"]] += 1
        samples += outcome.get("samples", 0)
        print(f"{outcome['case']}: {outcome['verdict']} {outcome['detail']}".strip(), flush=True)
    print(f"\n{samples} samples, torch {torch.__version__}\n\n| Entries | {' | '.join(counts)} |")
    print("|---" + "|--:" * len(counts) + "|")
    for verdict, meaning in VERDICTS.items():
        print(f"| {meaning} | {' | '.join(str(c[verdict]) for c in counts.values())} |")
    print(f"| all | {' | '.join(str(c.total()) for c in counts.values())} |")
    if "f32" in counts and not options.only and options.share >= 1 and not options.gradients:
        print(f"\nf32 entries in our kernels: {counts['f32']['strict']} (target: {TARGET})")
    return any(c[verdict] for c in counts.values() for verdict in sweep.FAILURES)


if __name__ == "__main__":
    raise SystemExit(main())
