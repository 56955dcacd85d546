"""Runs the problems of a KernelBench checkout: right or wrong, ops left to PyTorch, and speed.

Example: python -m bench.kernelbench ~/KernelBench --levels 1,2 --record kernelbench.jsonl
"""

from __future__ import annotations

import argparse
import copy
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import kernfuse
import torch
from kernfuse._problems.kernelbench import BenchProblem
from kernfuse._report import recording
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench import agreement, machine, sweep
from bench.kernelbench_sizes import BATCH, sized, without_dropout
from bench.speed import interleaved, restart_with, speedup

SMALL = 20_000
FEW = 16
MOST_LOST = 0.01  # If eager loses more of its result to rounding, a comparison proves little.
STRICT_TARGETS = {"level1": 100, "level2": 100, "level3": 42}


class _SampleBySample(TorchDispatchMode):
    """In f64 a convolution unfolds its whole batch at once, which can take all of memory."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.convolution.default:
            return torch.cat([op(sample, *args[1:]) for sample in args[0].split(1)])
        return op(*args, **(kwargs or {}))


def _twin(model: nn.Module) -> nn.Module:
    """With state of its own, and the same parameters."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def _results(function: Any, model: nn.Module, inputs: list[Any]) -> list[Any]:
    torch.manual_seed(0)
    return [function(*inputs), list(model.buffers())]


def _compiled(model: nn.Module, strict: bool, device: str) -> Any:
    torch.compiler.reset()
    options: dict[str, Any] = {"strict": strict, "device": device}
    return torch.compile(
        model, backend="kernfuse", fullgraph=strict, dynamic=False, options=options
    )


def _checked(
    problem: BenchProblem, device: str, stirred: bool = False
) -> tuple[sweep.Outcome, dict[str, Any]]:
    """The outcome, and a call in eager and one in kernfuse."""
    model, inputs = without_dropout(problem.model()), problem.make_inputs()
    for weight in model.parameters() if stirred else ():
        weight.add_(torch.randn_like(weight), alpha=float(weight.min() == weight.max()) / 2)
    outcome: sweep.Outcome = {"verdict": "strict", "detail": "", "sizes": problem.changed}
    for strict in True, False:
        ours = _compiled(twin := _twin(model), strict, device)
        try:
            with recording() as report:
                got = _results(ours, twin, inputs)
            break
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = getattr(error, "inner_exception", None)
            if not strict or (cause and not isinstance(cause, NotImplementedError)):
                raise
            outcome |= {"verdict": "right", "detail": sweep.first_line(error)}
    left = Counter(fallback.op for fallback in report.fallbacks)
    outcome |= {"kernels": len(report.kernels), "left": left}
    if strict and not report.programs:
        outcome |= {"verdict": "right", "detail": "no program of ours ran"}

    @cache
    def exact() -> list[Any]:
        wide = copy.deepcopy(model).double()
        with _SampleBySample():  # type: ignore[no-untyped-call]
            return _results(wide, wide, agreement.in_f64(inputs))

    eager = _twin(model)
    wanted, rtol = _results(eager, eager, inputs), problem.tolerance
    # With KernelBench's own absolute tolerance, zeros would pass for a long softmax.
    parts = (part for x in tree_leaves(wanted[0]) for part in agreement.pieces(x))
    largest = max(float(part.nan_to_num(0, 0, 0).abs().max()) for part in parts)
    for at, atol in enumerate([rtol * min(largest, 1), rtol]):
        reference = partial(lambda at: exact()[at], at)
        if fault := agreement.difference(got[at], wanted[at], reference, rtol=rtol, atol=atol):
            outcome |= {"verdict": "wrong", "detail": "among the buffers, " * at + fault}
            break
    if exact.cache_info().currsize:
        pairs = zip(tree_leaves(wanted[0]), tree_leaves(exact()[0]), strict=True)
        lost = max(float((x - y).nan_to_num(0, 0, 0).abs().max()) for x, y in pairs)
        if lost > MOST_LOST * largest:
            detail = f"eager is {lost:.1g} from its own f64 result, of at most {largest:.1g}"
            outcome |= {"verdict": "unstable", "detail": detail}
    return outcome, {"eager": partial(eager, *inputs), "kernfuse": partial(ours, *inputs)}


def _steadier(problem: BenchProblem, device: str, why: str) -> sweep.Outcome:
    """A batch norm over two values is all rounding, and so is the mean of a norm with no bias."""
    how = "with random values for weights that start as a constant"
    other = _checked(problem, device, stirred=True)[0]
    batch = dict(problem._knobs()).get(BATCH, FEW)
    if other["verdict"] == "unstable" and batch < FEW:
        how = f"at a batch of {FEW * batch}"
        other = _checked(problem._with([BATCH], FEW * batch), device)[0]
    notes = other["detail"], f"judged {how}, since otherwise {why}"
    return {"verdict": other["verdict"], "detail": "; ".join(filter(None, notes))}


@torch.no_grad()
def check_problem(path: Path, options: argparse.Namespace) -> sweep.Outcome:
    torch.compiler.reset()
    machine.give_back_memory()
    # One problem's InstanceNorm2d warns in every call, which would otherwise break Dynamo's graph.
    quiet = torch._dynamo.config.patch(ignore_logger_methods={warnings.warn})
    with quiet, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem = sized(path, options.small, options.sizes)
        outcome, calls = _checked(problem, options.device)
        if outcome["verdict"] == "unstable":
            outcome |= _steadier(problem, options.device, outcome["detail"])
            calls["kernfuse"]()  # Dynamo has been reset.
        if options.rounds and outcome["verdict"] != "wrong":
            if not options.no_inductor:
                machine.inductor_isa()
                inductor = torch.compile(_twin(calls["eager"].func), dynamic=False)
                calls["Inductor"] = partial(inductor, *calls["eager"].args)
                calls["Inductor"]()
            outcome["seconds"] = interleaved(calls, options.rounds, warm_up=0)
    return outcome


def cases(options: argparse.Namespace) -> dict[str, sweep.Case]:
    found: dict[str, sweep.Case] = {}
    for level in options.levels.split(","):
        roots = options.checkout / "KernelBench", options.checkout
        paths = [path for root in roots for path in root.glob(f"level{level}/[0-9]*.py")]
        if not paths:
            raise kernfuse.Error(f"{options.checkout} has no problems of level {level}")
        for path in sorted(paths, key=lambda path: (len(path.stem.partition("_")[0]), path.stem)):
            found[f"level{level}/{path.stem}"] = partial(check_problem, path, options)
    return found


def print_row(outcome: sweep.Outcome) -> None:
    seconds = outcome.get("seconds", {})
    times = [seconds.get(name) for name in ("eager", "Inductor", "kernfuse")]
    cells = [outcome["case"], outcome["verdict"], outcome.get("kernels", "-")]
    cells += ["-" if t is None else f"{t * 1e3:.2f}" for t in times]
    cells.append(f"{speedup(seconds):.2f}" if seconds else "-")
    cells.append(", ".join(f"{k}={v}" for k, v in outcome.get("sizes", {}).items()))
    left = [f"{count} x {op}" for op, count in outcome.get("left", {}).items()]
    cells.append("; ".join(filter(None, [*left, outcome["detail"]])))
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_summary(level: str, outcomes: list[sweep.Outcome]) -> None:
    counts = Counter(outcome["verdict"] for outcome in outcomes)
    line = f"{level}: {counts['strict'] + counts['right']} of {len(outcomes)} right, "
    line += f"{counts['strict']} under strict"
    if level in STRICT_TARGETS:
        line += f" (target for the whole level: {STRICT_TARGETS[level]})"
    if ratios := [
        speedup(o["seconds"]) for o in outcomes if "seconds" in o and o["verdict"] == "strict"
    ]:
        line += f"; speed over the peer: geomean {geometric_mean(ratios):.2f}, "
        line += f"worst {min(ratios):.2f}"
    print(line)


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.kernelbench", description=__doc__)
    parser.add_argument("checkout", type=Path)
    sweep.add_arguments(parser, timeout=1800)
    parser.add_argument("--levels", default="1,2,3", help="default: %(default)s")
    parser.add_argument(
        "--small",
        type=int,
        nargs="?",
        const=SMALL,
        metavar="ELEMENTS",
        help=f"shrink inputs, result and weights to about so many elements (default {SMALL})",
    )
    parser.add_argument(
        "--sizes",
        type=Path,
        default=sweep.state_folder() / "kernelbench-sizes.jsonl",
        metavar="FILE",
        help="where sizes are kept once they are fixed (default: %(default)s)",
    )
    parser.add_argument("--rounds", type=int, help="timed calls of each (default 3; 0 if --small)")
    parser.add_argument("--no-inductor", action="store_true", help="time against eager alone")
    options = parser.parse_args(argv)
    if options.rounds is None:
        options.rounds = 0 if options.small or options.device != "cpu" else 3
    if options.rounds < 0 or (options.small is not None and options.small < 1):
        parser.error("--rounds must be at least 0, and --small at least 1")
    try:
        options.cases = cases(options)
    except kernfuse.Error as error:
        parser.error(str(error))
    return options


def main() -> int:
    options = parse()
    if options.rounds:
        restart_with({})
    print(f"{machine.description()}\nTimes are medians in ms. The peer is the faster other one.\n")
    print("| problem | verdict | kernels | eager | Inductor | kernfuse | peer / | sizes | left |")
    print("|---|---|--:|--:|--:|--:|--:|---|---|", flush=True)
    settings = {
        name: getattr(options, name) for name in ("device", "small", "rounds", "no_inductor")
    }
    settings["machine"] = machine.description()
    levels: dict[str, list[sweep.Outcome]] = {}
    for outcome in sweep.run(options.cases, settings, options):
        print_row(outcome)
        levels.setdefault(outcome["case"].partition("/")[0], []).append(outcome)
    print()
    for level, outcomes in levels.items():
        print_summary(level, outcomes)
    return any(o["verdict"] in sweep.FAILURES for outcomes in levels.values() for o in outcomes)


if __name__ == "__main__":
    raise SystemExit(main())
