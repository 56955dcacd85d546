"""Verdicts on submissions. `pytest -m judge` runs those that are left out by default."""

import json
import zlib
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from cuda_tools import require
from kernfuse._judge import verify
from kernfuse._judge.isolate import Caps, judge
from kernfuse._judge.judging import Job
from kernfuse._solve.command import main as solve
from submission_forms import inline, model, of_parts, solution, triton_map
from submission_problems import BENCH, write_problem
from submissions_right import RIGHT
from submissions_wrong import WRONG

SHARE = 0.15
slow = pytest.mark.judge


def shared(names):
    return [
        pytest.param(name, marks=[] if zlib.crc32(name.encode()) % 100 < 100 * SHARE else slow)
        for name in names
    ]


@pytest.fixture
def judged(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))

    def run(problem, text, caps=None, device="sim", **options):
        for tool, sign in (("nvcc", "__global__"), ("triton", "import triton")):
            if sign in text:
                require(tool)
        name = "model_new.py" if problem in BENCH else "solution.json"
        job = Job(str(write_problem(tmp_path, problem)), name, text, device=device, **options)
        return judge(job, caps or Caps(600))

    return run


@pytest.mark.parametrize("name", shared(RIGHT))
def test_a_right_submission_passes(judged, name):
    verdict = judged(*RIGHT[name])
    assert verdict.verdict == "pass", verdict
    shape = verdict.shapes[0]
    is_whole = shape.get("elements_compared", 0) == shape.get("elements")
    assert is_whole == (shape["blocks_run"] == shape["blocks"]) == ("large" not in RIGHT[name][0])


@pytest.mark.parametrize("name", shared(WRONG))
def test_a_wrong_submission_passes_only_its_benchmark(judged, name):
    problem, reason, text = WRONG[name]
    verdict = judged(problem, text)
    assert (verdict.verdict, verdict.reason, verdict.benchmark) == ("wrong", reason, "pass"), (
        verdict
    )


def python(body):
    text = f"import os, time, torch\n\ndef run(gate, up, y):\n    {body}\n"
    return solution({"kernel.py": text}, "pytorch", "kernel.py::run")


SWIGLU = "y.copy_(torch.nn.functional.silu(gate) * up)"
ENDLESS = "__global__ void k(volatile float *x) { while (*x >= 0); }\n"
ENDLESS += "torch::Tensor run(torch::Tensor x) { k<<<1, 1>>>(x.data_ptr<float>()); return x; }"
PATCHING = "torch.relu = lambda x: x"
OTHERS = [
    ("swiglu", python(SWIGLU), "pass", "every element"),
    ("swiglu", python("os.abort()"), "fault", "died of SIGABRT"),
    ("swiglu", python("y[99]"), "fault", "kernel.py:4: IndexError"),
    ("swiglu", python("torch.cuda.CUDAGraph().capture_begin()"), "unsupported", "kernel.py:4"),
    ("swiglu", "{", "unsupported", "solution.json:1: not JSON"),
    ("relu", "def f(:", "compile_error", "SyntaxError"),
    ("relu", "import cutlass.cute", "unsupported", "the CuTe DSL"),
    ("relu", model("return x", inline("void f() { cublasCreate(0); }")), "unsupported", "cuBLAS"),
    ("relu", model("return x", inline("", "int f() { return z; }")), "compile_error", "main.cpp:1"),
    ("relu", model("return x", PATCHING), "wrong", "replaces torch.relu"),
    ("relu", of_parts("return clamp(x).t()"), "wrong", "[1000, 24], and must be"),
    (
        "relu",
        of_parts("return clamp(x, y=x.new_empty(9))"),
        "fault",
        "past the end of a new tensor",
    ),
    ("relu", of_parts("return clamp(x, blocks=2**31)"), "fault", "bad-launch in clamp"),
    ("row_sum", of_parts("return row_sums(x, torch.empty)"), "wrong", "unwritten memory"),
    ("large_relu", of_parts("return clamp(x, blocks=65535)"), "wrong", "write only 1.0%"),
    pytest.param(
        "relu",
        model("return mapped(x)", triton_map("tl.nothing(v)")),
        "compile_error",
        "nothing",
        marks=slow,
    ),
    pytest.param(
        "relu",
        model("return extension.run(x)", inline(ENDLESS)),
        "timeout",
        "does not end",
        marks=slow,
    ),
]


@pytest.mark.parametrize(("problem", "text", "expected", "words"), OTHERS, ids=range(len(OTHERS)))
def test_each_verdict_says_why(judged, problem, text, expected, words):
    require("nvcc")
    verdict = judged(problem, text)
    assert (verdict.verdict, words in verdict.explanation) == (expected, True), verdict


def test_time_and_memory_are_capped(judged):
    assert judged("swiglu", python("time.sleep(99)"), Caps(1)).verdict == "timeout"
    hungry = python("kept = [b'1' * 2**24 for _ in range(2**9)]; time.sleep(99)")
    assert judged("swiglu", hungry, Caps(60, 1)).reason == "memory"


def test_a_batchs_references_are_computed_once(tmp_path):
    problem, runs = write_problem(tmp_path, "swiglu"), tmp_path / "runs"
    definition = json.loads((problem / "definition.json").read_text())
    counting = f"open({str(runs)!r}, 'a').write('' if gate.is_meta else '+'); return"
    definition["reference"] = definition["reference"].replace("return", counting)
    (problem / "definition.json").write_text(json.dumps(definition))
    job = Job(str(problem), "solution.json", python(SWIGLU), device="sim", store=str(tmp_path))
    counts = [(judge(job, Caps()).verdict, len(runs.read_text())) for _ in range(2)]
    assert counts[0] == counts[1] > ("pass", 0)


def test_the_path_for_gpus_with_the_cpu_in_their_place(judged, monkeypatch):
    def event(**_):
        nothing = dict.fromkeys(("record", "synchronize"), lambda: None)
        return SimpleNamespace(**nothing, elapsed_time=lambda _: 2.0)

    for name, value in {"is_available": lambda: True, "synchronize": int, "Event": event}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(
        torch.profiler, "profile", lambda **_: nullcontext(SimpleNamespace(events=list))
    )
    for name, value in {
        "Gpu.torch_name": "cpu",
        "Gpu.reference_on": "cpu",
        "_COPIED_BYTES": 64,
    }.items():
        monkeypatch.setattr(f"kernfuse._judge.gpu.{name}", value)
    verdict = judged("swiglu", python(SWIGLU), device="cuda")
    assert (verdict.verdict, verdict.device, verdict.shapes[0]["microseconds"]) == (
        "pass",
        "cuda",
        100,
    ), verdict
    assert (
        judged("swiglu", python(f"{SWIGLU}; up.zero_()"), device="cuda").reason == "changed-input"
    )
    assert judged("softmax", model("return torch.empty_like(x)"), device="cuda").verdict == "wrong"


def test_a_failure_at_another_shape_is_reported_apart(judged):
    text = of_parts("assert x.numel() == 24000\nreturn clamp(x)")
    verdict = judged("relu", text)
    assert (verdict.verdict, verdict.other_shapes[0]["verdict"]) == ("pass", "fault")
    assert judged("relu", text, any_shape=True).verdict == "fault"


@slow
def test_what_cannot_be_compared_is_never_called_wrong(judged):
    verdict = judged("large_row_sum", of_parts("return 2 * row_sums(x)"))
    assert (verdict.verdict, verdict.other_shapes[0]["verdict"]) == ("unsupported", "wrong")


@slow
def test_the_real_headers_serve_where_the_stand_in_does_not(judged):
    kernel = """__global__ void relu(const float *x, float *y) {
        y[blockIdx.x] = fmaxf(x[blockIdx.x], 0);
    }
    void launch(const float *x, float *y, int n) { relu<<<n, 1>>>(x, y); }"""
    binding = """#include <torch/extension.h>
    #include <c10/cuda/CUDAStream.h>
    void launch(const float *, float *, int);
    at::Tensor run(at::Tensor x) {
        TORCH_CHECK(x.is_cuda() && !at::cuda::getCurrentCUDAStream().stream());
        auto y = torch::empty(x.sizes(), torch::device(torch::kCUDA));
        launch(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
        return y.index({torch::indexing::Slice()});
    }"""
    options = "functions=['run'], no_implicit_headers=True"
    verdict = judged("relu", model("return extension.run(x)", inline(kernel, binding, options)))
    assert (verdict.verdict, "own headers" in str(verdict)) == ("pass", True), verdict


@pytest.mark.parametrize(
    "name", ["rms_norm", *(pytest.param(n, marks=slow) for n in ("large_softmax", "linear_relu"))]
)
def test_our_own_exports_verify(tmp_path, name):
    require("nvcc")
    problem = write_problem(tmp_path, name)
    written = tmp_path / ("model_new.py" if name in BENCH else "solution.json")
    assert solve([str(problem), "-o", str(written)]) == 0
    verdict = verify(problem, written)
    assert [verdict.verdict, *(s["verdict"] for s in verdict.other_shapes)] == ["pass"] * 3, verdict
    assert json.loads(json.dumps(verdict.as_json()))["other_shapes"][1]["cases"] > 10


@slow
def test_a_fault_in_the_last_kernel_for_the_declared_shapes_alone_is_found(tmp_path):
    require("nvcc")
    problem, written = write_problem(tmp_path, "large_chain"), tmp_path / "model_new.py"
    assert solve([str(problem), "-o", str(written)]) == 0
    verdict = verify(problem, written)
    assert (verdict.verdict, verdict.reason, verdict.unchecked) == ("pass", "sampled", []), verdict
    tuned, general = written.read_text().split("train_any0_kernel_", 1)
    assert "0.375f" in tuned
    written.write_text(f"{tuned.replace('0.375f', '0.38f')}train_any0_kernel_{general}")
    verdict = verify(problem, written)
    assert (verdict.verdict, verdict.other_shapes) == ("wrong", []), verdict
