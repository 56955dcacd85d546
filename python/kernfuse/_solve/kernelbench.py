"""A KernelBench problem as a model_new.py."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from kernfuse._errors import UnsupportedError
from kernfuse._export import order
from kernfuse._export.forms import Case, Form, Signature, computes_alike, form_for, forms_for_ones
from kernfuse._problems.kernelbench import BenchProblem
from kernfuse._solve.model_text import attribute, model_text
from kernfuse._torch.trace import SEED, argument_names

# What it needs of shared memory, every GPU from sm_80 on has.
ARCH = "sm_89"
_TRAINING = "self.training"
_FEW_WEIGHTS = 1 << 20
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}


def _model(problem: BenchProblem) -> Any:
    """Only the shapes of parameters and buffers matter, so large ones get no values."""
    with suppress(Exception):
        with torch.device("meta"):
            model = problem.model()
        attributes = (value for part in model.modules() for value in vars(part).values())
        weights = [weight for _, weight in model.named_parameters(remove_duplicate=False)]
        plain = len(weights) == len(set(weights)) and not any(map(torch.is_tensor, attributes))
        if plain and sum(weight.numel() for weight in weights) > _FEW_WEIGHTS:
            return model.to_empty(device="cpu")
    return problem.model()


class _InMode:
    """The model's `forward`, with whether it is training as a last argument."""

    def __init__(self, model: Any) -> None:
        self.__self__ = model

    def __call__(self, *args: Any) -> Any:
        modes = [(part, part.training) for part in self.__self__.modules()]
        try:
            return (self.__self__ if args[-1] else self.__self__.eval())(*args[:-1])
        finally:
            for part, training in modes:
                part.training = training


def _signature(model: Any, inputs: dict[str, Any]) -> tuple[Signature, Case]:
    for name, value in inputs.items():
        if not isinstance(value, torch.Tensor) and type(value) not in _NUMBERS:
            raise UnsupportedError(f"the input '{name}' is neither a tensor nor a number")
    tensors = {name: x for name, x in inputs.items() if isinstance(x, torch.Tensor)}

    def shapes(known: Mapping[str, Any]) -> list[Any]:
        return [
            [known[f"{name}.shape[{d}]"] for d in range(x.dim())] if name in tensors else None
            for name, x in inputs.items()
        ]

    state = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    dtypes = {name: x.dtype if name in tensors else _NUMBERS[type(x)] for name, x in inputs.items()}
    sizes = {f"{n}.shape[{d}]": size for n, x in tensors.items() for d, size in enumerate(x.shape)}
    numbers = {name: x for name, x in inputs.items() if name not in tensors}
    return Signature(_InMode(model), dtypes, shapes, lambda p: id(p.value) in state), Case(
        sizes, numbers
    )


def _open_forms(signature: Signature, case: Case) -> list[Form]:
    """With every size open if that can be traced, or else the first of each input."""
    for fixed in (set(), {name for name in case.sizes if not name.endswith("[0]")}):
        with suppress(UnsupportedError):
            form = form_for(signature, case, fixed)
            return [*forms_for_ones(form, []), form]
    return []


def _exact_form(problem: BenchProblem, model: Any) -> Form:
    examples = problem.meta_inputs()
    inputs = dict(zip(argument_names(model, len(examples)), examples, strict=True))
    signature, case = _signature(model, inputs | {_TRAINING: True})
    return form_for(signature, case, set(case.sizes))


def _is_seeded(form: Form) -> bool:
    return any(p.name == SEED for p in form.traced.parameters)


def _functions(exact: Form, outputs: list[str]) -> list[order.Function]:
    """The evaluator never leaves training mode. Evaluation mode gets the fast kernels too only
    where it is the one way to compare results."""
    signature, case = exact.signature, exact.case
    resting = Case(case.sizes, {**case.numbers, _TRAINING: False})
    modes = {"train": exact, "eval": form_for(signature, resting, set(case.sizes))}
    if is_one := computes_alike(*modes.values()):
        del modes["eval"]
    functions = []
    for mode, form in modes.items():
        others = _open_forms(signature, form.case)
        if form is exact or _is_seeded(exact) or not others:
            coverage = order.FOR_THE_CALLS if others else order.FOR_ALL_CALLS
            functions.append(order.Function(f"{mode}_exact", form, outputs, coverage))
        for at, other in enumerate(others):
            functions.append(order.Function(f"{mode}_any{at}", other, outputs, order.FOR_ANY_CALL))
    for function in functions if is_one else ():
        function.form.pinned -= {_TRAINING}
    return functions


def solve(problem: BenchProblem, arch: str | None) -> tuple[str, dict[str, Any]]:
    """Returns the file's text, and the exporter's report."""
    problem.keep_integers = True
    if not all(x.is_floating_point() for x in problem.meta_inputs() if torch.is_tensor(x)):
        problem.keep_integers = False
        # The evaluator casts class indices to floats too, which no model takes.
        problem.keep_integers = not problem.runs()
    model = _model(problem)
    exact = _exact_form(problem, model)
    results = exact.traced.results
    several = isinstance(results, (tuple, list))
    if not all(map(torch.is_tensor, results if several else [results])):
        raise UnsupportedError(f"{problem.path}: `forward` must return a tensor, or several")
    functions = _functions(exact, [f"output {at}" for at in range(len(results) if several else 1)])
    dtypes, numbers = exact.signature.dtypes, exact.case.numbers
    binding = [order.bound(name, dtype, name not in numbers) for name, dtype in dtypes.items()]
    arguments = list(dtypes)
    if any(_is_seeded(function.form) for function in functions):
        binding.append(order.bound(SEED, torch.float64, is_tensor=False))
        arguments.append('float(torch.randint(1 << 53, (), device="cpu"))')
    paths = {id(x): name for name, x in (*model.named_parameters(), *model.named_buffers())}
    used = (p for function in functions for p in function.form.traced.parameters)
    for name, weight in {p.name: p.value for p in used if id(p.value) in paths}.items():
        binding.append(order.bound(name, weight.dtype))
        arguments.append(attribute(paths[id(weight)]))
    report = order.place_order(functions, arch=arch or ARCH, binding=binding, allocates=True)
    return model_text(problem, report.pop("files"), list(dtypes)[:-1], arguments, several), report
