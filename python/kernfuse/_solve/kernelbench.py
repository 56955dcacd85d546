"""A KernelBench problem as a model_new.py."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.nn.utils.stateless import _reparametrize_module

from kernfuse._errors import UnsupportedError
from kernfuse._export import order
from kernfuse._export.alike import computes_alike
from kernfuse._export.forms import Case, Form, Signature, form_for, forms_for_ones, stands_for
from kernfuse._problems.kernelbench import BenchProblem
from kernfuse._problems.settings import assigned, holdings, noting_settings
from kernfuse._solve.model_text import Call, attribute, model_text
from kernfuse._torch.trace import SEED, argument_names

# What it needs of shared memory, every GPU from sm_80 on has.
ARCH = "sm_89"
_OWN = "self."
_TRAINING = "self.training"
_MOST_OPEN_IN_WEIGHTS = 16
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


def _weights(model: Any) -> dict[str, torch.Tensor]:
    return dict([*model.named_parameters(), *model.named_buffers()])


class _Forward:
    """The model's `forward`, whose last arguments are whether it is training, and its weights."""

    def __init__(self, model: Any) -> None:
        self.__self__, self._paths = model, list(_weights(model))

    def __call__(self, *args: Any) -> Any:
        model, count = self.__self__, len(args) - len(self._paths) - 1
        weights = dict(zip(self._paths, args[count + 1 :], strict=True))
        modes = [(part, part.training) for part in model.modules()]
        try:
            with _reparametrize_module(model if args[count] else model.eval(), weights, True):
                before = holdings(model)
                results = model(*args[:count])
                self._refuse_state(before)
            return results
        finally:
            for part, training in modes:
                part.training = training

    def _refuse_state(self, before: dict[str, list[Any]]) -> None:
        """Tracing itself refuses a plain tensor that is both read and replaced."""
        for path in assigned(before, self.__self__):
            if path in self._paths or not any(map(torch.is_tensor, before.get(path, ()))):
                code = self.__self__.forward.__code__
                raise UnsupportedError(
                    f"{code.co_filename}:{code.co_firstlineno}: `forward` assigns to self.{path}, "
                    "which a solution cannot repeat: update a buffer in place, as with copy_()"
                )


def _signature(model: Any, inputs: dict[str, Any]) -> tuple[Signature, Case]:
    for name, value in inputs.items():
        if not isinstance(value, torch.Tensor) and type(value) not in _NUMBERS:
            raise UnsupportedError(f"the input '{name}' is neither a tensor nor a number")
    inputs = inputs | {_TRAINING: True} | {_OWN + path: x for path, x in _weights(model).items()}
    tensors = {name: x for name, x in inputs.items() if isinstance(x, torch.Tensor)}

    def shapes(known: Mapping[str, Any]) -> list[Any]:
        return [
            [known[f"{name}.shape[{d}]"] for d in range(x.dim())] if name in tensors else None
            for name, x in inputs.items()
        ]

    dtypes = {name: x.dtype if name in tensors else _NUMBERS[type(x)] for name, x in inputs.items()}
    sizes = {f"{n}.shape[{d}]": size for n, x in tensors.items() for d, size in enumerate(x.shape)}
    numbers = {name: x for name, x in inputs.items() if name not in tensors}
    return Signature(_Forward(model), dtypes, shapes, keeps=lambda _: False), Case(sizes, numbers)


def _open_forms(signature: Signature, case: Case) -> list[Form]:
    """With as many sizes open as can be traced: all but a convolution's window, or else those of
    the inputs, or else the first of each input."""
    weights = {name for name in case.sizes if name.startswith(_OWN)}
    windows = {name for name in weights if not name.endswith(("[0]", "[1]"))}
    choices = [windows] * (0 < len(weights - windows) <= _MOST_OPEN_IN_WEIGHTS) + [weights]
    choices.append(weights | {name for name in case.sizes if not name.endswith("[0]")})
    for fixed in choices:
        with suppress(UnsupportedError):
            form = form_for(signature, case, fixed)
            return [*forms_for_ones(form, []), form]
    return []


def _is_seeded(form: Form) -> bool:
    return any(p.name == SEED for p in form.traced.parameters)


def _functions(exact: Form, outputs: list[str]) -> list[order.Function]:
    """The evaluator never leaves training mode. Evaluation mode gets the fast kernels too only
    where it is the one way to compare results."""
    signature, case = exact.signature, exact.case
    resting = Case(case.sizes, {**case.numbers, _TRAINING: False})
    modes = {"train": exact, "eval": form_for(signature, resting, set(case.sizes))}
    opened = {mode: _open_forms(signature, form.case) for mode, form in modes.items()}
    is_one = computes_alike(*modes.values()) and len(opened["train"]) == len(opened["eval"])
    if is_one := is_one and all(map(stands_for, *opened.values())):
        del modes["eval"]
    functions = []
    for mode, form in modes.items():
        others = opened[mode]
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
    model, examples = _model(problem), problem.meta_inputs()
    inputs = dict(zip(argument_names(model, len(examples)), examples, strict=True))
    signature, case = _signature(model, inputs)
    with noting_settings(model) as settings:
        exact = form_for(signature, case, set(case.sizes))
        several = isinstance(exact.traced.results, (tuple, list))
        results = exact.traced.results if several else [exact.traced.results]
        if not all(map(torch.is_tensor, results)):
            raise UnsupportedError(f"{problem.path}: `forward` must return a tensor, or several")
        functions = _functions(exact, [f"output {at}" for at in range(len(results))])
    binding = [
        order.bound(n, dtype, n not in case.numbers) for n, dtype in signature.dtypes.items()
    ]
    arguments = [_TRAINING, *map(attribute, _weights(model))]
    if any(_is_seeded(function.form) for function in functions):
        binding.append(order.bound(SEED, torch.float64, is_tensor=False))
        arguments.append('float(torch.randint(1 << 53, (), device="cpu"))')
    report = order.place_order(functions, arch=arch or ARCH, binding=binding, allocates=True)
    call = Call(list(inputs), arguments, several)
    return model_text(problem, report.pop("files"), call, model, settings), report
