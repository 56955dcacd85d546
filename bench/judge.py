"""The judge on the benchmarks' own files, which are read from checkouts.

python -m bench.judge examples KERNELBENCH SOL_EXECBENCH    the verdicts on their examples
python -m bench.judge time KERNELBENCH [NUMBER]...          CPU seconds for memory-bound candidates
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from kernfuse._judge.isolate import Caps, judge_all, warm_up
from kernfuse._judge.judging import Job

# Every other example is right. docs/judge.md says why these are not.
EXCEPTIONS = {
    "triton/rmsnorm": "wrong",
    **dict.fromkeys(("result_reuse_kernel", "zero_out_kernel"), "wrong"),
    **dict.fromkeys(("cudnn", "cutlass", "cute", "cutile", "tilelang"), "unsupported"),
    **dict.fromkeys(("thunderkittens", "non_default_stream"), "unsupported"),
}

MAP = """
__global__ void kernel(const float *x, float *y, long n) {
    long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i];
    y[i] = VALUE;
}
torch::Tensor run(torch::Tensor x) {
    auto y = torch::empty_like(x);
    kernel<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}"""
ROW = """
__global__ void kernel(const float *x, float *y, int n) {
    __shared__ float parts[256];
    x += blockIdx.x * (long)n, y += blockIdx.x * (long)n;
    float total = 0;
    for (int i = threadIdx.x; i < n; i += 256) total += TERM;
    parts[threadIdx.x] = total;
    for (int d = 128; __syncthreads(), d; d /= 2)
        if (threadIdx.x < d) parts[threadIdx.x] += parts[threadIdx.x + d];
    for (int i = threadIdx.x; i < n; i += 256) y[i] = x[i] / DIVISOR;
}
torch::Tensor run(torch::Tensor x) {
    auto y = torch::empty_like(x);
    kernel<<<x.size(0), 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
    return y;
}"""
COLUMN = """
__global__ void kernel(const float *x, float *y, int rows, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    x += blockIdx.y * (long)rows * n + i;
    float total = *x;
    for (int r = 1; r < rows; r++) total = JOINED;
    y[blockIdx.y * n + i] = total;
}
torch::Tensor run(torch::Tensor x) {
    auto y = torch::empty({x.size(0), x.size(2)}, x.options());
    kernel<<<dim3((x.size(2) + 255) / 256, x.size(0)), 256>>>(
        x.data_ptr<float>(), y.data_ptr<float>(), x.size(1), x.size(2));
    return y;
}"""
CANDIDATES = {
    19: MAP.replace("VALUE", "fmaxf(v, 0)"),
    22: MAP.replace("VALUE", "tanhf(v)"),
    25: MAP.replace("VALUE", "v / (1 + expf(-v))"),
    29: MAP.replace("VALUE", "v > 20 ? v : log1pf(expf(v))"),
    30: MAP.replace("VALUE", "v / (1 + fabsf(v))"),
    38: ROW.replace("TERM", "fabsf(x[i])").replace("DIVISOR", "(parts[0] / n)"),
    39: ROW.replace("TERM", "x[i] * x[i]").replace("DIVISOR", "sqrtf(parts[0])"),
    49: COLUMN.replace("JOINED", "fmaxf(total, x[r * (long)n])"),
    53: COLUMN.replace("JOINED", "fminf(total, x[r * (long)n])"),
}
MODEL = """import torch
from torch.utils.cpp_extension import load_inline

extension = load_inline("m", "torch::Tensor run(torch::Tensor);", {!r}, functions=["run"])


class ModelNew(torch.nn.Module):
    def __init__(self, *_):
        super().__init__()

    def forward(self, x):
        return extension.run(x)
"""


def examples(kernelbench: Path, sol: Path) -> int:
    pairs = [(file.parent, file) for file in sorted(sol.glob("examples/*/*/solution*.json"))]
    pairs = [pair for pair in pairs if "pytorch" not in pair[0].parts]
    prompts = kernelbench / "src/kernelbench/prompts"
    for file in sorted(prompts.rglob("model_new_ex_*.py")):
        name = file.name.replace("_new", "")
        problem = file.with_name("model_ex_add.py" if "_add" in name else name)
        if not file.stem.endswith(("_0", "_2", "_hip")):  # empty, a template, and not for NVIDIA
            pairs.append((problem, file))
    product = next(kernelbench.glob("KernelBench/level1/1_*.py"))
    pairs += [(product, f) for f in sorted(prompts.parent.glob("unit_tests/test_kernels/*.py"))]
    warm_up()
    jobs = [(file, Job(str(problem), str(file))) for problem, file in pairs]
    missed = 0
    for file, verdict in judge_all(jobs, Caps(600), 1):
        name = "/".join(file.parts[-3:])
        expected = next((v for part, v in EXCEPTIONS.items() if part in name), "pass")
        missed += verdict.verdict != expected
        remark = "" if verdict.verdict == expected else f" (expected {expected})"
        print(f"{name}: {verdict.verdict}{remark}: {verdict.explanation}", flush=True)
    return int(missed > 0)


def time(kernelbench: Path, numbers: list[int]) -> int:
    """Each is a whole command with an empty cache, so Python's start and the build count."""
    seconds = []
    for number in numbers or CANDIDATES:
        problem = next(kernelbench.glob(f"KernelBench/level1/{number}_*.py"))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "new.py").write_text(MODEL.format(CANDIDATES[number]))
            words = [sys.executable, "-m", "kernfuse._command", "check", str(problem), "--json"]
            words += ["--device", "sim", "--kernel", f"{folder}/new.py"]
            environment = {**os.environ, "KERNFUSE_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
            before = sum(os.times()[2:4])
            report = json.loads(
                subprocess.run(words, env=environment, stdout=subprocess.PIPE).stdout
            )
            seconds.append(sum(os.times()[2:4]) - before)
        print(f"{problem.stem}: {seconds[-1]:.1f} s, {report['verdict']}: {report['explanation']}")
    print(f"median: {statistics.median(seconds):.1f} s")
    return 0


if __name__ == "__main__":
    if sys.argv[1:2] == ["examples"] and len(sys.argv) == 4:
        sys.exit(examples(*map(Path, sys.argv[2:])))
    if sys.argv[1:2] == ["time"] and len(sys.argv) > 2:
        sys.exit(time(Path(sys.argv[2]), list(map(int, sys.argv[3:]))))
    sys.exit(__doc__)
