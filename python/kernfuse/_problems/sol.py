"""A SOL-ExecBench problem. FlashInfer Trace's definitions and workloads are the same but for where
they lie, and for a wrapper around each workload."""

from __future__ import annotations

import ast
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernfuse._errors import BadInputError, UnsupportedError
from kernfuse._problems import sol_inputs
from kernfuse._problems.source import (
    described,
    member,
    read_json,
    read_json_lines,
    run_problem_source,
)

SEED = 200  # the evaluator's
_DTYPES = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 float4_e2m1 float4_e2m1fn_x2"
_DTYPES += " int64 int32 int16 int8 uint8 bool"
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_PAST_SIZES = 1 << 63
_INVENTED_SIZES = ((7, 4, 2, 16, 5, 3), (33, 8, 4, 64, 6, 2))


class Spec(NamedTuple):
    shape: tuple[str, ...] | None  # axes' names and numerals; None for a Python scalar
    dtype: torch.dtype
    description: str


class Tolerance(NamedTuple):
    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


@dataclass
class Workload:
    uuid: str
    axes: dict[str, int]
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # a missing one is random
    tolerance: Tolerance = field(default_factory=Tolerance)

    def kind(self, name: str) -> str:
        return str(self.inputs.get(name, {}).get("type", "random"))


class SolProblem:
    def __init__(self, path: Path):
        self.path = path
        self.definition = definition = read_json(path)
        self.name: str = member(definition, "name", str, path)
        self.constants: dict[str, int] = {}
        self.variables: list[str] = []
        self.expressions: dict[str, str] = {}
        for name, axis in member(definition, "axes", dict, path).items():
            self._add_axis(name, axis)
        self.inputs, self.outputs = self._specs("inputs"), self._specs("outputs")
        self.source: str = member(definition, "reference", str, path)
        self.source_name = f"{path} (reference)"
        maker = member(definition, "custom_inputs_entrypoint", str, path, None)
        names = run_problem_source(self.source, self.source_name, ["run", *filter(None, [maker])])
        self.reference: Callable[..., Any] = names["run"]
        self._custom = names[maker] if maker else None
        lines = [line for file in self._workload_files() for line in read_json_lines(file)]
        self.invented = not lines
        self.workloads = [self._workload(*line) for line in lines] or self._invented_workloads()

    def sizes(self, axes: Mapping[str, Any]) -> dict[str, Any]:
        """Every axis, from the variable ones, which may be symbolic."""
        sizes = {**self.constants, **axes}
        for name, text in self.expressions.items():
            try:
                value = _evaluate(ast.parse(text.strip(), mode="eval").body, sizes)
            except (SyntaxError, ValueError, ArithmeticError) as error:
                raise BadInputError(f"{self.path}: axis '{name}' = {text}: {error}") from None
            except (RecursionError, MemoryError):  # Python's parser raises either.
                raise BadInputError(f"{self.path}: axis '{name}' is nested too deeply") from None
            if (isinstance(value, float) and not value.is_integer()) or (
                isinstance(value, (int, float)) and value < 0
            ):
                raise BadInputError(f"{self.path}: axis '{name}' = {text} is {value}")
            sizes[name] = torch.sym_int(value)
        return sizes

    def shape(self, spec: Spec, sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(sizes[name] if name in sizes else int(name) for name in spec.shape or ())

    def axes_of(self, inputs: Sequence[Any]) -> dict[str, int]:
        """The variable axes that these inputs' shapes give."""
        return {
            axis: size
            for spec, value in zip(self.inputs.values(), inputs, strict=True)
            for axis, size in zip(spec.shape or (), getattr(value, "shape", ()), strict=False)
            if axis in self.variables
        }

    def make_inputs(self, workload: Workload, device: str = "cpu") -> list[Any]:
        """As the evaluator makes them, from torch's generator."""
        sizes = self.sizes(workload.axes)
        scalars = {n: x["value"] for n, x in workload.inputs.items() if x.get("type") == "scalar"}
        custom = self._custom_inputs(workload, {**sizes, **scalars}, device)
        values = []
        for name, spec in self.inputs.items():
            kind, shape = workload.kind(name), self.shape(spec, sizes)
            if kind == "safetensors":
                value = self._stored(workload.inputs[name], spec.dtype, shape)
            elif kind != "random":
                value = scalars[name] if kind == "scalar" else custom[name]
            elif self.invented and spec.dtype in (torch.int32, torch.int64):
                # They may be indices, which the evaluator's own range would not suit.
                least = min(workload.axes.values(), default=1)
                value = torch.randint(max(least, 1), shape, dtype=spec.dtype)
            else:
                value = sol_inputs.random_input(name, spec, shape, device)
                if name == "probs" and self.definition.get("op_type") == "sampling":
                    value = value.softmax(-1)
            if isinstance(value, torch.Tensor):
                scalar = spec.shape is None and kind == "random"
                value = value.item() if scalar else value.to(device)
            values.append(value)
        return values

    def results(self, returned: Any) -> list[torch.Tensor]:
        """What a function returned, as tensors in the order of the outputs."""
        if isinstance(returned, dict):
            returned = [returned[name] for name in self.outputs if name in returned]
        values = list(returned) if isinstance(returned, (tuple, list)) else [returned]
        if len(values) != len(self.outputs):
            raise ValueError(f"it returned {len(values)} values for {len(self.outputs)} outputs")
        if not all(isinstance(value, (torch.Tensor, int, float)) for value in values):
            raise ValueError("it returned something that is neither a tensor nor a number")
        return [
            value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=spec.dtype)
            for value, spec in zip(values, self.outputs.values(), strict=True)
        ]

    def _add_axis(self, name: str, axis: Any) -> None:
        where = f"{self.path}: axis '{name}'"
        kind = member(axis, "type", str, where, None)
        kind = kind or ("const" if "value" in axis else "expr" if "expression" in axis else "var")
        if kind == "const":
            self.constants[name] = _size(axis, "value", where)
        elif kind == "expr":
            self.expressions[name] = member(axis, "expression", str, where)
        elif kind == "var":
            self.variables.append(name)
        else:
            raise BadInputError(f"{where}: its type is '{kind}', not const, var or expr")

    def _specs(self, key: str) -> dict[str, Spec]:
        specs = {}
        for name, spec in member(self.definition, key, dict, self.path).items():
            where = f"{self.path}: '{name}'"
            shape, dtype = (
                member(spec, "shape", list, where, None),
                member(spec, "dtype", str, where),
            )
            shape = shape if shape is None else tuple(map(str, shape))
            for axis in shape or ():
                if axis in self.definition["axes"]:
                    continue
                if not axis.isdecimal():
                    raise BadInputError(f"{where}: there is no axis '{axis}'")
                if float(axis) >= _PAST_SIZES:
                    raise BadInputError(f"{where}: {axis} is no size")
            if dtype not in _DTYPES.split():
                raise BadInputError(f"{where}: unknown dtype '{dtype}'; choose from: {_DTYPES}")
            dtype = getattr(torch, "float4_e2m1fn_x2" if dtype == "float4_e2m1" else dtype)
            specs[name] = Spec(shape, dtype, member(spec, "description", str, where, ""))
        return specs

    def _workload_files(self) -> list[Path]:
        path = self.path.absolute()
        places = [path.with_name("workload.jsonl")] if path.name == "definition.json" else []
        places.append(path.with_suffix(".jsonl"))
        for folder in path.parents:
            if folder.name == "definitions":
                below = path.relative_to(folder).with_suffix(".jsonl")
                places.append(folder.with_name("workloads") / below)
        return [place for place in places if place.exists()][:1]

    def _workload(self, where: str, line: Any) -> Workload:
        line = member(line, "workload", dict, where, line)
        axes, inputs = member(line, "axes", dict, where), member(line, "inputs", dict, where, {})
        for name, given in inputs.items():
            kind = member(given, "type", str, f"{where}: '{name}'", "random")
            needs: dict[str, dict[str, type]]
            needs = {"scalar": {"value": float}, "safetensors": {"path": str, "tensor_key": str}}
            if kind not in ("random", "custom", *needs):
                raise BadInputError(f"{where}: '{name}' has the unknown type '{kind}'")
            if kind == "custom" and not self._custom:
                raise BadInputError(f"{where}: '{name}' needs a custom_inputs_entrypoint")
            for key, wanted in needs.get(kind, {}).items():
                member(given, key, wanted, f"{where}: '{name}'")
        stated = member(line, "tolerance", dict, where, {})
        limits = (member(stated, k, float, where, v) for k, v in Tolerance._field_defaults.items())
        workload = Workload(
            member(line, "uuid", str, where, where),
            {name: _size(axes, name, where) for name in self.variables},
            inputs,
            Tolerance(*limits),
        )
        self.sizes(workload.axes)
        return workload

    def _invented_workloads(self) -> list[Workload]:
        inputs = {name: {"type": "custom"} for name in self.inputs} if self._custom else {}
        return [
            Workload(
                f"invented-{number}",
                {name: sizes[i % len(sizes)] for i, name in enumerate(self.variables)},
                inputs,
            )
            for number, sizes in enumerate(_INVENTED_SIZES if self.variables else [(1,)])
        ]

    def _custom_inputs(self, workload: Workload, known: dict[str, Any], device: str) -> Any:
        names = [name for name in self.inputs if workload.kind(name) == "custom"]
        try:
            made = self._custom(known, torch.device(device)) if names and self._custom else {}
            return {name: made[name] for name in names}
        except (Exception, SystemExit) as error:
            raise BadInputError(described(error, self.source_name)) from error

    def _stored(self, given: dict[str, Any], dtype: torch.dtype, shape: tuple[int, ...]) -> Any:
        """The evaluator tries ever shorter ends of the path, below each of its roots."""
        parts, key = Path(given["path"]).parts, given["tensor_key"]
        roots = [*map(Path, filter(None, [os.environ.get("FLASHINFER_TRACE_DIR")]))]
        roots += self.path.absolute().parents
        places = (root.joinpath(*parts[i:]) for i in range(len(parts)) for root in roots)
        file = next((place for place in places if place.is_file()), None)
        if file is None:
            raise MissingDataError(
                f"cannot find {given['path']}: set FLASHINFER_TRACE_DIR to a folder above it"
            )
        try:
            from safetensors import safe_open
        except ImportError:
            raise UnsupportedError(f"{file} needs the package safetensors") from None
        try:
            with safe_open(file, "pt") as tensors:
                tensor = tensors.get_tensor(key)
        except Exception as error:
            raise BadInputError(f"{file}: {error}") from None
        if (tensor.dtype, tuple(tensor.shape)) != (dtype, shape):
            found = f"{tensor.dtype}{list(tensor.shape)}"
            raise BadInputError(f"{file}: '{key}' is {found}, and must be {dtype}{list(shape)}")
        return tensor


class MissingDataError(BadInputError):
    """A workload's safetensors file is not here."""


def _size(holder: Any, key: str, where: str) -> int:
    size: int = member(holder, key, int, where)
    if not 0 <= size < _PAST_SIZES:
        raise BadInputError(f"{where}: '{key}' is {size}, which is no size")
    return size


def _evaluate(node: ast.AST, sizes: Mapping[str, Any]) -> Any:
    """Every step is bounded, since a tower of powers would take Python hours."""
    value = _step(node, sizes)
    if isinstance(value, complex):
        raise ValueError("it is not a real number")
    if isinstance(value, (int, float)) and abs(value) >= _PAST_SIZES:
        raise OverflowError("it is too large")
    return value


def _step(node: ast.AST, sizes: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        return node.value
    if isinstance(node, ast.Name) and node.id in sizes:
        return sizes[node.id]
    if isinstance(node, ast.UnaryOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_evaluate(node.operand, sizes))
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, right = _evaluate(node.left, sizes), _evaluate(node.right, sizes)
        if isinstance(node.op, ast.Pow) and isinstance(right, int) and right > 63:
            raise OverflowError("it is too large")
        if isinstance(node.op, ast.Div) and torch.SymInt in (type(left), type(right)):
            return left // right  # A size is whole.
        return _OPERATORS[type(node.op)](left, right)
    raise ValueError(f"'{ast.unparse(node)}' is neither arithmetic nor an earlier axis")
