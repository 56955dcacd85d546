"""The text for each GPU before its own compiler, and the device `opencl`.

scripts/check-targets also runs the tests that are marked `sweep`.
"""

import re
import subprocess
import zlib

import pytest
from command import COMMAND, EXAMPLES, ROOT, Command
from cuda_tools import require

CORE_FILES = """tanh swish selu hardsigmoid softplus softsign elu hardtanh min l1norm l2norm
    rms_norm add_rms_norm layer_norm softmax"""
CORE = [
    (file, function)
    for file in CORE_FILES.split()
    for function in re.findall(r"^fn (\w+)\(x:", (EXAMPLES / f"{file}.kf").read_text(), re.M)
]
SMALL = {
    "tiled_matmul": "rows=19 k=33 n=17",
    "histogram": "rows=7 columns=301",
    "normalize": "rows=301",
    "add_rms_norm": "rows=2",
    "softmax": "rows=2",
    "rope": "tokens=2",
}


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def sample(cases, percent):
    def marks(case):
        return [] if zlib.crc32(case[-1].encode()) % 100 < percent else [pytest.mark.sweep]

    return [pytest.param(*case, marks=marks(case), id=case[-1]) for case in cases]


def small_run(name):
    sizes = [f"--dim={size}" for size in SMALL[name].split()]
    return ["run", EXAMPLES / f"{name}.kf", *sizes, "--verify"]


def core_text(kf, file, function, target, chip):
    words = [f"--fn={function}", "--dim=rows=8192", f"--target={target}", f"--arch={chip}"]
    return kf("emit", EXAMPLES / f"{file}.kf", *words).stdout


def tool(*words, text):
    result = subprocess.run(words, input=text, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx1100"])
@pytest.mark.parametrize(("file", "function"), sample(CORE, 10))
def test_hip_makes_code_objects_without_scratch(kf, file, function, chip):
    require("clang-19")
    text = core_text(kf, file, function, "hip", chip)
    usage = "-Rpass-analysis=kernel-resource-usage"
    report = tool(ROOT / "scripts/compile-hip", chip, "-", kf.folder / "k.o", usage, text=text)
    assert (kf.folder / "k.o").read_bytes().startswith(b"\x7fELF")
    scratch = re.findall(r"ScratchSize \[bytes/lane\]: (\d+)", report)
    assert scratch == ["0"] * text.count('extern "C" __global__')


def test_hip_compiles_for_the_host_too_but_not_for_another_width(kf):
    require("clang-19")
    text = core_text(kf, "softmax", "softmax_f32", "hip", "gfx942")
    flags = ["-xhip", "-nogpulib", "-nogpuinc", "--offload-arch=gfx942", "--offload-host-only"]
    tool("clang-19", *flags, "-c", "-", "-o", kf.folder / "k.o", text=text)
    with pytest.raises(AssertionError, match="for waves of 64"):
        tool(ROOT / "scripts/compile-hip", "gfx1100", "-", kf.folder / "k.o", text=text)


@pytest.mark.parametrize(("file", "function"), sample(CORE, 6))
def test_nvcc_keeps_accesses_whole_and_contracts_nothing(kf, file, function):
    require("nvcc")
    (kf.folder / "k.cu").write_text(core_text(kf, file, function, "cuda", "sm_90"))
    words = ["nvcc", "-arch=sm_90", "-ptx", "-Werror=all-warnings", "-o", "-", kf.folder / "k.cu"]
    ptx = tool(*words, text="")
    assert ".local" not in ptx
    assert not re.search(r"\b(mul|div|sqrt)(\.approx|\.full)?\.f32", ptx)
    for entry in ptx.split(".entry ")[1:]:
        if "_scalar(" not in entry:
            assert re.search(r"ld\.global\.nc\.v4\.[buf]32", entry)
            assert file == "min" or re.search(r"st\.global\.v4\.[buf]32", entry)


@pytest.mark.parametrize("chip", ["cl12", "cl12_half", "cl30_sub16", "cl30_sub32_half"])
def test_clang_accepts_each_kind_of_opencl(kf, chip):
    require("clang-19")
    text = core_text(kf, "softmax", "softmax_f16", "opencl", chip)
    assert ("cl_khr_fp16" in text, "sub_group" in text) == ("half" in chip, "sub" in chip)
    standard = f"-cl-std=CL{chip[2]}.{chip[3]}"
    tool(
        "clang-19", "-xcl", standard, "--target=spir64", "-fsyntax-only", "-Werror", "-", text=text
    )


@pytest.mark.parametrize("name", ["tiled_matmul", "histogram", "normalize"])
@pytest.mark.parametrize("where", ["opencl", "fibers:gfx942", "fibers:apple7"])
def test_hand_written_examples_run_unchanged(kf, where, name):
    require("clang-19")
    assert kf.report(*small_run(name), f"--device={where}")["verified"]


@pytest.mark.parametrize("name", SMALL)
def test_oclgrind_reports_nothing(kf, name):
    require("oclgrind")
    words = [ROOT / "scripts/oclgrind", kf.folder / "log", COMMAND, *small_run(name)]
    result = subprocess.run([*words, "--device=opencl"], env=kf.env, check=False)
    assert (result.returncode, (kf.folder / "log").read_text()) == (0, "")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[0] = thread.x", "data race"),
        ("shared s: i64[4]; s[thread.x] += 1; y[thread.x] = s[thread.x]", "Uninit"),
    ],
)
def test_oclgrind_would_report_a_fault(kf, body, words):
    require("oclgrind")
    source = kf.source(f"kernel k() -> y: i64[4] blocks(1) threads(4) {{ {body} }}")
    command = [ROOT / "scripts/oclgrind", "log", COMMAND, "run", source, "--device=opencl"]
    subprocess.run(command, cwd=kf.folder, env=kf.env, check=True)
    assert words in (kf.folder / "log").read_text()


def test_opencl_is_listed_and_its_binaries_are_cached(kf):
    require("oclgrind")
    assert "opencl:0" in [device["name"] for device in kf.report("devices")["devices"]]
    source = kf.source("fn f(x: f32[9]) { y = -x; return y }")
    kernels = [kf.report("explain", source, "--device=opencl:0")["kernels"] for _ in range(2)]
    assert [kernel["cached"] for (kernel,) in kernels] == [False, True]


def test_opencl_says_what_is_missing(kf):
    source = kf.source("fn f(x: f32[9]) { y = -x; return y }")
    assert "a number follows the colon" in kf.error("run", source, "--device=opencl:first")
    if "opencl:0" in kf("devices").stdout:
        assert "the last is opencl:" in kf.error("run", source, "--device=opencl:64")
    (kf.folder / "none").mkdir()
    kf.env["OCL_ICD_VENDORS"] = str(kf.folder / "none")
    assert "installed" in kf.error("run", source, "--device=opencl", status=3)
    assert "opencl" not in kf("devices").stdout


def test_fibers_exist_only_for_tests(kf):
    del kf.env["KERNFUSE_TEST_FIBERS"]
    assert "unknown device" in kf.error(*small_run("rope"), "--device=fibers:gfx942")


def parameters(kf, source, target):
    (kernel,) = kf.report("emit", source, f"--target={target}")["entries"][0]["kernels"]
    return {parameter.pop("value"): parameter for parameter in kernel["parameters"]}


def test_metal_refuses_f64_but_not_arithmetic_on_numbers(kf):
    source = kf.source("fn f(x: f64[9]) { y = -x; return y }")
    assert "Metal has no f64" in kf.error("emit", source, "--target=metal", status=3)
    source = kf.source("fn f(x: f32[9], a: f64 = 0.3) { y = x * (1 / (a + 0.5)); return y }")
    assert parameters(kf, source, "metal")["f32(div(1.0, add(a, 0.5)))"]["kind"] == "formula"
    require("clang-19")
    assert kf.report("run", source, "--device=fibers:apple7", "--verify")["verified"]


def test_launch_data_says_where_each_argument_goes(kf):
    names = [f"x{i}" for i in range(33)]
    signature = ", ".join(f"{name}: f32[9]" for name in names)
    source = kf.source(f"fn f({signature}, a: f32 = 3) {{ y = ({'+'.join(names)}) * a; return y }}")
    places = parameters(kf, source, "metal").values()
    direct = [place["index"] for place in places if "byte_offset" not in place]
    assert direct == list(range(30))
    assert {place["index"] for place in places if "byte_offset" in place} == {30}
    taken = [
        place[key]
        for place in parameters(kf, source, "opencl").values()
        for key in ("index", "offset_index")
        if key in place
    ]
    assert taken == list(range(len(places) + 34))
    require("clang-19")
    assert kf.report("run", source, "--device=fibers:apple7", "--verify")["verified"]
