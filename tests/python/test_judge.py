"""Verdicts on submissions. `pytest -m judge` runs those that are left out by default."""

import json
import zlib
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from cuda_tools import require
from kernfuse._judge import compare, headers, verify
from kernfuse._judge.isolate import Caps, judge
from kernfuse._judge.judging import Job
from kernfuse._problems.sol import Tolerance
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


WEIGHT = "self.b = nn.Parameter(torch.randn(64))"
STATE = "self.register_buffer('h', torch.zeros(4, 64))"
MOVED = """b = self.b.to(x) + self.b.type_as(x) - x.new_tensor(self.b) * torch.tensor(1.0)
b = b + torch.as_tensor(self.b, device=x.device) - self.b.cuda()
same = torch.from_numpy(self.b.numpy())
assert (torch.ones(64, device=same.device) * self.b).shape == b.cpu().numpy().shape
y = torch.empty(x.shape).to(x.device)
y[:] = torch.zeros(64)
return clamp((x + b)[torch.arange(len(x))], y=y)"""
PLACES_AND_STATE = [
    ("relu", "return clamp(x, y=torch.empty(x.shape))", "pass", "fault", "in no buffer"),
    ("relu", "return clamp(x, y=torch.empty(x.shape, pin_memory=True)).cuda()", "pass", "pass", ""),
    ("relu", "x.numpy()", "pass", "fault", "use cpu() first"),
    ("biased", "return clamp(x + self.b)", "self.b = torch.randn(64)", "fault", "same device"),
    ("biased", MOVED, "self.b = torch.randn(64)", "pass", ""),
    (
        "biased",
        "return clamp(x + self.b)",
        WEIGHT.replace("64", "64, device='cuda'"),
        "wrong",
        "draws weights on the GPU",
    ),
    ("biased", "return clamp(x + self.b)", f"torch.rand(9, device='cuda')\n{WEIGHT}", "pass", ""),
    ("recurrent", "return clamp(x.tanh())", "pass", "wrong", "with signed"),
    ("recurrent", "self.h = (self.h + x).tanh()\nreturn clamp(self.h)", STATE, "pass", ""),
    ("accumulating", "return clamp(x)", "pass", "wrong", "with signed"),
    (
        "accumulating",
        "self.h = x if self.h is None else self.h + x\nreturn clamp(self.h)",
        "self.h = None",
        "pass",
        "",
    ),
    (
        "medium_relu",
        "return clamp(x, blocks=x.numel() // 256 * 15 // 16)",
        "pass",
        "wrong",
        "93.8%",
    ),
]


@pytest.mark.parametrize(
    ("problem", "forward", "init", "expected", "words"),
    PLACES_AND_STATE,
    ids=range(len(PLACES_AND_STATE)),
)
def test_places_state_and_grids_are_as_on_a_gpu(judged, problem, forward, init, expected, words):
    verdict = judged(problem, of_parts(forward, init=init))
    assert (verdict.verdict, words in str(verdict)) == (expected, True), verdict


@slow
def test_triton_takes_no_tensor_from_the_host(judged):
    text = model("return mapped(x, torch.empty(x.shape))", triton_map("tl.maximum(v, 0)"))
    assert "on the CPU" in judged("relu", text).explanation


@pytest.mark.parametrize(
    ("dtype", "exact", "got", "is_right"),
    [
        (torch.float16, 5000, torch.nan, False),
        (torch.float16, 5000, torch.inf, False),
        (torch.float16, 5000, 5200, False),
        (torch.float16, 5000, 5004, True),
        (torch.float16, 65504, torch.inf, True),
        (torch.float16, 65504, -torch.inf, False),
        (torch.float8_e4m3fn, 64, 0, False),
        (torch.float32, 1e38, torch.nan, False),
        (torch.float32, 1e38, torch.inf, True),
    ],
)
def test_huge_elements_are_compared_and_loosen_no_others(dtype, exact, got, is_right):
    def passes(*values):
        wanted = torch.tensor([exact, 1], dtype=torch.float64)
        elements = compare.Elements(torch.tensor(values, dtype=torch.float64), wanted, wanted)
        return not compare.mismatch(elements, dtype, dtype, Tolerance(0, 0, 1), list)

    assert (passes(got, 1), passes(exact, 2)) == (is_right, False)


def test_an_element_with_no_finite_reference_counts_only_if_it_is_the_same():
    wanted = torch.tensor([1, torch.inf, torch.inf, torch.nan])
    got = torch.tensor([1, torch.inf, 0, 0])
    assert compare.count_compared(compare.Elements(got, wanted, wanted)) == 2


def test_a_header_declares_only_what_the_real_one_leads_to(judged):
    assert headers.parts_of("torch/types.h") == []
    assert (
        headers.parts_of("torch/extension.h") == headers.parts_of("pybind11/stl.h") == ["MODULES"]
    )
    assert {"STREAMS", "CHECKS"} < set(headers.parts_of("c10/cuda/CUDAGuard.h"))
    assert "GUARDS" not in headers.parts_of("ATen/cuda/CUDAContext.h")
    require("nvcc")
    text = model("return x", inline("", "void run() { at::cuda::getCurrentCUDAStream(); }"))
    verdict = judged("relu", text)
    assert (verdict.verdict, "CUDAStream.h" in verdict.explanation) == ("compile_error", True)


@slow
@pytest.mark.parametrize(
    ("cuda", "header"),
    [
        ("void run() { at::cuda::getCurrentCUDAStream(); }", "CUDAStream.h"),
        ("#include <c10/cuda/CUDAStream.h>\nc10::cuda::CUDAGuard guard(0);", "CUDAGuard.h"),
        ("void run() { C10_CUDA_KERNEL_LAUNCH_CHECK(); }", "CUDAException.h"),
        ("PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", "pybind11.h"),
    ],
)
def test_cuda_gets_no_header_from_the_binding(judged, cuda, header):
    require("nvcc")
    verdict = judged(
        "relu", model("return x", inline(cuda, "#include <ATen/cuda/CUDAContext.h>", ""))
    )
    assert (verdict.verdict, header in verdict.explanation) == ("compile_error", True), verdict


LOOP = """__global__ void k(volatile float *y) { for (long i = 0; CONDITION; i++) *y = i; }
torch::Tensor run(torch::Tensor x) {
    auto y = torch::empty_like(x);
    k<<<1, 1>>>(y.data_ptr<float>());
    return y;
}"""


@slow
@pytest.mark.parametrize(("condition", "expected"), [("i < 1e9", "unsupported"), ("", "timeout")])
def test_only_a_loop_that_is_shown_not_to_end_is_a_timeout(judged, condition, expected):
    text = model("return extension.run(x)", inline(LOOP.replace("CONDITION", condition)))
    verdict = judged("relu", text)
    assert verdict.verdict == expected, verdict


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
    count = 2 if name == "linear_relu" else 3  # That one is too small to be shrunk.
    verdicts = [verdict.verdict, *(shape["verdict"] for shape in verdict.other_shapes)]
    assert verdicts == ["pass"] * count, verdict
    assert json.loads(json.dumps(verdict.as_json()))["other_shapes"][-1]["cases"] > 10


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
