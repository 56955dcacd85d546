"""Hands forms to the exporter. python/native/export.c reads what this writes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kernfuse import _native
from kernfuse._export.forms import Form
from kernfuse._torch.builder import dtype_code
from kernfuse._torch.trace import SEED, Parameter

# As in src/export/export.h.
_FROM_CALLER, _FROM_SHAPES, _FROM_WEIGHTS, _, _FROM_EXAMPLE = range(5)
FOR_ALL_CALLS, FOR_THE_CALLS, FOR_ANY_CALL = range(3)


class Function(NamedTuple):
    name: str
    form: Form
    outputs: Sequence[str]
    coverage: int = FOR_ALL_CALLS


def _described(function: Function, saves_weights: bool) -> dict[str, Any]:
    form = function.form

    def origin(p: Parameter) -> int:
        if p.position is not None:
            return _FROM_EXAMPLE if form.name_of(p) in form.pinned else _FROM_CALLER
        if not isinstance(p.value, torch.Tensor):
            return _FROM_CALLER if p.name == SEED else _FROM_SHAPES
        return _FROM_WEIGHTS if saves_weights else _FROM_CALLER

    names = list(map(form.name_of, form.traced.parameters))
    args = [{"name": form.name_of(p), "origin": origin(p)} for p in form.traced.parameters]
    calls = [zip(names, form.examples(case), strict=True) for case in form.calls]
    return {
        "name": function.name,
        "args": args + [{"name": name} for name in function.outputs],
        "calls": [{name: x for name, x in call if isinstance(x, int)} for call in calls],
        "coverage": function.coverage,
    }


def bound(name: str, dtype: torch.dtype, is_tensor: bool = True) -> dict[str, Any]:
    """An argument of an extension's `run`."""
    return {"name": name, "dtype": dtype_code(dtype), "tensor": is_tensor}


def place_order(functions: Sequence[Function], **settings: Any) -> dict[str, Any]:
    """With a `folder` this writes a library. Otherwise the report has an extension's "files"."""
    saves = "folder" in settings
    forms = [function.form for function in functions]
    settings = {"name": "kernels", "prefix": "", "target": "cuda", **settings}
    settings["functions"] = [_described(function, saves) for function in functions]
    examples = [form.examples((form.calls or [form.case])[0], saves) for form in forms]
    graphs = [form.traced.builder.graph for form in forms]
    report: dict[str, Any] = json.loads(_native.export(graphs, examples, json.dumps(settings)))
    return report
