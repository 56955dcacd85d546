"""The command on the devices `sim` and `cuda`, the latter on the stand-in driver."""

import re
import subprocess

import pytest
from command import EXAMPLES, ROOT, Command
from cuda_tools import require, stand_in

NORM = EXAMPLES / "add_rms_norm.kf"
CROSSING = "fn f(x: f32[m, n]) { y = x - x.sum(0, true) + x.sum(1, true); return y }"
DOUBLING = "fn f(x: f32[n]) { y = x * 2; return y }"
# Its comment must not pass for a kernel.
OWN_PTX = """.version 8.0
.target sm_80
.address_size 64
// .entry decoy() {
.visible .entry twice(.param .u64 x, .param .u64 y, .param .u32 n) {
    .reg .b32 i, v; .reg .b64 a; .reg .pred p;
    mov.u32 i, %ctaid.x;
    ld.param.u32 v, [n]; setp.ge.u32 p, i, v; @p ret;
    ld.param.u64 a, [x]; mad.wide.u32 a, i, 4, a; ld.global.f32 v, [a];
    add.f32 v, v, v;
    ld.param.u64 a, [y]; mad.wide.u32 a, i, 4, a; st.global.f32 [a], v;
}
"""


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def on_gpu(kf):
    kf.env["LD_LIBRARY_PATH"] = str(stand_in().parent)
    return kf


def test_without_a_gpu(kf):
    assert "no device 'cuda'" in kf.error("run", NORM, "--device=cuda", status=3)
    assert "sm_80" in kf.error("run", NORM, "--device=sim:sm_75")


@pytest.mark.parametrize(
    ("result", "words"), [(100, "finds no GPU"), (803, "does not start (error 803")]
)
def test_a_driver_that_does_not_start(on_gpu, result, words):
    on_gpu.env["STAND_IN_INIT"] = str(result)
    assert words in on_gpu.error("run", NORM, "--device=cuda", status=3)
    assert "cuda" not in on_gpu("devices").stdout


def test_gpus_are_listed(on_gpu):
    gpus = [d for d in on_gpu.report("devices")["devices"] if d["name"].startswith("cuda")]
    assert [(gpu["name"], gpu["isa"]) for gpu in gpus[:2]] == [
        ("cuda:0", "sm_90"),
        ("cuda:1", "sm_86"),
    ]
    assert ["too old" in gpu["summary"] for gpu in gpus] == [False, False, False, True]


@pytest.mark.parametrize("name", ["sim", "sim:sm_80", "sim:sm_120", "cuda", "cuda:1", "cuda:2"])
def test_run_with_rows_that_need_all_of_a_chip(on_gpu, name):
    flags = [EXAMPLES / "l2norm.kf", "--dim=rows=2", "--device", name]
    assert on_gpu.report("run", *flags, "--verify")["verified"]
    assert on_gpu.report("explain", *flags)["device"] == name


def test_a_product_with_tensor_maps(on_gpu):
    source = on_gpu.source("fn f(a: f16[128, 128], b: f16[128, 128]) { return a @ b }")
    assert "tensor_map" in on_gpu("emit", source, "--target=ptx", "--arch=sm_90", "--json").stdout
    assert on_gpu.report("run", source, "--device=cuda", "--verify")["verified"]


def test_the_route_through_nvrtc(on_gpu):
    require("nvcc")
    on_gpu.env["KERNFUSE_CODEGEN"] = "cuda"
    flags = [on_gpu.source(CROSSING), "--dim=m=5", "--dim=n=70"]
    for name in "cuda", "sim":
        assert on_gpu.report("run", *flags, "--device", name, "--verify")["verified"]
        assert on_gpu.report("explain", *flags, "--device", name)["codegen"] == "cuda"
    assert on_gpu.report("run", *flags, "--verify")["verified"]


def test_bench_counts_on_the_simulator(kf):
    report = kf.report("bench", NORM, "--device=sim", "--dim=rows=8192", "--sample=4")
    (launch,) = report["launches"]
    buffers = {buffer["name"]: buffer for buffer in launch["buffers"]}
    rows = 8192 * launch["blocks_run"] // launch["grid"][0]
    assert buffers["x"]["loads"]["bytes_moved"] == rows * 4096 * 2
    assert set(buffers["y"]) == {"name", "stores"}


def own(kf, arguments="x, y, n"):
    (kf.folder / "k.ptx").write_text(OWN_PTX)
    launch = f"twice<<<n + 1, 1>>>({arguments})"
    return [kf.source(DOUBLING), "--kernel=k.ptx", "--launch", launch, "--dim=n=9"]


def test_an_own_kernel_goes_to_the_gpu_if_there_is_one(on_gpu):
    report = on_gpu.report("run", *own(on_gpu), "--verify")
    assert (report["device"], report["verified"]) == ("cuda", True)
    assert on_gpu.report("run", *own(on_gpu), "--sample=2")["device"] == "sim"
    assert "--device sim will say where" in on_gpu.error(
        "run", *own(on_gpu, "x, y, n + 1"), status=1
    )
    assert "twice" in on_gpu.error("run", *own(on_gpu, "x, y"))


def test_check_goes_on_after_a_fault_on_the_gpu(on_gpu):
    assert on_gpu.report("check", *own(on_gpu))["device"] == "cuda"
    on_gpu("check", *own(on_gpu, "null, y, n"), status=1)


@pytest.mark.parametrize("whose", ["generated", "own"])
def test_bench_times_on_a_gpu(on_gpu, whose):
    on_gpu.env["STAND_IN_IDLE"] = "1"
    flags = own(on_gpu) if whose == "own" else [on_gpu.source(DOUBLING), "--dim=n=9"]
    report = on_gpu.report("bench", *flags, "--device=cuda")
    assert report["bytes"] == 72
    assert report["share_of_limit"] == pytest.approx(
        72 / report["seconds"] / report["limit_bytes_per_second"]
    )


def launch_flags(entry, sizes):
    """--scratch and --launch for an entry of `emit --json`, read as a host would."""

    def value(text):
        return eval(text.replace("/", "//"), {}, sizes)

    def argument(parameter, phase):
        kind, text = parameter["kind"], parameter["value"]
        if kind in ("multiplier", "shift"):
            shift = 31 + (value(text) - 1).bit_length()
            return shift if kind == "shift" else -(-(2**shift) // value(text))
        return value(text) if kind == "size" else phase if kind == "phase" else text

    assert all(map(value, entry["guards"]))
    flags = [f"--scratch={lot['name']}={value(lot['bytes'])}" for lot in entry["workspace"]]
    for kernel in entry["kernels"]:
        shape = value(kernel["grid"][0]), kernel["block"][0], kernel["dynamic_shared_bytes"]
        for phase in range(kernel["phases"]):
            arguments = ", ".join(str(argument(p, phase)) for p in kernel["parameters"])
            flags += [
                "--launch",
                "{}<<<{}, {}, {}>>>({})".format(kernel["name"], *shape, arguments),
            ]
    return flags


@pytest.mark.parametrize(("target", "file"), [("ptx", "k.ptx"), ("cuda", "k.cu")])
def test_emitted_kernels_launch_as_their_json_says(kf, target, file):
    if target == "cuda":
        require("nvcc")
    sizes = {"m": 700, "n": 37}
    flags = [kf.source(CROSSING), *(f"--dim={name}={size}" for name, size in sizes.items())]
    report = kf.report("emit", *flags, "--target", target, "--arch=sm_90")
    (kf.folder / file).write_text(report["source"])
    assert [entry["name"] for entry in report["entries"]] == ["vector", "scalar"]
    for entry, alignment in zip(report["entries"], (16, 4), strict=True):
        assert {tensor["alignment"] for tensor in entry["tensors"]} == {alignment}
        assert f"The {entry['name']} entry. It applies to" in report["source"]
        launches = launch_flags(entry, sizes)
        assert kf.report("run", *flags, "--kernel", file, *launches, "--verify")["verified"]


def test_emit_names_the_chips(kf):
    assert ".target sm_80" in kf("emit", NORM, "--target=ptx").stdout
    assert "sm_120" in kf.error("emit", NORM, "--target=ptx", "--arch=sm_70")
    assert "plan for sm_100" in kf("emit", NORM, "--target=ir", "--arch=sm_100").stdout


def test_the_drivers_table_agrees_with_cuda_h(tmp_path):
    require("nvcc")
    header = (ROOT / "src" / "base" / "driver.h").read_text()
    names = re.findall(r"\b(CU_[A-Z_0-9]+)(?: = \d|,| })", header)
    names += [f"CU_ERROR_{name}" for name in re.findall(r"X\(([A-Z_]+), \d", header)]
    prefixes = {
        "CU_(?=ERROR|SUCCESS)": "CUDA_",
        "CU_TENSOR_TF": "CU_TENSOR_MAP_DATA_TYPE_TFLOAT",
        "CU_TENSOR_U": "CU_TENSOR_MAP_DATA_TYPE_UINT",
        "CU_TENSOR_S": "CU_TENSOR_MAP_DATA_TYPE_INT",
        "CU_TENSOR_F": "CU_TENSOR_MAP_DATA_TYPE_FLOAT",
        "CU_TENSOR_BF": "CU_TENSOR_MAP_DATA_TYPE_BFLOAT",
        "CU_SWIZZLE_NONE": "CU_TENSOR_MAP_SWIZZLE_NONE",
        r"CU_SWIZZLE_(\d+)": r"CU_TENSOR_MAP_SWIZZLE_\1B",
        "CU_DEVICE_": "CU_DEVICE_ATTRIBUTE_",
        "CU_FUNC_": "CU_FUNC_ATTRIBUTE_",
        "CU_CAPTURE_": "CU_STREAM_CAPTURE_MODE_",
    }
    lines = []
    for ours in names:
        theirs = ours
        for pattern, prefix in prefixes.items():
            theirs = re.sub(f"^{pattern}", prefix, theirs)
        lines.append(f"constexpr int our_{ours} = ours::{ours};")
        lines.append(f"static_assert(our_{ours} == {theirs});")
    assert len(names) > 40
    (tmp_path / "our_constants.h").write_text("\n".join(lines[::2]))
    (tmp_path / "their_constants.h").write_text("\n".join(lines[1::2]))
    # In C++ a structure's tag is a type's name already.
    (tmp_path / "our_driver.h").write_text(re.sub(r"typedef struct (?=\w)", r"\g<0>Tag", header))
    source = ROOT / "tests" / "cuda" / "driver_table.cpp"
    flags = [f"-I{tmp_path}", "-std=c++17", "-c", "-o", tmp_path / "table.o"]
    subprocess.run(["nvcc", *flags, source], check=True)
