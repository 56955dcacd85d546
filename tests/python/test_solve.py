"""`kernfuse solve`. Solutions are run on the simulator by the judge, as `--verify` does."""

import json
import os
import re
import resource
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from command import EXAMPLES, Command
from cuda_tools import require
from kernfuse._command import main
from kernfuse._problems import read_problem
from submission_problems import BENCH, of_rows

PROBLEMS = EXAMPLES / "problems"
MODEL = '''
import torch
import torch.nn as nn

class Model(nn.Module):
    """Its forward pass."""
    def __init__(self, width, most=0.5):
        super(Model, self).__init__()
        self.layers = nn.Sequential(nn.Linear(width, 8), nn.BatchNorm1d(8), nn.Dropout({chance}))
        self.bias = nn.Parameter(torch.randn(8))
        self.most = most

    def forward(self, x, scale):
        return torch.minimum(self.layers(x) * scale + self.bias, torch.tensor(self.most))

batch_size = 24

def get_inputs():
    return [torch.rand(batch_size, 16), 1.5]

def get_init_inputs():
    return [16]
'''


def define(folder, reference, inputs, outputs, axes, workloads):
    def specs(described):
        return {
            name: {"shape": shape, "dtype": dtype} for name, (dtype, shape) in described.items()
        }

    def axis(value):
        kinds = {int: {"type": "const", "value": value}, str: {"type": "expr", "expression": value}}
        return kinds.get(type(value), {"type": "var"})

    definition = {"name": folder.name, "axes": {name: axis(value) for name, value in axes.items()}}
    definition |= {"inputs": specs(inputs), "outputs": specs(outputs)}
    folder.mkdir(parents=True)
    (folder / "definition.json").write_text(
        json.dumps(definition | {"reference": f"import torch\n{reference}"})
    )
    lines = [
        {
            "axes": {name: value for name, value in workload.items() if name in axes},
            "inputs": {
                n: {"type": "scalar", "value": x} for n, x in workload.items() if n in inputs
            },
        }
        for workload in workloads
    ]
    (folder / "workload.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return folder


def rows(folder, body, dtype="float32"):
    tensor = (dtype, ["n"])
    return define(
        folder, f"def run(x):\n{body}", {"x": tensor}, {"y": tensor}, {"n": None}, [{"n": 5}]
    )


def solve(capsys, *words, status=0):
    ended = main(["solve", *map(str, words), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert ended == status, report.get("error") or report["verification"]["explanation"]
    return report


def test_each_norm_is_one_kernel_in_the_form_that_the_evaluator_wants(tmp_path, capsys):
    report = solve(capsys, PROBLEMS, "-o", tmp_path, "--author", 'A "B"')
    assert len(report["problems"]) == 5
    for problem in report["problems"]:
        (function,) = problem["functions"]
        assert {variant["kernels"] for variant in function["variants"]} == {1}
        solution = json.loads(Path(problem["file"]).read_text())
        spec, files = solution["spec"], {s["path"]: s["content"] for s in solution["sources"]}
        assert (solution["author"], solution["definition"]) == (
            'A "B"',
            Path(problem["problem"]).name,
        )
        assert (spec["languages"], spec["target_hardware"]) == (["cuda_cpp"], ["B200", "LOCAL"])
        assert spec["compile_options"]["cuda_cflags"] == ["-O3"]
        assert spec["entry_point"].removesuffix("::run") in files
        assert not re.search("torch|ATen|Synchronize|cudaMalloc", files["kernels.cu"])


def test_a_solution_is_built_and_imported_as_a_torch_extension(tmp_path, monkeypatch):
    require("nvcc")
    if not torch.version.cuda:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("torch is for CPUs only")
    from torch.utils import cpp_extension

    Command(tmp_path)("export", EXAMPLES / "add_rms_norm.kf", "--format", "sol", "-o", "s.json")
    solution = json.loads((tmp_path / "s.json").read_text())
    for source in solution["sources"]:
        (tmp_path / source["path"]).write_text(source["content"])
    options = solution["spec"]["compile_options"]
    # PyPI's toolkit has only the runtime's versioned name, which the linker does not look for.
    runtime = next(Path(cpp_extension.CUDA_HOME).glob("lib*/libcudart.so.*"))
    (tmp_path / "libcudart.so").symlink_to(runtime)
    monkeypatch.setenv("MAX_JOBS", "1")
    extension = cpp_extension.load(
        "benchmark_kernel",
        [str(tmp_path / name) for name in ("kernels.cu", "binding.cpp")],
        extra_cflags=options["cflags"],
        extra_cuda_cflags=["-gencode=arch=compute_100a,code=sm_100a", *options["cuda_cflags"]],
        extra_ldflags=[f"-L{tmp_path}", *options["ld_flags"]],
        build_directory=str(tmp_path),
    )
    x = torch.ones(2, 4096, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="the tensors must be on a GPU"):
        extension.run(x, x, x[0], x.clone())


def test_one_solution_serves_every_branch_and_number_of_its_reference(tmp_path, capsys):
    require("nvcc")
    reference = """
TABLE = torch.tensor([1.0, -2.0, 0.5, 3.0])
def run(x, pairs, scale, flip, shift):
    x += 1
    y = x * TABLE.to("cuda") * (1 / (scale + 1)) + shift
    if x.shape[0] == 1:
        y = y + 100
    if x.shape[0] > 8:
        y = y.abs()
    return {"total": pairs.sum(), "y": (-y if flip else y).half()}
"""
    inputs = {"x": ("float32", ["n", "4"]), "pairs": ("int8", ["twice"])}
    inputs |= {"scale": ("float32", None), "flip": ("bool", None), "shift": ("int32", None)}
    outputs = {"y": ("float16", ["n", "4"]), "total": ("int64", [])}
    workloads = [
        {"n": n, "scale": scale, "flip": flip, "shift": shift}
        for n, scale, flip, shift in [(3, 0.5, False, 2), (1, 2, False, -3), (20, 1.5, True, 0)]
    ]
    axes = {"n": None, "twice": "2 * n"}
    problem = define(tmp_path / "p", reference, inputs, outputs, axes, workloads)
    report = solve(capsys, problem, "-o", tmp_path / "s.json")
    assert "this value of 'scale'" not in (tmp_path / "s.json").read_text()
    assert len(report["functions"]) > 2
    define(tmp_path / "q", reference.replace('.to("cuda")', ""), inputs, outputs, axes, workloads)
    report = solve(capsys, tmp_path / "q", "-o", tmp_path / "s.json", "--verify")
    assert (report["verification"]["verdict"], report["verification"]["device"]) == ("pass", "sim")


def test_the_suites_run_where_the_reference_fixes_a_size_or_the_definition_ties_two(
    tmp_path, capsys
):
    require("nvcc")
    reference = "def run(x, z):\n    assert x.shape[2] == 8\n    return x + 1, z * 2"
    inputs = {"x": ("float32", ["m", "n", "8"]), "z": ("float32", ["n"])}
    outputs = {"a": inputs["x"], "b": inputs["z"]}
    axes = {"m": None, "n": None}
    problem = define(tmp_path / "p", reference, inputs, outputs, axes, [{"m": 4, "n": 6}])
    report = solve(capsys, problem, "-o", tmp_path / "s.json", "--verify")
    suites = report["verification"]["other_shapes"][-1]
    assert (suites["verdict"], "misaligned" in suites.get("suites", ())) == ("pass", True), suites


def test_a_model_verifies_with_batch_norm_in_training_mode(tmp_path, capsys):
    require("nvcc")
    (tmp_path / "problem.py").write_text(MODEL.format(chance=0))
    report = solve(capsys, tmp_path / "problem.py", "-o", tmp_path / "new.py", "--verify")
    assert report["verification"]["verdict"] == "pass"


def test_a_model_has_the_same_weights_and_leaves_nothing_to_torch(tmp_path, capsys, monkeypatch):
    class Extension:
        def run(self, *args):
            return [args]

    monkeypatch.setattr("torch.utils.cpp_extension.load_inline", lambda **_: Extension())
    (tmp_path / "problem.py").write_text(MODEL.format(chance=0.25))
    solve(capsys, tmp_path / "problem.py", "-o", tmp_path / "new.py", "--precision", "bf16")
    text, names = (tmp_path / "new.py").read_text(), {}
    assert not re.search(r"\bpass\b|import kernfuse|torch\.minimum", text)
    assert "at::kBFloat16" in text
    exec(text, names)
    problem = read_problem(tmp_path / "problem.py", "bf16")
    old, new = problem.model(), problem.model(names["ModelNew"])
    torch.testing.assert_close(new.state_dict(), old.state_dict(), rtol=0, atol=0)
    first, second = new("x", 2.0), new.eval()("x", 2.0)
    assert (first[:3], second[:3]) == (("x", 2.0, True), ("x", 2.0, False))
    assert first[-1] != second[-1]  # the seeds
    assert set(map(id, first[3:-1])) == set(map(id, (*new.parameters(), *new.buffers())))
    assert names["ModelNew"](17).layers[0].weight.shape == (8, 17)
    with pytest.raises(ValueError, match="other arguments"):
        names["ModelNew"](16, most=0.25)


@pytest.mark.parametrize(
    ("forward", "modes"),
    [
        ("x - y if self.training else y - x", {"train", "eval"}),
        ("x - y if self.training or x.shape[0] < 99 else y - x", {"train", "eval"}),
        ("x - y", {"train"}),
    ],
)
def test_evaluation_mode_has_kernels_of_its_own_if_it_differs(tmp_path, capsys, forward, modes):
    (tmp_path / "p.py").write_text(of_rows(forward, 4, 8, 2))
    solve(capsys, tmp_path / "p.py", "-o", tmp_path / "new.py")
    assert set(re.findall(r"(train|eval)_any", (tmp_path / "new.py").read_text())) == modes


@pytest.mark.parametrize(
    "text",
    [
        BENCH["recurrent"],
        of_rows("setattr(self, 'h', self.h + 1) or x * self.h", 4, 8, init="self.h = 0"),
        of_rows("setattr(self, 'h', x + getattr(self, 'h', 0)) or self.h * 2", 4, 8),
    ],
    ids=["buffer", "number", "new"],
)
def test_state_that_forward_assigns_is_refused(tmp_path, capsys, text):
    (tmp_path / "p.py").write_text(text)
    error = solve(capsys, tmp_path / "p.py", "-o", tmp_path / "new.py", status=3)["error"]
    assert re.search(r"p.py:\d+: `forward` assigns to self.h", error)
    assert not (tmp_path / "new.py").exists()


def test_a_problem_may_use_the_names_that_a_solution_does(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        "torch.utils.cpp_extension.load_inline", lambda **_: Mock(run=lambda *args: [args])
    )
    text = MODEL.format(chance=0.25).replace("scale", "float").replace("randn(8)", "randn(LAYOUT)")
    text = re.sub(r"\bx\b", "extension", text) + "LAYOUT, type, extension_ = 8, 'max', 0\n"
    (tmp_path / "problem.py").write_text(text)
    solve(capsys, tmp_path / "problem.py", "-o", tmp_path / "new.py")
    exec((tmp_path / "new.py").read_text(), names := {})
    assert names["ModelNew"](16)("x", 2.0)[:3] == ("x", 2.0, True)


def test_a_path_need_not_be_text_and_a_full_disk_keeps_the_old_file(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    command, name = Command(tmp_path), os.fsdecode(b"caf\xe9.json")
    command.env |= {"KERNFUSE_PYTHON": sys.executable, "PYTHONIOENCODING": "utf-8"}
    command.env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    words = ["solve", rows(tmp_path / "p", "    return x + 1"), "-o", name]
    assert command(*words).stdout.startswith("wrote caf")
    old = (tmp_path / name).read_bytes()
    assert "File too large" in command(*words, status=3, preexec_fn=limit_file_size).stderr
    assert (tmp_path / name).read_bytes() == old
    assert not list(tmp_path.glob("*.part"))


@pytest.mark.parametrize(
    ("body", "dtype", "status", "message"),
    [
        ("    if x.sum() > 0:\n        return x", "float32", 3, ":3: the function branches on"),
        (
            "    y = x + 1\n    return torch.poisson(y)",
            "float32",
            3,
            ":4: the function uses aten.poi",
        ),
        ("    return torch.rand_like(x)", "float32", 3, ":3: the function uses aten.rand_like"),
        ("    return x", "float4_e2m1fn_x2", 3, "'x': kernfuse has no torch.float4"),
        ("    return y", "float32", 2, ":3: NameError"),
        ("    return x[1:]", "float32", 2, "gives 'y' the shape [4], and the definition [5]"),
    ],
)
def test_a_refusal_names_its_place_and_writes_nothing(
    tmp_path, capsys, body, dtype, status, message
):
    problem = rows(tmp_path / "p", body, dtype)
    assert message in solve(capsys, problem, "-o", tmp_path / "s.json", status=status)["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["p"]


def test_a_folder_goes_on_after_a_refusal_and_no_problem_is_overwritten(tmp_path, capsys):
    rows(tmp_path / "in/a", "    return x[x > 0]")
    good = rows(tmp_path / "in/b", "    return x.exp()")
    assert main(["solve", str(tmp_path / "in"), "-o", str(tmp_path / "out")]) == 3
    printed = capsys.readouterr()
    assert printed.out == "2 problems: 1 solved, 1 refused\n"
    assert "[2/2] b: wrote" in printed.err
    assert [str(p.relative_to(tmp_path)) for p in tmp_path.glob("out/**/*")] == [
        "out/b",
        "out/b/solution.json",
    ]
    assert (
        "problem itself" in solve(capsys, good, "-o", good / "definition.json", status=2)["error"]
    )
