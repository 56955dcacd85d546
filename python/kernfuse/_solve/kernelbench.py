"""A KernelBench problem as a model_new.py."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from kernfuse._errors import UnsupportedError
from kernfuse._export import order
from kernfuse._export.forms import Case, Form, Signature, form_for, forms_for_ones
from kernfuse._problems.kernelbench import BenchProblem
from kernfuse._solve.model_text import model_text
from kernfuse._torch.trace import argument_names

# What it needs of shared memory, every GPU from sm_80 on has.
ARCH = "sm_89"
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
    return Signature(model, dtypes, shapes, lambda p: id(p.value) in state), Case(sizes, numbers)


def _open_forms(signature: Signature, case: Case) -> list[Form]:
    """With every size open if that can be traced, or else the first of each input."""
    for fixed in (set(), {name for name in case.sizes if not name.endswith("[0]")}):
        with suppress(UnsupportedError):
            form = form_for(signature, case, fixed)
            return [*forms_for_ones(form, []), form]
    return []


def solve(problem: BenchProblem, arch: str | None) -> tuple[str, dict[str, Any]]:
    """Returns the file's text, and the exporter's report."""
    model, examples = _model(problem), problem.meta_inputs()
    inputs = dict(zip(argument_names(model, len(examples)), examples, strict=True))
    signature, case = _signature(model, inputs)
    exact, others = form_for(signature, case, set(case.sizes)), _open_forms(signature, case)
    results = exact.traced.results
    several = isinstance(results, (tuple, list))
    if not all(map(torch.is_tensor, results if several else [results])):
        raise UnsupportedError(f"{problem.path}: `forward` must return a tensor, or several")
    outputs = [f"output {at}" for at in range(len(results) if several else 1)]
    first = order.FOR_THE_CALLS if others else order.FOR_ALL_CALLS
    functions = [order.Function("exact", exact, outputs, first)]
    functions += (
        order.Function(f"any{at}", form, outputs, order.FOR_ANY_CALL)
        for at, form in enumerate(others)
    )
    state = {
        p.name: p.value
        for function in functions
        for p in function.form.traced.parameters
        if p.position is None and isinstance(p.value, torch.Tensor)
    }
    binding = [
        order.bound(n, dtype, n not in case.numbers) for n, dtype in signature.dtypes.items()
    ]
    binding += (order.bound(name, tensor.dtype) for name, tensor in state.items())
    report = order.place_order(functions, arch=arch or ARCH, binding=binding, allocates=True)
    named = (*model.named_parameters(), *model.named_buffers())
    paths = {id(tensor): name for name, tensor in named}
    weights = [paths[id(tensor)] for tensor in state.values()]
    return model_text(problem, report.pop("files"), list(inputs), weights, several), report
