"""A problem at one shape, and a submission for it, by each benchmark's conventions."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import hashlib
import importlib
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from kernfuse._errors import BadInputError
from kernfuse._judge import memory, values, work
from kernfuse._judge.build import Sources, write_files
from kernfuse._judge.devices import Device
from kernfuse._judge.values import Drawing, Variation
from kernfuse._judge.verdict import Finding
from kernfuse._problems import BenchProblem, SolProblem, kernelbench, sol, sol_inputs
from kernfuse._problems.settings import assigned, holdings
from kernfuse._problems.source import member, parse_json, run_source

Function = Callable[..., Any]
_SMALL_ELEMENTS, _LEAST_ELEMENTS = 20000, 200
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_CXX_LANGUAGES = {"cuda_cpp", "cuda", "cutlass", "cudnn", "cublas"}


class Task:
    label: str
    key: str  # equal for tasks with the same inputs and reference
    tolerance: sol.Tolerance
    input_names: list[str]
    output_names: list[str]

    @property
    def has_state(self) -> bool:
        """Whether a call of the reference may change what later ones give."""
        return False

    def inputs(self, variation: Variation) -> list[Any]:
        raise NotImplementedError

    def reference(self, variation: Variation, dtype: torch.dtype | None, device: str) -> Function:
        """It returns a list. With a `dtype`, weights are widened to that. Each call is as the
        first."""
        raise NotImplementedError

    def weight_elements(self) -> int:
        return 0

    def has_other_weights(self, declared: Task) -> bool:
        return self.weight_elements() != declared.weight_elements()

    def smaller(self, most_products: float) -> Iterator[Task]:
        """The problem at small sizes, those first that are more like the declared ones."""
        raise NotImplementedError

    def smaller_still(self) -> Task | None:
        """For one that `smaller` gave."""
        return None


def _key(*facts: object) -> str:
    return hashlib.sha256(repr([torch.__version__, *facts]).encode()).hexdigest()[:32]


def _spelled(sizes: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def _constants(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters that start with one value throughout, and so hide whether they are used."""
    small = {n: p for n, p in model.named_parameters() if 0 < p.numel() <= memory.LEAST_TILED * 4}
    return {n: p for n, p in small.items() if bool(p.min() == p.max()) and p.is_floating_point()}


class BenchTask(Task):
    def __init__(
        self, problem: BenchProblem, elements: int = _SMALL_ELEMENTS, with_init: bool = False
    ):
        self.problem = problem
        self._elements, self._with_init = elements, with_init  # as it was shrunk
        self.label = _spelled(problem.changed) or "the declared shapes"
        self.key = _key(problem.source, problem.precision, problem.changed)
        self.tolerance = sol.Tolerance(problem.tolerance, problem.tolerance, 1)
        code = problem.namespace["Model"].forward.__code__
        self.input_names = list(code.co_varnames[1 : code.co_argcount])
        self.output_names = ["the output"]
        self.movable: list[str] = []  # the constant weights that the submission has too
        self._models: dict[Any, Any] = {}

    @functools.cached_property
    def has_dropout(self) -> bool:
        with torch.device("meta"):
            parts = list(self.problem.model().modules())
        dropout = torch.nn.modules.dropout._DropoutNd
        return any(isinstance(part, dropout) and part.p and part.training for part in parts)

    @property
    def has_state(self) -> bool:
        return bool(self._state)

    @functools.cached_property
    def _state(self) -> set[str]:
        """The paths of what `forward` changes, but for the statistics that norms only collect."""
        for place in ("meta", "cpu"):  # A model that looks at values cannot run on meta.
            with contextlib.suppress(Exception):  # Running the reference will report it.
                model = self._built(None, place)
                inputs = self.problem.meta_inputs() if place == "meta" else self.inputs(values.OWN)
                before = holdings(model)
                with torch.no_grad(), torch.device(place), work.Meter() as meter:
                    model(*inputs)
                written = {id(x.untyped_storage()) for x in meter.written}
                return set(assigned(before, model)) | {
                    path
                    for path, held in before.items()
                    if any(id(x.untyped_storage()) in written for x in memory.tensors_in(held))
                    and not path.endswith(_STATISTICS)
                }
        return set()

    def inputs(self, variation: Variation) -> list[Any]:
        with Drawing(variation, self.problem.dtype == torch.float16):
            return self.problem.make_inputs(kernelbench.trial_seeds(5)[variation.seed])

    def _built(self, dtype: torch.dtype | None, on: str, movable: Sequence[str] = ()) -> Any:
        with torch.device("meta" if on == "meta" else "cpu"), values.Constructing():
            model = self.problem.model()
        for seed, name in enumerate(movable):
            weight = model.get_parameter(name)
            weight.data.copy_(values.moved(weight.data, seed))
        return model.to(on, dtype).train(not self.has_dropout)

    def model(self, moved: bool = False, dtype: torch.dtype | None = None, on: str = "cpu") -> Any:
        key = moved and tuple(self.movable), dtype, on
        if key not in self._models:
            self._models[key] = self._built(dtype, on, self.movable if moved else ())
        return self._models[key]

    def copy_of(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        """A model with state of its own. It shares the weights that stay as they are."""
        steady = [p for path, p in model.named_parameters() if path not in self._state]
        copied = copy.deepcopy(model, {} if dtype else {id(p): p for p in steady})
        return copied.to(dtype) if dtype else copied

    def state_of(self, model: Any) -> list[torch.Tensor]:
        return memory.tensors_in([x for path, x in holdings(model).items() if path in self._state])

    def reference(self, variation: Variation, dtype: torch.dtype | None, device: str) -> Function:
        model = self.model(variation.moves_weights, dtype, device)
        if self.has_state:
            return lambda *inputs: memory.tensors_in(self.copy_of(model)(*inputs))
        return lambda *inputs: memory.tensors_in(model(*inputs))

    def weight_elements(self) -> int:
        return sum(weight.numel() for weight in self.model(on="meta").parameters())

    def smaller(self, most_products: float) -> Iterator[Task]:
        same = BenchTask(self.problem.shrunk(_SMALL_ELEMENTS))
        with torch.no_grad(), torch.device("meta"):
            model, inputs = same.reference(values.OWN, None, "meta"), same.problem.meta_inputs()
            with work.Meter() as meter:
                model(*inputs)
        if same.problem.init_inputs() and meter.products + meter.cost > most_products:
            yield BenchTask(self.problem.shrunk(_SMALL_ELEMENTS, with_init=True), with_init=True)
        if same.problem.changed:
            yield same

    def smaller_still(self) -> Task | None:
        elements = self._elements
        while (elements := elements // 3) >= _LEAST_ELEMENTS:
            problem = self.problem.shrunk(elements, self._with_init)
            if problem.changed != self.problem.changed:
                return BenchTask(problem, elements, self._with_init)
        return None


class SolTask(Task):
    def __init__(self, problem: SolProblem, workload: sol.Workload):
        self.problem, self.workload = problem, workload
        self.label = _spelled(workload.axes) or "the declared shapes"
        self.key = _key(problem.definition, workload, problem.invented)
        self.tolerance = workload.tolerance
        self.input_names, self.output_names = list(problem.inputs), list(problem.outputs)
        self.sizes = problem.sizes(workload.axes)
        self._constant = [
            i
            for i, (name, spec) in enumerate(problem.inputs.items())
            if workload.kind(name) == "random"
            and sol_inputs.convention(name, spec, problem.shape(spec, self.sizes))
            in ("ones", "zeros")
        ]

    def inputs(self, variation: Variation) -> list[Any]:
        problem, workload = self.problem, self.workload
        if any(workload.kind(name) == "custom" for name in problem.inputs):
            variation = variation._replace(power=None)  # Their bounds are deliberate.
        random.seed(sol.SEED + variation.seed)
        torch.manual_seed(sol.SEED + variation.seed)
        in_f16 = any(spec.dtype == torch.float16 for spec in problem.inputs.values())
        with Drawing(variation, in_f16):
            inputs = problem.make_inputs(workload)
        for i in self._constant if variation.seed else ():
            inputs[i] = values.moved(inputs[i], i + variation.seed)
        return inputs

    def reference(self, variation: Variation, dtype: torch.dtype | None, device: str) -> Function:
        return lambda *inputs: self.problem.results(self.problem.reference(*inputs))

    def smaller(self, most_products: float) -> Iterator[Task]:
        if any(self.workload.kind(name) == "safetensors" for name in self.problem.inputs):
            return
        # Random integers may be indices into the sizes that there are.
        if any(spec.dtype in (torch.int32, torch.int64) for spec in self.problem.inputs.values()):
            return
        axes = {name: 3 + 2 * (i % 2) for i, name in enumerate(self.workload.axes)}
        try:
            yield SolTask(self.problem, dataclasses.replace(self.workload, axes=axes))
        except BadInputError:  # An expression is not whole at these sizes.
            return


class _Reads(work.Mode):
    def __init__(self) -> None:
        super().__init__()
        self.read: list[torch.Tensor] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not work.reads_no_data(op):
            written = work.written_by(op, args, kwargs or {})
            operands = memory.tensors_in(args, kwargs)
            self.read += [x for x in operands if not any(x is w for w in written)]
        return op(*args, **(kwargs or {}))


class ModelNew:
    """A KernelBench submission."""

    needs_a_kernel = True

    def __init__(self, problem: BenchProblem, text: str, path: str, device: Device):
        self._device = device
        device.prepare_for(text)
        # The evaluator runs it among the problem's own names.
        self._class: Any = device.run(lambda: run_source(text, path, problem.namespace)).get(
            "ModelNew"
        )
        if not callable(self._class):
            raise Finding("compile_error", "entry", f"{path} does not define ModelNew")

    def function(self, task: Any, variation: Variation) -> Function | None:
        """None if there are no weights to move."""
        constants = _constants(task.model()) if variation.moves_weights else {}
        if variation.moves_weights and not constants:
            return None
        reads = _Reads()

        def construct(*arguments: Any) -> Any:
            with reads:
                model = self._made(task, *arguments)
            for part in model.modules():  # What was derived from a weight does not follow it.
                reads.read += memory.tensors_in([*part.buffers(False), *_plain_attributes(part)])
            used = {id(x.untyped_storage()) for x in reads.read}
            unread.extend(
                n for n, p in model.named_parameters() if id(p.untyped_storage()) not in used
            )
            return model

        unread: list[str] = []
        maker = construct if constants else functools.partial(self._made, task)
        with values.Constructing():
            model = self._device.run(lambda: task.problem.model(maker).to(self._device.torch_name))
        model.train(model.training and not task.has_dropout)
        if constants and not self._move(task, model, constants, unread):
            return None
        self._device.adopt(dict(model.named_parameters()))
        return lambda *inputs: _results(model(*inputs))

    def _made(self, task: BenchTask, *arguments: Any) -> Any:
        """The evaluator puts tensors among the arguments on the GPU."""
        device = self._device
        # A reference that may itself draw on the GPU has drawn on the CPU here.
        may_use_gpu = "cuda" in task.problem.source or memory.tensors_in(arguments)
        device.separate_generators(not may_use_gpu)
        return self._class(
            *(x.to(device.torch_name) if torch.is_tensor(x) else x for x in arguments)
        )

    def _move(
        self, task: BenchTask, model: Any, constants: dict[str, Any], free: list[str]
    ) -> bool:
        """Weights are matched by name, or else by being the only ones of their shape and value."""

        def alike(among: dict[str, torch.Tensor], weight: torch.Tensor) -> list[str]:
            return [name for name, other in among.items() if torch.equal(other.cpu(), weight)]

        own, task.movable = _constants(model), []
        for name, weight in constants.items():
            matches = alike(own, weight)
            sole = matches if len(matches) == len(alike(constants, weight)) == 1 else []
            for match in set([name] if name in matches else sole) & set(free):
                own[match].data.copy_(values.moved(weight.data, len(task.movable)))
                task.movable.append(name)
                del own[match]
        return bool(task.movable)


def _plain_attributes(module: torch.nn.Module) -> list[Any]:
    return [
        value for name, value in vars(module).items() if name not in ("_parameters", "_modules")
    ]


def _results(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, (tuple, list)) else [returned]


class Solution:
    """A SOL-ExecBench submission."""

    def __init__(self, text: str, path: str, folder: Path, device: Device):
        solution = parse_json(text, path)
        spec = member(solution, "spec", dict, path)
        files = {}
        for source in member(solution, "sources", list, path):
            name = Path(member(source, "path", str, f"{path}: sources"))
            if name.is_absolute() or ".." in name.parts or not name.parts:
                raise BadInputError(f"{path}: the source '{name}' lies outside the solution")
            files[str(name)] = member(source, "content", str, f"{path}: {name}")
        languages = set(map(str, member(spec, "languages", list, path, [spec.get("language")])))
        file, _, entry = member(spec, "entry_point", str, path).partition("::")
        if str(Path(file)) not in files or not entry:
            raise BadInputError(f"{path}: 'entry_point' must be a source, '::' and a function")
        self.needs_a_kernel = not languages & {"pytorch", "python"}
        device.files += [str(folder / name) for name in files]
        self._device = device
        self._passes_outputs = member(spec, "destination_passing_style", bool, path, True)
        if languages & _CXX_LANGUAGES:
            sources = Sources("benchmark_kernel", files, *_flags(spec, path))
            module = device.run(lambda: device.extension(sources))
        else:
            device.prepare_for("\n".join(files.values()), allows_extensions=False)
            write_files(folder, files)
            sys.path.insert(0, str(folder))
            dotted = file.removesuffix(".py").replace("/", ".")
            sys.modules.pop(dotted, None)
            module = device.run(lambda: importlib.import_module(dotted))
        self._entry: Any = getattr(module, entry, None)
        if not callable(self._entry):
            raise Finding("compile_error", "entry", f"{file} does not offer '{entry}'")

    def function(self, task: Any, variation: Variation) -> Function | None:
        problem = task.problem

        def call(*inputs: Any) -> list[Any]:
            if not self._passes_outputs:
                return list(problem.results(self._entry(*inputs)))
            sizes = problem.sizes({**task.workload.axes, **problem.axes_of(inputs)})
            outputs = [
                torch.zeros(problem.shape(s, sizes), dtype=s.dtype, device=self._device.torch_name)
                for s in problem.outputs.values()
            ]
            self._entry(*inputs, *outputs)
            return outputs

        return None if variation.moves_weights else call


def _flags(spec: dict[str, Any], path: str) -> list[list[str]]:
    """The evaluator's default of fast-math applies only where there are options at all."""
    options = member(spec, "compile_options", dict, path, None)
    default = [] if options is None else ["-O3", "--use_fast_math"]
    cflags = member(options or {}, "cflags", list, path, [])
    cuda_cflags = member(options or {}, "cuda_cflags", list, path, default)
    ld_flags = member(options or {}, "ld_flags", list, path, ["-lcuda"])
    return [[*map(str, cflags)], [*map(str, cuda_cflags)], [], [*map(str, ld_flags)]]
