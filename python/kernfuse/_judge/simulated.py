"""The device `sim`: kernels run on the simulator, and PyTorch's own ops on the CPU."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

import torch

from kernfuse._judge import build, disguise, extension, machine, memory
from kernfuse._judge.devices import Call, Device, Effort, cpp_extension, differs, refill
from kernfuse._judge.verdict import Finding, LeftOutError
from kernfuse._judge.watch import ON_GPU, Watch, put

_OTHER_LANGUAGES = {
    "the CuTe DSL": "cutlass",
    "cuTile": r"cuda\.tile|cuda\s+import\s+tile",
    "TileLang": "tilelang",
    "cuDNN": "cudnn",
    "Gluon": r"triton\.experimental",
    "a CUDA library": r"cupy|pycuda|numba|cuda\b|flashinfer|flash_attn|xformers|thunderkittens",
}
_LOADING = Effort(1 << 22, 1 << 22, 1 << 24, float("inf"))
_NANOSECONDS_PER_INSTRUCTION = 250


class Simulated(Device):
    name, reference_on = "sim", "cpu"

    def __init__(self, *args: Any):
        super().__init__(*args)
        self._watch = Watch()
        self._disguise = disguise.Disguise(self._watch)
        self._calls = 0
        self._gap: Finding | None = None
        cpp_extension()
        disguise.pretend_to_have_a_gpu()
        self._begin(_LOADING)

    def prepare_for(self, text: str, allows_extensions: bool = True) -> None:
        for name, modules in _OTHER_LANGUAGES.items():
            if found := re.search(rf"^\s*(?:import|from)\s+({modules})", text, re.MULTILINE):
                needs = f"it needs {name} ({found[1]}), which needs a GPU"
                raise Finding("unsupported", "library", needs)
        builder = cpp_extension()
        builder.load_inline = lambda *a, **k: self.extension(extension.inline_sources(*a, **k))
        builder.load = lambda *a, **k: self.extension(extension.file_sources(*a, **k))
        super().prepare_for(text, allows_extensions)
        if "triton" in text and importlib.util.find_spec("triton"):
            from kernfuse._judge import triton_driver

            triton_driver.install(self.notes)

    def extension(self, sources: build.Sources) -> Any:
        sources.arch = self.arch
        with contextlib.ExitStack() as stack:
            slow = self.own_time("building with PyTorch's own headers")
            try:
                built, real = build.build(sources, lambda: stack.enter_context(slow))
            except Finding as finding:
                self.build_failure = finding
                self._gap = finding if finding.verdict == "unsupported" else self._gap
                raise
        module = extension.load_library(built, sources.name, real)
        if real:
            self.notes.append("it was built with PyTorch's own headers, which is slow")
            self._watch.maps_everything = True
            for name, function in list(vars(module).items()):
                if callable(function):
                    setattr(module, name, self._lending(function))
        return module

    def _lending(self, function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with torch._C.DisableTorchFunction():
                for tensor in memory.tensors_in(args, kwargs):
                    self._watch.lend(tensor)
            return function(*args, **kwargs)

        return call

    def separate_generators(self, apart: bool) -> None:
        self._watch.has_two_generators, self._watch.draws_on_gpu = apart, 0

    def adopt(self, weights: dict[str, torch.Tensor]) -> None:
        if self._watch.draws_on_gpu:
            self.notes.append("it draws weights on the GPU, and the reference draws on the CPU")
        for name, weight in weights.items():
            machine.buffer_of(weight).describe(machine.STEADY, name)

    def place(self, values: list[Any], names: list[str], old: list[Any] | None) -> list[Any]:
        pairs = zip(old or (), values, strict=False)
        inputs = [refill(*pair) for pair in pairs] if old else list(map(memory.copy_of, values))
        for i, tensor in enumerate(inputs):
            if isinstance(tensor, torch.Tensor):
                buffer = machine.buffer_of(tensor)
                buffer.is_input = True
                put(tensor, ON_GPU)
                name = names[i] if i < len(names) else f"input {i}"
                buffer.describe(machine.WRITTEN | machine.BLANK | machine.STEADY, name)
        return inputs

    def call(self, function: Any, inputs: list[Any], values: list[Any], effort: Effort) -> Call:
        self._begin(effort)
        try:
            outputs = self.run(lambda: function(*inputs))
        except LeftOutError:
            outputs = None
        report = machine.report()
        work = sum(launch["work"] for launch in report["launches"])
        cost = self._watch.spent + work * _NANOSECONDS_PER_INSTRUCTION
        changed = [i for i, pair in enumerate(zip(inputs, values, strict=True)) if _changed(*pair)]
        self._begin(_LOADING)
        refusal = next((trouble["message"] for trouble in report["troubles"]), None)
        return Call(outputs, report["launches"], changed, cost, refusal)

    def _begin(self, effort: Effort) -> None:
        self._calls += 1
        machine.library.kf_machine_begin(
            effort.launch,
            effort.block,
            effort.call,
            self._calls,
            effort.from_start,
            effort.disjoint,
        )
        self._watch.budget, self._watch.spent = effort.torch, 0
        self._watch.lent.clear()

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        with self._watch, self._disguise:
            yield

    def _trouble(self) -> Exception | None:
        for trouble in machine.report()["troubles"]:
            kind, message = trouble["kind"], readable(trouble["message"])
            if kind == "unknown":
                return LeftOutError(message)
            if kind in ("unsupported", "ptx"):
                return Finding("unsupported", "simulator", message)
            if kind != "refused":
                return Finding("timeout" if kind == "endless" else "fault", kind, message)
        return self._gap

    def _blamed(self, error: BaseException) -> BaseException:
        found, troubles = super()._blamed(error), machine.report()["troubles"]
        if troubles and isinstance(found, Finding) and found.reason == "exception":
            return Finding("fault", "bad-launch", readable(troubles[0]["message"]))
        return found

    def _is_gap(self, error: BaseException, file: str) -> bool:
        about_gpus = re.search(
            r"(NVIDIA|CUDA) driver|forked subprocess|compiled with CUDA|'CPU' backend|CUDA GPUs",
            str(error),
        )
        lacks_dtype = re.search(r"\" not implemented for '(Half|BFloat16|Float8)", str(error))
        ours = "/kernfuse/_judge/" in file and isinstance(error, (AttributeError, KeyError))
        stand_in = re.search(r"'(_Idle|_Driver|types.SimpleNamespace)' object", str(error))
        return bool(about_gpus or lacks_dtype or ours or stand_in or "/torch/cuda/" in file)


def _changed(tensor: Any, value: Any) -> bool:
    if not isinstance(tensor, torch.Tensor):
        return False
    buffer = machine.buffer_of(tensor)
    if buffer.known().unreached == buffer.size:
        return False
    return tensor.numel() > memory.LEAST_TILED or differs(tensor, value)


def readable(message: str) -> str:
    """With kernels' names as they were written, and without the folder of the build."""
    for name in set(re.findall(r"\b_Z\w+", message)):
        with contextlib.suppress(OSError):
            plain = subprocess.run(["c++filt", "-p", name], capture_output=True, text=True).stdout
            message = message.replace(name, plain.strip() or name)
    return re.sub(rf"({re.escape(tempfile.gettempdir())})?\S*/source/(\./)?", "", message)
