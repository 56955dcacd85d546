"""ResNet-18 exported as C and built by `cc -O2`, against the JIT: python -m bench.export_speed"""

from __future__ import annotations

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import kernfuse
import torch
from torch import nn

_DRIVER = """
#include "resnet.h"
#include <omp.h>

size_t workspace_bytes(int threads) {
    resnet_args args = resnet_defaults();
    return resnet_workspace(&args, threads);
}

const char *classify(void *weights, const float *x, float *out, void *workspace, size_t bytes) {
    resnet_args args = resnet_defaults();
    resnet_set_weights(&args, weights);
    args.x = x;
    args.out = out;
    const char *error = NULL;
    int steps = resnet_steps(&args);
#pragma omp parallel
    for (int step = 0; step < steps; step++) {
        const char *own = resnet_step(&args, workspace, bytes, step, omp_get_thread_num(),
                                      omp_get_num_threads());
        if (own) error = own;
#pragma omp barrier
    }
    return error;
}
"""


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    norm = nn.BatchNorm2d(outputs)
    for tensor, middle in zip(norm.state_dict().values(), (1, 0, 0, 1), strict=False):
        tensor.uniform_(middle - 0.3, middle + 0.3)
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3, 1)
        self.skip = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.skip(x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.stem = nn.Sequential(_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(*map(_Block, widths, widths[1:]))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.blocks(self.stem(x)))
        return logits


def built(folder: Path, compiler: str, x: torch.Tensor) -> Callable[[], torch.Tensor]:
    (folder / "driver.c").write_text(_DRIVER)
    flags = [
        "-O2",
        "-fopenmp",
        "-fPIC",
        "-shared",
        "driver.c",
        "resnet.c",
        "-lm",
        "-o",
        "resnet.so",
    ]
    began = time.perf_counter()
    subprocess.run([compiler, *flags], cwd=folder, check=True)
    print(f"{compiler} took {time.perf_counter() - began:.1f} s")
    library = ctypes.CDLL(str(folder / "resnet.so"))
    library.workspace_bytes.restype, library.classify.restype = ctypes.c_size_t, ctypes.c_char_p
    stored = bytearray((folder / "weights.safetensors").read_bytes())
    weights = torch.frombuffer(stored, dtype=torch.uint8).clone()
    workspace = torch.empty(library.workspace_bytes(torch.get_num_threads()), dtype=torch.uint8)
    out = torch.empty(len(x), 1000)

    def classify() -> torch.Tensor:
        pointers = [ctypes.c_void_p(t.data_ptr()) for t in (weights, x, out, workspace)]
        if error := library.classify(*pointers, ctypes.c_size_t(len(workspace))):
            raise SystemExit(error.decode())
        return out

    return classify


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--cc", default="cc")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    torch.manual_seed(0)
    model, x = ResNet18().eval(), torch.randn(options.batch, 3, 224, 224)
    jitted = kernfuse.jit(model, strict=True)
    with tempfile.TemporaryDirectory() as folder:
        kernfuse.export(model, x, to=folder, name="resnet", threads=torch.get_num_threads())
        exported = built(Path(folder), options.cc, x)
    contenders = {"eager": lambda: model(x), "jit": lambda: jitted(x), "export": exported}
    logits = {name: run() for name, run in contenders.items()}
    torch.testing.assert_close(logits["export"], logits["eager"], rtol=1e-4, atol=1e-4)
    print(f"logits differ from eager's by {(logits['export'] - logits['eager']).abs().max():.1e}")
    clock = time.process_time if options.cpu_time else time.perf_counter
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, run in contenders.items():
            began = clock()
            run()
            times[name].append(clock() - began)
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    print(", ".join(f"{name} {1e3 * median:.1f} ms" for name, median in medians.items()))
    print(f"the export runs at {medians['jit'] / medians['export']:.0%} of the JIT's speed")


if __name__ == "__main__":
    main()
