"""Where a submission runs, and what was seen of one call."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from kernfuse._errors import Error
from kernfuse._judge import memory
from kernfuse._judge.build import Sources
from kernfuse._judge.verdict import Finding, LeftOutError

T = TypeVar("T")


def cpp_extension() -> Any:
    """Importing that module would start CUDA, which no process may do before it forks."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    logging.getLogger("torch.utils.cpp_extension").disabled = True  # It remarks on a missing GPU.
    return importlib.import_module("torch.utils.cpp_extension")


class Effort(NamedTuple):
    """What a call on the simulator may cost: warp instructions, and units of work.cost."""

    launch: int
    block: int
    call: int
    torch: float
    from_start: bool = False  # each launch runs its first blocks, and not a sample of them all
    disjoint: bool = False  # a kernel's pointers into one allocation are to parts of their own


@dataclass
class Call:
    outputs: list[Any] | None  # None if host code needed what was left out
    launches: list[dict[str, Any]] | None  # None if they cannot be seen
    changed: list[int] = field(default_factory=list)  # among the inputs
    cost: float = 0
    refusal: str | None = None  # the first call that the device turned down


class Device:
    name: str
    torch_name = "cuda"
    reference_on: str

    def __init__(self, own_time: Callable[[str], contextlib.AbstractContextManager[None]]):
        self.own_time = own_time  # Within it, the submission's clock stands still.
        self.notes: list[str] = []
        self.files: list[str] = []  # the submission's Python
        self.is_loading = True
        self.arch: str | None = None  # that the submission was made for, if that is known
        self.build_failure: Finding | None = None  # which the submission may have caught

    def prepare_for(self, text: str, allows_extensions: bool = True) -> None:
        """Before the submission's Python runs."""

        def refuse(*_: Any, **__: Any) -> None:
            raise RuntimeError("SOL-ExecBench does not let Python solutions build extensions")

        if not allows_extensions:
            cpp_extension().load = cpp_extension().load_inline = refuse

    def extension(self, sources: Sources) -> Any:
        raise NotImplementedError

    def separate_generators(self, apart: bool) -> None:
        """Before a model is built: whether a pretended GPU has random numbers of its own."""

    def adopt(self, weights: dict[str, torch.Tensor]) -> None:
        pass

    def place(self, values: list[Any], names: list[str], old: list[Any] | None) -> list[Any]:
        """Copies on the device, in the tensors and at the addresses of `old` if there are any."""
        raise NotImplementedError

    def call(self, function: Any, inputs: list[Any], values: list[Any], effort: Effort) -> Call:
        """`values` are what the inputs were copied from."""
        raise NotImplementedError

    def timed(
        self, function: Any, inputs: list[Any], outputs: Any, products: int
    ) -> dict[str, float]:
        return {}

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        yield

    def _trouble(self) -> Exception | None:
        return None

    def run(self, code: Callable[[], T]) -> T:
        """Runs code of the submission's, and turns whatever goes wrong into a finding."""
        try:
            with torch.no_grad(), self._entered():
                result = code()
        except (Exception, SystemExit) as error:
            raise self._trouble() or self._blamed(error) from error
        if trouble := self._trouble():
            raise trouble
        return result

    def _blamed(self, error: BaseException) -> BaseException:
        if isinstance(error, (Finding, LeftOutError, Error)):
            return error
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename in self.files]
        place = f"{own[-1].filename.rpartition('/')[2]}:{own[-1].lineno}: " if own else ""
        said = f"{place}{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and "." not in (error.name or ""):
            return Finding(
                "unsupported", "library", f"it needs {error.name}, which is not installed"
            )
        if self._is_gap(error, frames[-1].filename):
            return Finding("unsupported", "torch", said)
        if isinstance(error, MemoryError) or re.search("allocate memory|out of memory", said):
            return Finding("fault", "memory", said)
        if self.build_failure:
            return self.build_failure
        by_triton = type(error).__module__ in ("triton.compiler.errors", "triton.runtime.errors")
        if by_triton and error.__cause__ and error.__cause__.__cause__:
            said += f"\n{error.__cause__.__cause__}"
        if self.is_loading or by_triton or "Error building extension" in said:
            return Finding("compile_error", "compiler" if by_triton else "load", said)
        return Finding("fault", "exception", said)

    def _is_gap(self, error: BaseException, file: str) -> bool:
        return False


def differs(tensor: Any, value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    if tensor.shape != value.shape or tensor.dtype != value.dtype:
        return True
    pair = (x.detach().reshape(-1).contiguous().view(torch.uint8) for x in (tensor, value))
    return not torch.equal(next(pair), next(pair).to(tensor.device))


def refill(old: Any, value: Any) -> Any:
    """As a kernel would, so that PyTorch's count of versions does not notice."""
    if isinstance(value, torch.Tensor) and (tile := memory.tile_of(value)):
        if own := memory.tile_of(old):
            own.store(tile.values)
            return old
    elif not isinstance(value, torch.Tensor):
        return value
    memory.forget_tile(old)
    old.data.copy_(value)
    return old
