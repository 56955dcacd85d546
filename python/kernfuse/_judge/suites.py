"""A submission under `kernfuse.check`, whose suites vary shapes as well as values."""

from __future__ import annotations

import copy
import functools
import math
import re
import warnings
from typing import Any

import torch

from kernfuse._check import check
from kernfuse._errors import CheckError, Error
from kernfuse._judge import machine, memory, work
from kernfuse._judge.devices import Device, Effort
from kernfuse._judge.tasks import BenchTask, ModelNew, SolTask, Solution, Task
from kernfuse._judge.values import OWN
from kernfuse._judge.verdict import Finding
from kernfuse._torch.trace import traced

# The first of these run if the oracle can take the smallest case at all, by its products and
# elements. What their cases cost decides which others do.
_MOST_SIZE, _MOST_SIZE_TO_VARY, _MOST_SIZE_FOR_ALL = 3e7, 5e6, 2e5
_FIRST = ["aligned", "misaligned", "size-1"]
_SECOND = ["sweep", "large", "small", "spikes", "ties"]
_NEVER = ["size-0", "extremes", "large-shape"]
_MOST_VARIED_WORK = 6_000_000  # warp instructions of a launch
_MOST_COST_FOR_SECOND, _MOST_COST_FOR_ALL = 3e8, 1e7  # of a case, in the units of work.cost


def run_suites(
    task: Task, submission: ModelNew | Solution, device: Device, effort: Effort, coverage: Any
) -> None:
    if task.has_state:
        raise Finding("unsupported", "suite", "the checker takes no reference that keeps state")
    inputs = task.inputs(OWN)
    with device.own_time("preparing the suites"):
        reference = (
            _without_statistics(task.model()) if isinstance(task, BenchTask) else _of_solution(task)
        )
        with torch.no_grad(), work.Meter() as meter:
            reference(*map(memory.copy_of, inputs))
    size = meter.products + meter.cost
    if size > _MOST_SIZE:
        raise Finding("unsupported", "too-large", "its fixed sizes are too large for the oracle")
    findings: list[Finding] = []
    costs: list[float] = []

    def candidate(function: Any, effort: Effort, *values: Any) -> Any:
        if findings and findings[0].verdict == "unsupported":  # It is not worth shrinking.
            raise findings[0]
        try:
            with torch.utils._python_dispatch._disable_current_modes():
                given = device.place(list(values), task.input_names, None)
                call = device.call(function, given, list(values), effort)
                costs.append(call.cost)
                for i in call.changed:
                    values[i].copy_(given[i])
                states = [machine.states_of(x) for x in call.outputs or ()]
                if call.outputs is None or any(s and s.are_unknown().any() for s in states):
                    raise Finding("unsupported", "too-large", "a case is too large to simulate")
                return [x.cpu() for x in call.outputs]
        except Finding as finding:
            findings.append(finding)
            raise

    options: dict[str, Any] = {"atol": task.tolerance.max_atol, "rtol": task.tolerance.max_rtol}
    options["rule"] = "sol" if isinstance(task, SolTask) else "kernelbench"

    def run(most: Effort, **chosen: Any) -> float:
        """Returns what a case cost on average."""
        costs.clear()
        function = submission.function(task, OWN)  # A case too large leaves its state unknown.
        try:
            with device.own_time("running the suites"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if isinstance(task, SolTask) and "fixed" not in options:
                    options["fixed"] = _fixed(task, traced(reference, inputs).sizes)
                report = check(
                    functools.partial(candidate, function, most),
                    reference,
                    *inputs,
                    **(options | chosen),
                )
        except CheckError as error:
            coverage["cases"] += error.report["cases"]
            raise next(
                iter(findings), Finding("wrong", "suite", str(error).partition("\n")[2])
            ) from None
        except Error as error:
            raise Finding("unsupported", "suite", f"the checker cannot take it: {error}") from None
        coverage["cases"] += report["cases"]
        coverage["suites"] = [*coverage.get("suites", ()), *(x["name"] for x in report["suites"])]
        return sum(costs) / max(len(costs), 1)

    def run_varied(**chosen: Any) -> float:
        """At sizes of the checker's choosing, which may be too large."""
        try:
            return run(effort._replace(launch=_MOST_VARIED_WORK), **chosen)
        except Finding as finding:
            if finding.reason != "too-large":
                raise
            findings.clear()
            return math.inf

    cost = run_varied(suites=_FIRST) if size <= _MOST_SIZE_TO_VARY else math.inf
    if size <= _MOST_SIZE_FOR_ALL and cost <= _MOST_COST_FOR_ALL:
        cost = run_varied(skip=_FIRST + _NEVER)
    elif cost <= _MOST_COST_FOR_SECOND:
        cost = run_varied(suites=_SECOND)
    else:
        cost = math.inf
    if cost == math.inf:
        cost = run(effort, suites=["given"])
        if cost <= _MOST_COST_FOR_SECOND and size <= _MOST_SIZE_TO_VARY:
            run(effort, suites=_SECOND, fixed=True)


def _without_statistics(model: Any) -> Any:
    """The checker takes no reference that updates itself. In training, no result uses these."""
    if any(part.training and hasattr(part, "running_mean") for part in model.modules()):
        model = copy.deepcopy(model)
    for part in model.modules():
        if part.training and isinstance(part, torch.nn.modules.batchnorm._NormBase):
            part.track_running_stats, part.running_mean, part.running_var = False, None, None
    return model


def _of_solution(task: Any) -> Any:
    def reference(*inputs: Any) -> Any:
        # Only outputs are judged, so what the reference does to its inputs is left out.
        copies = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
        return task.problem.results(task.problem.reference(*copies))

    return reference


def _fixed(task: SolTask, open_sizes: dict[str, str]) -> list[str]:
    """The checker knows only the reference. Sizes that just the definition fixes, or ties to
    others, stay as they are."""
    problem = task.problem
    axes = {
        f"arg{i}.shape[{dim}]": axis
        for i, spec in enumerate(problem.inputs.values())
        for dim, axis in enumerate(spec.shape or ())
    }
    in_expressions = re.findall(r"\w+", " ".join(problem.expressions.values()))
    free = {
        axis
        for axis in set(problem.variables) - set(in_expressions)
        if len({open_sizes.get(name) for name in axes if axes[name] == axis}) == 1
    }
    return [name for name, axis in axes.items() if name in open_sizes and axis not in free]
