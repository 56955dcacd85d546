"""C++ declarations of the ATen operators that a submission names, made from their schemas."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch

# The stand-in's Tensor has these already, or they mean something else in C++.
_OWN = """numel dim size stride sizes strides storage_offset is_contiguous contiguous to item data
    is_floating_point element_size device dtype type cpu cuda is_cuda is_cpu requires_grad layout
    get_device self ask listed options str tensor"""
_TYPES = {
    **{"Tensor": "const Tensor &", "int": "int64_t", "SymInt": "int64_t", "float": "double"},
    **{"bool": "bool", "number": "const Scalar &", "str": "string_view", "Device": "Device"},
    **{"ScalarType": "ScalarType", "MemoryFormat": "MemoryFormat", "List[int]": "IntArrayRef"},
    **{"List[Tensor]": "TensorList", "Optional[List[int]]": "OptionalIntArrayRef"},
    "Optional[Generator]": "std::nullopt_t",
}
_RESULTS = {"Tensor": "Tensor", "List[Tensor]": "std::vector<Tensor>", "bool": "bool"}
_OPTIONS = ("dtype", "layout", "device", "pin_memory")


def _type(argument: Any) -> str:
    name = str(argument.real_type)
    inner = name.removeprefix("Optional[").removesuffix("]")
    if name in _TYPES:
        return _TYPES[name]
    return f"const optional<{_TYPES[inner].removeprefix('const ').rstrip(' &')}> &"


def _default(argument: Any) -> str:
    value = argument.default_value
    if not argument.has_default_value():
        return ""
    if isinstance(value, list):
        return " = {" + ", ".join(map(str, value)) + "}"
    if value is not None and re.search("ScalarType|MemoryFormat", str(argument.real_type)):
        return " = kLong" if "ScalarType" in str(argument.real_type) else " = {}"
    spelled = {None: "nullopt", True: "true", False: "false"}
    if value is None or isinstance(value, bool):
        return f" = {spelled[value]}"
    return f' = "{value}"' if isinstance(value, str) else f" = {value!r}"


def _parameters(schema: Any) -> Iterator[tuple[str, str, str]]:
    """The type, name and default of each. As in ATen, outputs come first."""
    has_options = set(_OPTIONS) <= {a.name for a in schema.arguments}
    for a in sorted(schema.arguments, key=lambda a: not a.is_out):
        if not has_options or a.name not in _OPTIONS:
            yield _type(a), a.name, _default(a)
        elif a.name == "dtype":
            yield "TensorOptions", "options", " = {}"


def _declared(name: str, schema: Any) -> Iterator[tuple[str, str, str]]:
    """Where it goes, what tells it from other overloads, and its text."""
    results = [_RESULTS[str(r.real_type)] for r in schema.returns]
    result = results[0] if len(results) == 1 else f"std::tuple<{', '.join(results)}>"
    parameters = list(_parameters(schema))
    for i in reversed(range(len(parameters) - 1)):
        if not parameters[i + 1][2]:
            parameters[i] = (*parameters[i][:2], "")
    names = " ".join(name for _, name, _ in parameters)
    values = [f"p_{name}" for _, name, _ in parameters]
    listed = [f"{kind} p_{name}{default}" for kind, name, default in parameters]
    operator = f"{schema.name.removeprefix('aten::')}.{schema.overload_name or 'default'}"

    def defined(first: int) -> str:
        given = ", ".join([f'"{operator}"', f'"{names}"', *["*this"] * first, *values[first:]])
        body = f'{{ return kf::call("operate", {given}).cast<{result}>(); }}'
        return f"{result} {name}({', '.join(listed[first:])}) {'const ' * first}{body}"

    key = f"{name} {[kind for kind, _, _ in parameters]}"
    yield "functions", key, f"inline {defined(0)}"
    if parameters and parameters[0][1] == "self" and hasattr(torch.Tensor, name):
        yield "methods", key, defined(1)


def declarations(text: str) -> str:
    """operators.h for these sources."""
    called = re.findall(r"(?:\.|->|\b(?:at|torch)::)\s*(\w+)\s*\(", text)
    found: dict[str, dict[str, str]] = {"methods": {}, "functions": {}}
    for name in sorted(set(called) - set(_OWN.split())):
        base = name.removesuffix("_out")
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{base}"):
            full = schema.name + (f".{schema.overload_name}" if schema.overload_name else "")
            has_out = any(a.is_out for a in schema.arguments)
            if has_out != (name != base) or not torch._C._dispatch_has_kernel(full):
                continue
            try:
                for place, key, declaration in list(_declared(name, schema)):
                    found[place].setdefault(key, declaration)
            except KeyError:  # It has a type that the stand-in lacks.
                continue
    return "".join(
        f"#define KF_{place.upper()} " + " \\\n".join(lines.values()) + "\n"
        for place, lines in found.items()
    )
