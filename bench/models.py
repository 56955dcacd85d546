"""Whole models under `strict`: right or wrong, speed against the peer, memory and compile time.

The models are downloaded from Hugging Face. Inductor's first compile of each is timed, and its
cache is then kept, so that later runs only measure speed.

Example: python -m bench.models --only 'bert|vit' --no-inductor --profile
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import kernfuse
import torch
from kernfuse._report import recording
from torch._dynamo.backends.registry import lookup_backend
from torch.utils._pytree import tree_leaves

from bench import machine, sweep
from bench.model_problems import NEW_TOKENS, PROBLEMS, Problem, results, uncompiled
from bench.speed import interleaved, restart_with, speedup

Clock = Callable[[], float]


def cpu_time() -> float:
    """With that of finished children, such as Inductor's C++ compiler."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class Contender:
    def __init__(self, name: str, problem: Problem, options: argparse.Namespace) -> None:
        self.name, self._problem, self._options = name, problem, options
        self.clock: Clock = cpu_time if options.cpu_time else time.perf_counter
        self.backend_seconds = 0.0
        self.model, self.step = problem.start(
            uncompiled if name == "eager" else self._compiled, options.tiny
        )

    def _backend(self, module: Any, inputs: Any) -> Any:
        settings = {"options": {"strict": True, "device": self._options.device}}
        began = self.clock()
        try:
            with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
                backend: Any = lookup_backend(self.name)
                return backend(module, inputs, **(settings if self.name == "kernfuse" else {}))
        finally:
            self.backend_seconds += self.clock() - began

    def _compiled(self, function: Any, fullgraph: bool = True) -> Any:
        return torch.compile(function, backend=self._backend, fullgraph=fullgraph)

    def first_steps(self) -> tuple[float, list[torch.Tensor]]:
        """The seconds and results of those that compile. An optimiser's second step may.

        What any first graph pays, in imports and probes, is left out.
        """
        x = torch.randn(64, 64, requires_grad=True)
        function = self._compiled(lambda x: (x.cos() @ x).softmax(0).sum())
        function(x).backward()
        function(x.detach())
        self.backend_seconds, began = 0, self.clock()
        taken = [self.step(number) for number in range(1 + self._problem.trains)]
        return self.clock() - began, taken

    def peak_bytes(self) -> int:
        """Weights, an optimiser's state, and the most that a step adds to the resident memory."""
        state = list(self.step.optimiser.state.values()) if hasattr(self.step, "optimiser") else []
        kept = tree_leaves([list(self.model.parameters()), state])
        return machine.resident_growth(lambda: self.step(0)) + sum(tensor.nbytes for tensor in kept)


def print_profile(ours: Contender) -> None:
    with recording(timed=True) as report:
        ours.step(0)
    spent: Counter[Any] = Counter()
    counts: Counter[Any] = Counter()
    for kernel in report.kernels:
        ops = " ".join(kernel["ops"])
        kind = kernel["flops"], kernel["bytes"], kernel["pattern"], kernel["schedule"], ops
        spent[kind] += kernel["run_ms"]
        counts[kind] += 1
    print(f"{len(report.kernels)} kernels, {spent.total():.1f} ms\n     ms  runs GFLOP/s   GB/s")
    for kind, ms in spent.most_common(24):
        flops, moved = (amount * counts[kind] / ms / 1e6 for amount in kind[:2])
        print(
            f"{ms:7.1f} {counts[kind]:5} {flops:7.1f} {moved:6.1f}",
            *kind[2:],
            sep=" | ",
            flush=True,
        )


def inductor_times(inductor: Contender, folder: Path) -> float:
    """Compiles it, and returns the time of the compile that filled its cache."""
    note = folder / "cold.json"
    if not note.exists():
        shutil.rmtree(folder, ignore_errors=True)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    machine.inductor_isa()
    inductor.first_steps()
    if not note.exists():
        note.write_text(json.dumps(inductor.backend_seconds))
    return float(json.loads(note.read_text()))


def in_cold_cache(problem: Problem, options: argparse.Namespace) -> sweep.Outcome:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KERNFUSE_CACHE_DIR"] = cache
        return measure(problem, options)


def measure(problem: Problem, options: argparse.Namespace) -> sweep.Outcome:
    eager, ours = (Contender(name, problem, options) for name in ("eager", "kernfuse"))
    contenders, checked = [eager, ours], not (problem.trains and options.speed_only)
    first_seconds, taken = ours.first_steps()
    outcome: sweep.Outcome = {"compile": ours.backend_seconds}
    if checked:
        got, wanted = results(problem, ours.step, taken), results(problem, eager.step)
        if detail := problem.mismatch(got, wanted):
            return {"verdict": "wrong", "detail": detail}
    if not options.no_inductor:
        contenders.append(Contender("inductor", problem, options))
        kind = f"{'tiny-' * options.tiny}{'cpu-time-' * options.cpu_time}"
        name = f"{kind}{problem.name}-{torch.get_num_threads()}-{torch.__version__}"
        folder = sweep.state_folder() / "inductor" / name
        outcome["inductor_compile"] = inductor_times(contenders[-1], folder)
    calls = {contender.name: functools.partial(contender.step, 0) for contender in contenders}
    if options.onnx and not problem.trains:
        from bench import onnx_peer

        name = f"{'tiny-' * options.tiny}{problem.name}-{torch.__version__}"
        step = onnx_peer.start(problem, options.tiny, sweep.state_folder() / "onnx" / name)
        if detail := problem.mismatch(step(0), wanted):
            return {"verdict": "error", "detail": f"ONNX Runtime is {detail}"}
        calls["onnx"] = functools.partial(step, 0)
    with recording() as report:
        ours.step(0)
    if not report.programs or report.fallbacks:
        return {"verdict": "wrong", "detail": f"it did not run in our programs alone: {report}"}
    if not checked:
        eager.step(0)
    seconds = outcome["seconds"] = interleaved(calls, options.rounds, 0, ours.clock)
    outcome["dynamo"] = first_seconds - outcome["compile"] - len(taken) * seconds["kernfuse"]
    outcome["bytes"] = {contender.name: contender.peak_bytes() for contender in (eager, ours)}
    if options.profile:
        print_profile(ours)
    return {"verdict": "right" if checked else "ran", **outcome}


def row(outcome: sweep.Outcome) -> list[str]:
    cells = [outcome["case"], outcome["verdict"]]
    if "seconds" not in outcome:
        return [*cells, outcome["detail"]]
    for name in "eager", "inductor", "onnx", "kernfuse":
        seconds = outcome["seconds"].get(name)
        cells.append(f"{seconds * 1e3:.0f}" if seconds else "")
        if seconds and "generate" in outcome["case"]:
            cells[-1] += f" ({NEW_TOKENS / seconds:.1f} tokens/s)"
    cells.append(f"{speedup(outcome['seconds']):.2f}")
    cells += [f"{outcome['bytes'][name] / 2**20:.0f}" for name in ("eager", "kernfuse")]
    cells += [f"{outcome['dynamo']:.1f}", f"{outcome['compile']:.2f}"]
    peer = outcome.get("inductor_compile")
    return cells + ([f"{peer:.1f}", f"{peer / outcome['compile']:.1f}"] if peer else ["", ""])


def call_overhead(clock: Clock) -> str:
    def f(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.relu(x * y + x)

    x, y, calls = torch.randn(64), torch.randn(64), 20000
    times: dict[Any, list[float]] = {f: [], kernfuse.jit(f, strict=True): []}
    for _ in range(9):
        for function, spent in times.items():
            began = clock()
            for _ in range(calls):
                function(x, y)
            spent.append((clock() - began) / calls * 1e6)
    eager, ours = map(median, times.values())
    return f"Three ops on 64 floats: jit {ours:.2f} us, eager {eager:.2f} us, {ours / eager:.2f}."


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.models",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    sweep.add_arguments(parser, timeout=3600)
    parser.add_argument("--no-inductor", action="store_true", help="the peer is then eager")
    parser.add_argument("--onnx", action="store_true", help="also time ONNX Runtime in inference")
    parser.add_argument("--speed-only", action="store_true", help="do not follow training's losses")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--tiny", action="store_true", help="the tests' configurations")
    parser.add_argument("--profile", action="store_true", help="print our slowest kernels")
    parser.add_argument("--rounds", type=int, default=7, help="of timing (default 7)")
    options = parser.parse_args()
    restart_with({})
    recorded = "device", "no_inductor", "onnx", "speed_only", "cpu_time", "tiny"
    settings = {name: getattr(options, name) for name in recorded}
    settings["machine"] = machine.description()
    if options.cpu_time:
        torch._inductor.config.compile_threads = 1

    print(f"{machine.description()}\n")
    header = ["model", "verdict", "eager ms", "Inductor ms", "ONNX Runtime ms", "our ms"]
    header += [
        "speed-up",
        "eager MiB",
        "our MiB",
        "Dynamo s",
        "our compile s",
        "Inductor's s",
        "ratio",
    ]
    print(f"| {' | '.join(header)} |\n|---|---|{'--:|' * (len(header) - 2)}", flush=True)
    speedups: dict[bool, list[float]] = {False: [], True: []}
    failed = False
    for problem in PROBLEMS:  # Each has a new process, with nothing compiled.
        case = {problem.name: functools.partial(in_cold_cache, problem, options)}
        for outcome in sweep.run(case, settings, options):
            print(f"| {' | '.join(row(outcome))} |", flush=True)
            failed |= outcome["verdict"] in sweep.FAILURES
            speedups[problem.trains] += (
                [speedup(outcome["seconds"])] if "seconds" in outcome else []
            )
    print()
    for trains, name, target in (False, "Inference", 1.15), (True, "Training", 1.05):
        if found := speedups[trains]:
            print(
                f"{name}: geomean {geometric_mean(found):.2f} (target {target}), "
                f"least {min(found):.2f} (target 0.95)."
            )
    print(call_overhead(time.process_time), "The target is under 0.5.")
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
