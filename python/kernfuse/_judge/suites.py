"""A submission under `kernfuse.check`, whose suites vary shapes as well as values."""

from __future__ import annotations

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

# Which suites run, by the products and elements of the smallest case. Each list costs far less.
_TIERS = {
    2e5: {"skip": ["size-0", "extremes", "large-shape"]},
    5e6: {
        "suites": ["aligned", "misaligned", "size-1", "sweep", "large", "small", "spikes", "ties"]
    },
    3e7: {"suites": ["given"]},
}


def run_suites(
    task: Task, submission: ModelNew | Solution, device: Device, effort: Effort, coverage: Any
) -> None:
    function, inputs = submission.function(task, OWN), task.inputs(OWN)
    with device.own_time("preparing the suites"):
        reference = task.model() if isinstance(task, BenchTask) else _of_solution(task)
        with torch.no_grad(), work.Meter() as meter:
            reference(*map(memory.copy_of, inputs))
    size = meter.products + meter.cost
    chosen: Any = next((tier for most, tier in _TIERS.items() if size <= most), None)
    if chosen is None:
        raise Finding("unsupported", "too-large", "its fixed sizes are too large for the oracle")
    findings: list[Finding] = []

    def candidate(*values: Any) -> Any:
        try:
            with torch.utils._python_dispatch._disable_current_modes():
                given = device.place(list(values), task.input_names, None)
                call = device.call(function, given, list(values), effort)
                for i in call.changed:
                    values[i].copy_(given[i])
                states = [machine.states_of(x) for x in call.outputs or ()]
                if call.outputs is None or any(s and s.are_unknown().any() for s in states):
                    raise Finding("unsupported", "too-large", "a case is too large to simulate")
                return [x.cpu() for x in call.outputs]
        except Finding as finding:
            findings.append(finding)
            raise

    options = _options(task)
    try:
        with device.own_time("running the suites"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            report = check(candidate, reference, *inputs, **options, **chosen)
    except CheckError as error:
        coverage["cases"] = error.report["cases"]
        raise next(
            iter(findings), Finding("wrong", "suite", str(error).partition("\n")[2])
        ) from None
    except Error as error:
        raise Finding("unsupported", "suite", f"the checker cannot take it: {error}") from None
    coverage["cases"] = report["cases"]


def _of_solution(task: Any) -> Any:
    def reference(*inputs: Any) -> Any:
        return task.problem.results(task.problem.reference(*inputs))

    return reference


def _options(task: Task) -> dict[str, Any]:
    """Sizes that the problem does not let vary stay as they are."""
    rule = {"atol": task.tolerance.max_atol, "rtol": task.tolerance.max_rtol}
    if not isinstance(task, SolTask):
        return {**rule, "rule": "kernelbench"}
    inputs = task.inputs(OWN)
    fixed = [
        f"arg{i}.shape[{dim}]"
        for i, spec in enumerate(task.problem.inputs.values())
        for dim, axis in enumerate(spec.shape or ())
        if axis not in task.problem.variables and inputs[i].shape[dim] > 1
    ]
    return {**rule, "rule": "sol", "fixed": fixed}
