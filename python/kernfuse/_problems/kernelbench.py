"""A KernelBench problem, with the seeds and casts of its `eval.py` at commit 423217d."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from kernfuse._errors import BadInputError
from kernfuse._problems.settings import noting_settings
from kernfuse._problems.source import described, read_text, run_problem_source

SEED = 42
PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

Knob = tuple[str, int | None]  # a size: a global's name, and its place if that is a tuple


def trial_seeds(count: int) -> list[int]:
    generator = torch.Generator().manual_seed(SEED)
    return [int(torch.randint(0, 2**32 - 1, (1,), generator=generator)) for _ in range(count)]


class BenchProblem:
    def __init__(self, path: Path, precision: str = "fp32", keep_integers: bool = False):
        if precision not in PRECISIONS:
            choices = " ".join(PRECISIONS)
            raise BadInputError(f"unknown precision '{precision}'; choose from: {choices}")
        self.path, self.name, self.source_name = path, path.stem, str(path)
        self.precision, self.dtype = precision, PRECISIONS[precision]
        self.keep_integers = keep_integers
        self.tolerance = 1e-4 if precision == "fp32" else 1e-2
        self.source = read_text(path)
        needs = ["Model", "get_inputs", "get_init_inputs"]
        self.namespace = run_problem_source(self.source, self.source_name, needs)
        self.changed: dict[str, Any] = {}  # the globals that `shrunk` made smaller

    def init_inputs(self) -> list[Any]:
        torch.manual_seed(SEED)
        return self._made_by("get_init_inputs")

    def model(self, cls: Callable[..., Any] | None = None) -> Any:
        """`Model`, or another class with the same arguments. It stays in training mode."""
        arguments = self.init_inputs()
        with torch.no_grad():
            torch.manual_seed(SEED)
            return (cls or self.namespace["Model"])(*arguments).to(dtype=self.dtype)

    def make_inputs(self, seed: int = SEED) -> list[Any]:
        torch.manual_seed(seed)
        return self._made_by("get_inputs")

    def meta_inputs(self) -> list[Any]:
        with torch.device("meta"):
            return self._made_by("get_inputs")

    def resized(self, changed: dict[str, Any]) -> BenchProblem:
        """With other values for some globals, as `get_inputs` and `get_init_inputs` see them."""
        other = copy.copy(self)
        other.changed = {**self.changed, **changed}
        return other

    def shrunk(self, elements: int, with_init: bool = False, freely: bool = False) -> BenchProblem:
        """Sizes are halved, the largest first, until inputs and result have at most so many
        elements or the model takes no smaller ones. Unless `with_init`, it is the same model, and
        otherwise one that differs only in the shapes of its weights, or `freely` in any way."""
        best, stuck = self, set[Knob]()
        model = best._meta_model()
        size, settings = best._tried(model, with_init)
        while size > elements:
            knobs = [pair for pair in best._knobs() if pair[0] not in stuck and pair[1] > 2]
            if not knobs:
                break
            knob, value = max(knobs, key=lambda pair: pair[1])
            # Equal sizes go together first, since the model may need them to stay equal.
            for group in ([k for k, v in knobs if v == value], [knob]):
                trial = best._with(group, value // 2 | value % 2)
                try:
                    same = repr(trial.init_inputs()) == repr(best.init_inputs())
                    if same or with_init:
                        other = model if same else trial._meta_model()
                        smaller, read = trial._tried(other, with_init)
                        if smaller < size and (freely or read == settings):
                            best, model, size = trial, other, smaller
                            break
                except Exception:  # The model refuses these sizes, in any way that it likes.
                    continue
            else:
                stuck.add(knob)
        return best

    def _made_by(self, name: str) -> list[Any]:
        function = self.namespace[name]
        if self.changed and isinstance(function, types.FunctionType):
            names = {**function.__globals__, **self.changed}
            code, defaults = function.__code__, function.__defaults__
            function = types.FunctionType(code, names, name, defaults, function.__closure__)
        try:
            values = list(function())
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise BadInputError(described(error, self.source_name)) from error
        return [x.to(self.dtype) if self._is_cast(x) else x for x in values]

    def _is_cast(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and (x.is_floating_point() or not self.keep_integers)

    def runs(self) -> bool:
        """Whether the model takes its inputs. The evaluator's cast of integers can stop that."""
        try:
            self._tried(self._meta_model(), with_weights=False)
        except Exception:
            return False
        return True

    def _knobs(self) -> Iterator[tuple[Knob, int]]:
        for name, value in {**self.namespace, **self.changed}.items():
            if type(value) is int:
                yield (name, None), value
            elif type(value) in (tuple, list) and all(type(n) is int for n in value):
                yield from (((name, i), n) for i, n in enumerate(value))

    def _with(self, knobs: list[Knob], value: int) -> BenchProblem:
        changed: dict[str, Any] = {}
        for name, place in knobs:
            old = {**self.namespace, **self.changed, **changed}[name]
            new = value if place is None else type(old)([*old[:place], value, *old[place + 1 :]])
            changed[name] = new
        return self.resized(changed)

    def _meta_model(self) -> Any:
        try:
            with torch.device("meta"):
                return self.model()
        except RuntimeError:  # Its constructor may read a tensor's values.
            return self.model().to("meta")

    def _tried(self, model: Any, with_weights: bool) -> tuple[int, str]:
        """How many elements a call has, and the settings that it reads, windows included."""
        inputs = self.meta_inputs()
        with torch.no_grad(), torch.device("meta"), noting_settings(model) as settings:
            tensors = [*inputs, model(*inputs), *(model.parameters() if with_weights else ())]
        sizes = [x.numel() for x in tensors if isinstance(x, torch.Tensor)]
        if 0 in sizes:
            raise ValueError("a tensor is empty")
        windows = [getattr(part, "kernel_size", None) for part in model.modules()]
        return sum(sizes), repr([windows, {k: x for k, x in settings.items() if not callable(x)}])
