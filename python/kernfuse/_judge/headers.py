"""What PyTorch's real headers lead to, so that a missing `#include` fails with the stand-in too."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import torch

TORCH_INCLUDE = Path(torch.__file__).with_name("include")
TORCH_FOLDERS = (TORCH_INCLUDE, TORCH_INCLUDE / "torch/csrc/api/include")
TORCH_HEADER = r'#\s*include\s*[<"]((?:torch|ATen|c10|pybind11|THC)/[\w/]+\.(?:h|cuh))[>"]'


class _Part(NamedTuple):
    header: str  # the real one that declares it
    names: str  # a pattern


# All but the last are in stand_in/torch_cuda.h.
_PARTS = {
    "CHECKS": _Part("c10/cuda/CUDAException.h", "C10_CUDA_CHECK|C10_CUDA_KERNEL_LAUNCH_CHECK"),
    "ATEN_CHECKS": _Part("ATen/cuda/Exceptions.h", "AT_CUDA_CHECK"),
    "DEVICES": _Part("c10/cuda/CUDAFunctions.h", "(current|set)_device|device_(count|synchronize)"),
    "STREAMS": _Part(
        "c10/cuda/CUDAStream.h", "([gs]etCurrent|getDefault|)CUDAStream|getStreamFromPool"
    ),
    "GUARDS": _Part("c10/cuda/CUDAGuard.h", "(Optional)?CUDAGuard|CUDAStreamGuard"),
    "PROPERTIES": _Part("ATen/cuda/CUDAContextLight.h", "get(Current)?DeviceProperties|warp_size"),
    "ATOMICS": _Part("ATen/cuda/Atomic.cuh", "gpuAtomicAdd"),
    "MODULES": _Part("pybind11/pybind11.h", "PYBIND11_MODULE"),
}
_ALSO_IN = {"torch/headeronly/cuda/Atomic.h": "ATen/cuda/Atomic.cuh"}


def path_of(name: str) -> Path | None:
    return next((f / name for f in TORCH_FOLDERS if (f / name).exists()), None)


@functools.cache
def _included_by(name: str) -> list[str]:
    """Under any condition. The thousands of headers for single operators add nothing here."""
    path = None if name.startswith("ATen/ops/") else path_of(name)
    text = path.read_text(errors="replace") if path else ""
    beside = re.findall(r'#\s*include\s*"([^"]+)"', text)
    return re.findall(TORCH_HEADER, text) + [os.path.normpath(f"{name}/../{x}") for x in beside]


def parts_of(name: str) -> list[str]:
    """Those that including the real header brings along."""
    reached, waiting = {name}, [name]
    while waiting:
        new = set(_included_by(waiting.pop())) - reached
        reached |= new
        waiting += new
    reached |= {_ALSO_IN[header] for header in reached & set(_ALSO_IN)}
    return [part for part, (header, _) in _PARTS.items() if header in reached]


def declaring(parts: Collection[str], real: bool) -> str:
    """The text that adds them. With the `real` headers, pybind11 is the real one too."""
    text = "".join(f"#define KF_WANTS_{part}\n" for part in parts) + "#include <torch_cuda.h>\n"
    if "MODULES" in parts and not real:
        text += "#undef PYBIND11_MODULE\n#define PYBIND11_MODULE KF_MODULE\n"
    return text


def header_missed(error: str) -> str | None:
    """The header for want of which a compiler has said this."""
    if not re.search("has no member|not a member|is undefined|not declared|not name a type", error):
        return None
    in_cuda = re.search(r"\b(at|c10)::cuda\b", error)
    for header, names in _PARTS.values():
        found = re.search(rf"[\"']({names})[\"']", error)
        # Other namespaces have functions of the plainer names too.
        if found and (in_cuda or not (found[1].islower() or "::" in error)):
            return header
    return None
