"""The functions of `kernfuse.export`, each as one form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from kernfuse import _native
from kernfuse._dtypes import OUTPUT
from kernfuse._errors import BadInputError, UnsupportedError
from kernfuse._export.forms import Case, Form, Signature, forms_for_ones, open_form_for
from kernfuse._export.order import Function
from kernfuse._torch.symbols import expression
from kernfuse._torch.trace import argument_names


class _OfTensors:
    """Takes only the tensors among a function's arguments, however they are nested."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.call = function
        self.__self__ = getattr(function, "__self__", function)
        named = dict(zip(argument_names(function, len(args)), args, strict=True))
        self.leaves, self.structure = pytree.tree_flatten_with_path(named)
        self.tensors = {
            path[0].key + pytree.keystr(path[1:]): leaf  # type: ignore[attr-defined]
            for path, leaf in self.leaves
            if isinstance(leaf, torch.Tensor)
        }

    def __call__(self, *tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for _, x in self.leaves]
        return self.call(*pytree.tree_unflatten(leaves, self.structure).values())


def _form(function: Callable[..., Any], args: Sequence[Any], sizes: Mapping[str, str]) -> Form:
    wrapper = _OfTensors(function, args)
    labels = {
        name: {f"{name}.shape[{dim}]": size for dim, size in enumerate(tensor.shape)}
        for name, tensor in wrapper.tensors.items()
    }
    values: dict[str, int] = {}
    for label, size in (pair for dims in labels.values() for pair in dims.items()):
        if label in sizes and values.setdefault(sizes[label], size) != size:
            raise BadInputError(f"'{sizes[label]}' is both {values[sizes[label]]} and {size}")
    if clash := set(values) & set(labels):
        raise BadInputError(f"'{min(clash)}' names both a size and an argument")

    def shapes(known: Mapping[str, Any]) -> list[Any]:
        return [
            [known[sizes[label]] if label in sizes else size for label, size in dims.items()]
            for dims in labels.values()
        ]

    dtypes = {name: tensor.dtype for name, tensor in wrapper.tensors.items()}
    case = Case(values, {})
    form = open_form_for(Signature(wrapper, dtypes, shapes, lambda _: True), case)
    if fixed := [name for name in values if isinstance(expression(form.sizes[name]), int)]:
        raise UnsupportedError(f"the function fixes the size '{fixed[0]}' at {values[fixed[0]]}")
    forms_for_ones(form, [case])
    if not form.accepts(case):
        raise UnsupportedError("the function takes another way where an open size is 1, as here")
    form.calls.append(case)
    form.case = case
    return form


def _known_labels(form: Form) -> set[str]:
    shapes = zip(form.signature.dtypes, form.signature.shapes(form.case.sizes), strict=True)
    return {f"{name}.shape[{dim}]" for name, shape in shapes for dim in range(len(shape))}


def functions_of(
    several: Mapping[str, tuple[Callable[..., Any], Sequence[Any]]], sizes: Mapping[str, str]
) -> list[Function]:
    functions: list[Function] = []
    names: dict[int, str] = {}  # of weights, by id
    for name, (function, args) in several.items():
        form = _form(function, args, sizes)
        parameters = form.traced.parameters
        for at, p in enumerate(parameters):
            if p.position is None and isinstance(p.value, torch.Tensor):
                own = f"{name}.{p.name}" if p.name in names.values() else p.name
                parameters[at] = p._replace(name=names.setdefault(id(p.value), own))
        count = sum(role == OUTPUT for _, role, _ in _native.signature(form.traced.builder.graph))
        outputs = ["out"] if count == 1 else [f"out{at}" for at in range(count)]
        functions.append(Function(name, form, outputs))
    known = {label for function in functions for label in _known_labels(function.form)}
    if unknown := set(sizes) - known:
        raise BadInputError(f"there is no '{min(unknown)}'; choose from: {' '.join(sorted(known))}")
    return functions
