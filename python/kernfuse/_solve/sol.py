"""A SOL-ExecBench problem as a solution.json."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from kernfuse._errors import BadInputError, UnsupportedError
from kernfuse._export.forms import Case, Signature, forms_for
from kernfuse._export.order import Function, bound, place_order
from kernfuse._problems.sol import SolProblem, Workload
from kernfuse._torch.builder import dtype_code

ARCH = "sm_100"


def _open_axes(problem: SolProblem) -> list[str]:
    """The axes that a call's shapes give. An expression is one if its own axes are not."""
    seen = {axis for spec in problem.inputs.values() for axis in spec.shape or ()}
    hidden = set(problem.variables) - seen
    for name, text in problem.expressions.items():
        if hidden & set(re.findall(r"\w+", text)):
            hidden.add(name)
    return [a for a in problem.definition["axes"] if a in seen & {*problem.variables, *hidden}]


def _case(problem: SolProblem, workload: Workload, axes: list[str]) -> Case:
    sizes, numbers = problem.sizes(workload.axes), {}
    for name, spec in problem.inputs.items():
        if spec.shape is None:
            kind = (
                float if spec.dtype.is_floating_point else bool if spec.dtype == torch.bool else int
            )
            numbers[name] = kind(workload.inputs.get(name, {}).get("value", sizes.get(name, 2)))
    return Case({axis: sizes[axis] for axis in axes}, numbers)


def _signature(problem: SolProblem) -> Signature:
    def shapes(known: Mapping[str, Any]) -> list[Any]:
        sizes = {**problem.sizes({**problem.workloads[0].axes, **known}), **known}
        specs = problem.inputs.values()
        return [None if spec.shape is None else problem.shape(spec, sizes) for spec in specs]

    def run(*args: Any) -> list[torch.Tensor]:
        # Only outputs are judged, so what the reference does to its inputs is left out.
        copies = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args]
        results = zip(
            problem.results(problem.reference(*copies)), problem.outputs.values(), strict=True
        )
        return [result.to(spec.dtype) for result, spec in results]

    dtypes = {name: spec.dtype for name, spec in problem.inputs.items()}
    return Signature(run, dtypes, shapes, keeps=lambda _: False, seeded=False)


def solve(problem: SolProblem, arch: str | None, author: str) -> tuple[str, dict[str, Any]]:
    """Returns the file's text, and the exporter's report."""
    for name, spec in (problem.inputs | problem.outputs).items():
        try:
            dtype_code(spec.dtype)
        except UnsupportedError as error:
            raise UnsupportedError(f"{problem.path}: '{name}': {error}") from None
    axes = _open_axes(problem)
    cases = [_case(problem, workload, axes) for workload in problem.workloads]
    forms = forms_for(_signature(problem), cases)
    for workload, case in zip(problem.workloads, cases, strict=True):
        shapes = next(filter(None, (form.output_shapes(case) for form in forms)), [])
        for (name, spec), shape in zip(problem.outputs.items(), shapes, strict=True):
            if shape != (wanted := list(problem.shape(spec, problem.sizes(workload.axes)))):
                raise BadInputError(
                    f"{problem.path}: the reference gives '{name}' the shape {shape}, and the "
                    f"definition {wanted}"
                )
    if problem.invented:  # Their sizes say nothing, so the largest plausible ones come first.
        for form in forms:
            large = Case(dict.fromkeys(axes, 64) | dict.fromkeys(axes[:1], 4096), form.case.numbers)
            form.calls[:0] = [large] if form.accepts(large) else []
    outputs = [f"{name} (output)" if name in problem.inputs else name for name in problem.outputs]
    binding = [bound(n, spec.dtype, spec.shape is not None) for n, spec in problem.inputs.items()]
    binding += map(bound, outputs, (spec.dtype for spec in problem.outputs.values()))
    functions = [Function(f"form{at}", form, outputs) for at, form in enumerate(forms)]
    report = place_order(
        functions, arch=arch or ARCH, binding=binding, definition=problem.name, author=author
    )
    del report["files"]
    return report.pop("solution"), report
