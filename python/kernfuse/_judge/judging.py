"""From a submission to its verdict. This changes the process for good, so isolate.py runs it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kernfuse._errors import BadInputError
from kernfuse._judge.compare import AS_IF_UNWRITTEN
from kernfuse._judge.devices import Device, Effort
from kernfuse._judge.disguise import WithoutGpu
from kernfuse._judge.gpu import Gpu
from kernfuse._judge.simulated import Simulated, readable
from kernfuse._judge.tasks import BenchTask, ModelNew, SolTask, Solution, Task
from kernfuse._judge.trial import Trial, whole_work
from kernfuse._judge.values import OWN
from kernfuse._judge.verdict import Finding, Verdict
from kernfuse._problems import BenchProblem, read_problem
from kernfuse._problems.sol import MissingDataError
from kernfuse._problems.source import read_text

_SAMPLE = Effort(launch=400_000, block=8_000_000, call=2_000_000, torch=8e9)
_IN_FULL = Effort(launch=8_000_000, block=8_000_000, call=24_000_000, torch=8e9)
_PROBE = _SAMPLE._replace(launch=100_000)
_SMALL_WORK, _WORK_FOR_SUITES = 6_000_000, 1_200_000  # warp instructions of a call
_FURTHER_COST = 6e9  # of all the cases after each shape's first, in the units of work.cost
_SMALL_PRODUCTS, _PRODUCTS_FOR_SUITES = 2e7, 4e6
_WORKLOADS_AT_FULL_EFFORT = 8
_TOO_LONG = "a block was still running at the end of its budget, and may or may not end"
_GUARDED: tuple[Any, ...] = (torch, torch.nn.functional, torch.Tensor, torch.cuda)


@dataclass
class Job:
    problem: str
    kernel: str  # a path, or with `text` only a name
    text: str | None = None
    precision: str = "fp32"
    device: str | None = None
    suites: bool = False
    any_shape: bool = False  # whether a failure at other shapes counts
    store: str | None = None  # a folder for the references of a batch
    arch: str | None = None  # the chip to build for, if not the one that the flags name


class Judging:
    def __init__(self, job: Job, folder: Path, tell: Callable[[str, Any], None]):
        self._job, self._folder, self._tell = job, folder, tell
        self._store = Path(job.store) if job.store else None
        self._trials: list[Trial] = []
        self._others: list[dict[str, Any]] = []
        self._checked: set[str] = set()  # the kernels whose results were compared
        self._scale = 4 if job.any_shape else 1
        on_gpu = job.device != "sim" and torch.cuda.is_available()
        if job.device == "cuda" and not on_gpu:
            raise Finding("unsupported", "device", "there is no GPU that PyTorch can use")
        self._device: Device = (Gpu if on_gpu else Simulated)(self._own_time)
        self._device.arch = job.arch

    @contextlib.contextmanager
    def _own_time(self, doing: str) -> Iterator[None]:
        self._tell("phase", doing)
        try:
            yield
        finally:
            self._tell("phase", None)

    def verdict(self) -> Verdict:
        try:
            with WithoutGpu() if self._device.name == "sim" else contextlib.nullcontext():
                self._load()
                self._at_declared_shapes()
                # A crash from here on is one at other shapes.
                self._tell("verdict", self._concluded(self._conclusion()).as_json())
                self._at_other_shapes()
            return self._concluded(self._conclusion())
        except Finding as finding:
            return self._concluded(finding)

    def _load(self) -> None:
        job, device = self._job, self._device
        with self._own_time("reading the problem"):
            problem = read_problem(job.problem, job.precision)
        path = job.kernel
        text = read_text(Path(path)) if job.text is None else job.text
        if job.text is not None:  # Triton reads a kernel's source from its file.
            path = str(self._folder / Path(path).name)
            Path(path).write_text(text, encoding="utf-8", errors="replace")
        self._tasks: list[Task]
        self._loaded: Callable[[], ModelNew | Solution]
        device.files.append(path)
        if isinstance(problem, BenchProblem) != path.endswith(".py"):
            raise BadInputError(
                f"{job.kernel}: a KernelBench problem takes a .py, and a definition takes a .json"
            )
        if isinstance(problem, BenchProblem):
            self._tasks = [task := BenchTask(problem)]
            if task.has_dropout:
                device.notes.append("both models ran in evaluation mode, to turn dropout off")
            if "randint" in problem.source and not problem.runs():
                problem.keep_integers = True
                device.notes.append("integers were not cast, since the reference then fails")
            self._loaded = functools.partial(ModelNew, problem, text, path, device)
        else:
            self._tasks = [SolTask(problem, workload) for workload in problem.workloads]
            if problem.invented:
                device.notes.append("the problem has no workloads, so these were made up")
            self._loaded = functools.partial(Solution, text, job.kernel, self._folder, device)
        self._submission = self._loaded()
        device.is_loading = False
        self._check_tampering()

    def _check_tampering(self) -> None:
        """The reference runs in the same process, on the same PyTorch."""

        def is_submitted(value: Any) -> bool:
            code = value.__code__ if inspect.isfunction(value) else None
            return code is not None and code.co_filename in self._device.files

        layers = [x for x in vars(torch.nn).values() if isinstance(x, type)]
        for holder in (*_GUARDED, torch.cuda.Event, *layers):
            for name, value in list(vars(holder).items()):
                if is_submitted(value):
                    raise Finding("wrong", "tampering", f"it replaces {holder.__name__}.{name}")
        if any(is_submitted(getattr(t, "_target", None)) for t in threading.enumerate()):
            raise Finding("wrong", "tampering", "it leaves a thread running after it returns")

    def _at_declared_shapes(self) -> None:
        many = max(1, len(self._tasks) // _WORKLOADS_AT_FULL_EFFORT)
        effort = _SAMPLE._replace(launch=_SAMPLE.launch // many, block=_SAMPLE.block * self._scale)
        effort = effort._replace(disjoint=self._job.any_shape)  # as in our own exports
        failure = None
        for task in self._tasks:
            trial = Trial(task, self._submission, self._device, effort, self._store)
            try:
                self._trials.append(trial)
                trial.start(self._checked)
                self._checked |= trial.checked
                self._check_tampering()
                trial.time()
            except MissingDataError as error:
                self._trials.pop()
                self._device.notes.append(f"left out {task.label}: {error}")
            except Finding as finding:
                failure = failure or self._placed(finding, task)
                if trial.benchmark != "pass":  # Otherwise the benchmark's verdict needs them all.
                    break
            if len(self._tasks) > 1:
                trial.release()
        if failure or not self._trials:
            raise failure or Finding("unsupported", "data", self._device.notes[-1])
        # Of the shapes that choose the same kernels, the one with the most coverage for its cost.
        ranked = sorted(self._trials, key=lambda trial: trial.compared / (trial.cost + 5e7))
        chosen = {trial.kernels: trial for trial in ranked}.values()
        for trial in chosen:
            try:
                trial.vary(_FURTHER_COST / len(chosen))
            except Finding as finding:
                raise self._placed(finding, trial.task) from None
            trial.release()
        self._check_tampering()

    def _placed(self, finding: Finding, task: Task) -> Finding:
        if len(self._tasks) > 1:
            finding.explanation = f"at {task.label}: {finding.explanation}"
        return finding

    def _at_other_shapes(self) -> None:
        job, has_gap = self._job, not all(trial.compared for trial in self._trials)
        scale = self._scale**2 if self._unchecked() else self._scale
        effort = _IN_FULL._replace(
            launch=_IN_FULL.launch * scale,
            block=_IN_FULL.block * self._scale**2,
            call=_IN_FULL.call * scale,
        )
        seems_short = any(trial.shortfall for trial in self._trials)
        if isinstance(self._tasks[0], SolTask) and not (has_gap or seems_short or job.suites):
            return  # Its workloads are its other shapes.
        if has_gap or job.any_shape:  # Blocks that were left out leave its own state unknown.
            self._submission = self._loaded()
        smaller = self._trials[0].task.smaller(
            _PRODUCTS_FOR_SUITES if job.suites else _SMALL_PRODUCTS
        )
        last = self._trials[0].task
        while (task := self._next(smaller)) is not None:
            task = self._affordable(task, _SMALL_WORK)
            trial = Trial(task, self._submission, self._device, effort, self._store)
            with self._apart(trial.coverage):
                self._start_other(trial)
                trial.vary(_FURTHER_COST if has_gap or job.any_shape else 0)
                if not trial.compared and trial.was_too_long:
                    raise Finding("unsupported", "too-large", _TOO_LONG)
                if not trial.compared:
                    raise Finding("unsupported", "too-large", "no element could be compared")
                self._checked |= trial.checked
            last = task
            verdict = trial.coverage["verdict"]
            if verdict == "pass" or (job.any_shape and verdict != "unsupported"):
                break
        if job.suites and all(other["verdict"] == "pass" for other in self._others[-1:]):
            from kernfuse._judge.suites import run_suites

            with self._apart(coverage := {"shape": "the checker's suites", "cases": 0}):
                last = self._affordable(last, _WORK_FOR_SUITES) if self._others else last
                run_suites(last, self._submission, self._device, effort, coverage)

    def _affordable(self, task: Task, most: int) -> Task:
        """Kernels for any shape may take many instructions for few elements."""
        if not self._job.any_shape or self._device.name != "sim":
            return task
        with contextlib.suppress(Finding):  # The trial will find it again.
            while self._work_at(task) > most:
                with self._own_time("shrinking the problem"):
                    smaller = task.smaller_still()
                if not smaller:
                    break
                task = smaller
        return task

    def _work_at(self, task: Task) -> float:
        function, given = self._submission.function(task, OWN), task.inputs(OWN)
        inputs = self._device.place(given, task.input_names, None)
        return sum(
            map(whole_work, self._device.call(function, inputs, given, _PROBE).launches or ())
        )

    def _start_other(self, trial: Trial) -> None:
        """Even a solution for any shape may refuse other weights."""
        try:
            trial.start()
        except Finding as found:
            if found.reason == "exception" and trial.task.has_other_weights(self._tasks[0]):
                raise Finding("unsupported", "weights", f"it refuses them: {found}") from None
            raise

    def _next(self, smaller: Iterator[Task]) -> Task | None:
        with self._own_time("shrinking the problem"), contextlib.suppress(Exception):
            return next(smaller, None)  # The problem may not work at any other size.
        return None

    @contextlib.contextmanager
    def _apart(self, coverage: dict[str, Any]) -> Iterator[None]:
        try:
            yield
            coverage |= {"verdict": "pass", "reason": "", "explanation": ""}
        except Finding as found:
            coverage |= {
                "verdict": found.verdict,
                "reason": found.reason,
                "explanation": str(found),
            }
        self._others.append(coverage)

    def _unchecked(self) -> list[str]:
        """Kernels of the declared shapes that had no part in any comparison, at any shape."""
        launched = dict.fromkeys(kernel for trial in self._trials for kernel in trial.kernels)
        return [kernel for kernel in launched if kernel not in self._checked]

    def _confirmed_shortfall(self) -> Finding | None:
        """A grid that seems too small at a declared shape, and is seen to be at a smaller one."""
        for trial, other in itertools.product(self._trials, self._others):
            if not (short := trial.shortfall):
                continue
            as_zeros = AS_IF_UNWRITTEN in other["explanation"] and not short.may_be_zeros
            if as_zeros or (other["verdict"], other["reason"]) == ("wrong", "unwritten"):
                trial.benchmark = None  # Its rule would see elements that were not compared.
                said = f"{short.explanation}; and at {other['shape']}, {other['explanation']}"
                return self._placed(Finding("wrong", "unwritten", said), trial.task)
        return None

    def _conclusion(self) -> Finding:
        """For a submission that has not failed at the declared shapes."""
        done = sum(trial.compared for trial in self._trials)
        total = sum(trial.coverage.get("elements", 1) for trial in self._trials)
        others = [other for other in self._others if other["verdict"] != "unsupported"]
        last = others[-1] if others else None
        failed = last if last and last["verdict"] != "pass" else None
        if failed and self._job.any_shape:
            said = f"at {failed['shape']}: {failed['explanation']}"
            return Finding(failed["verdict"], failed["reason"], said)
        if shortfall := self._confirmed_shortfall():
            return shortfall
        if done == total:
            return Finding("pass", "", "every element at the declared shapes is right")
        count, launched = len(self._unchecked()), len({k for t in self._trials for k in t.kernels})
        gap = f"; of the {launched} kernels that those launch, {count} had no result compared"
        gap *= bool(count)
        if done:
            share = f"{done:,} of {total:,} elements at the declared shapes"
            return Finding("pass", "sampled", f"{share} were compared, and are right{gap}")
        said = (
            "no element could be compared at the declared shapes, which are too large to simulate"
        )
        if any(other["verdict"] == "pass" and other.get("elements_compared") for other in others):
            return Finding("pass", "smaller", f"it is right at smaller shapes; {said}{gap}")
        if any(trial.was_too_long for trial in self._trials):
            said += f" ({_TOO_LONG})"
        if failed:
            said += f"; at smaller ones, which it need not take: {failed['explanation']}"
        return Finding("unsupported", "too-large", said)

    def _concluded(self, finding: Finding) -> Verdict:
        by_rule = {trial.benchmark for trial in self._trials}
        ran_all = by_rule == {"pass"} or (finding.verdict == "pass" and by_rule == {"pass", None})
        refused = finding.verdict == "compile_error" or finding.reason in (
            "exception",
            "bad-launch",
        )
        benchmark = "pass" if ran_all else "fail" if "fail" in by_rule or refused else None
        return Verdict(
            finding.verdict,
            finding.reason,
            finding.explanation,
            self._device.name,
            benchmark,
            [trial.coverage for trial in self._trials],
            self._others,
            list(dict.fromkeys(self._device.notes)),
            unchecked=list(map(readable, self._unchecked())),
        )
