"""--kernel and --launch: the grammar, the files that people have, and the reports."""

import re
import shlex

import numpy as np
import pytest
from command import EXAMPLES, Command
from cuda_tools import require

FUNCTIONS = """
fn in_place(mut x: f32[n], a: f32 = 2) { x *= a }
fn scale(x: f32[n], a: f32 = 2) { y = a * x; return y }
"""
SCALE = """
__global__ void scale(const float *x, float *y, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i];
}
"""
KERNELS = """
#include <cstdio>
#include <cuda_fp16.h>
extern "C" __global__ void plain(const float *x, float *y, float a, int n) {}
__global__ void halves(const half *x) {}
__global__ void small(signed char c) {}
__global__ void pair(double2 p) {}
namespace a { __global__ void twin() {} }
namespace b { __global__ void twin() {} }
template <int N> __global__ void sized() { printf("%d\\n", N); }
__global__ void show(long long i, double d, half h) { printf("%lld %g %g\\n", i, d, (float)h); }
__global__ void columns(const float *x, float *y) {
    __shared__ float tile[32][32];
    tile[threadIdx.x][0] = x[8 * threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = tile[0][0];
}
"""
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry store(.param .u64 y) {
    .reg .b64 %rd<2>;
    ld.param.u64 %rd1, [y];
    st.global.u32 [%rd1+400], 0;
    ret;
}
"""
LAUNCH = "scale<<<(n + 31) / 32, 32>>>(x, y, a, n)"


def own(launch=LAUNCH, kernel="k.cu", n=100):
    return ["f.kf", f"--dim=n={n}", "--kernel", kernel, "--launch", launch]


def prepared(folder):
    require("nvcc")
    command = Command(folder)
    command.source(FUNCTIONS)
    (folder / "k.cu").write_text(SCALE + KERNELS)
    return command


@pytest.fixture(scope="module")
def kf(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def fresh(tmp_path):
    return prepared(tmp_path)


def test_results_are_saved(kf):
    np.save(kf.folder / "x.npy", np.arange(100, dtype=np.float32))
    kf("run", *own(), "--in=x=x.npy", "--in=a=0.5", "--out=y.npy", "--device=sim")
    np.testing.assert_array_equal(np.load(kf.folder / "y.npy"), np.arange(100) / 2)


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("1 + 2 * 3 - -4, a, a", "11 2 2"),
        ("-7 / 2 * 10 + -7 % 2, 1.0f / 8, .25", "-31 0.125 0.25"),
        ("1 << 40 >> 2, n, 3", "274877906944 100 3"),
        ("min(n, 0x10u) + max(n, 3LL), 1e-3 * n, true", "116 0.1 1"),
        ("n * sizeof(float4) + sizeof(unsigned char), n / 8, n / 8.", "1601 12 12.5"),
    ],
)
def test_expressions(kf, arguments, printed):
    report = kf.report("run", *own(f"show<<<1, 1>>>({arguments})"), "--zero=y")
    assert report["launches"][0]["printed"] == printed + "\n"


def test_several_launches(kf):
    first = "sized<2 * 3><<<1, 1>>>(); a::twin <<< dim3(2, n >> 5), 4, 16, 0 >>> ( );\n"
    first += "sized<7><<<1,1>>>()"
    launches = kf.report("run", *own(first), "--launch", LAUNCH, "--verify")["launches"]
    assert [launch["kernel"] for launch in launches] == ["sized<6>", "a::twin", "sized<7>", "scale"]
    assert [launch["printed"] for launch in launches] == ["6\n", "", "7\n", ""]
    assert (launches[1]["grid"], launches[1]["shared_bytes"]) == ([2, 3, 1], 16)


@pytest.mark.parametrize(
    ("launch", "status", "message"),
    [
        ("", 2, "expected a launch"),
        ("scale(x, y, a, n)", 2, "expected '<<<'"),
        ("scale<<<1, 1>>>(x, y, a, n", 2, "expected ',' or ')'"),
        ("scale<<<1, 1>>>(x, y, a, rows)", 2, "there is no 'rows'"),
        ("scale<<<1 / (n - 100), 1>>>()", 2, "division by zero"),
        ("scale<<<n << 62, 1>>>()", 2, "does not fit in 64 bits"),
        ("scale<<<-n, 1>>>()", 2, "'-n' is -100"),
        ("scale<<<a, 1>>>()", 2, "'a' is not an integer"),
        ("scale<<<x + 1, 1>>>()", 2, "'x' is not a number"),
        ("scale<<<" + "(" * 100 + "1" + ")" * 100, 2, "expected ','"),
        ("scale<<<" + "(" * 101, 3, "at most 100 deep"),
        ("sized<1>; int x = sized<1><<<1, 1>>>()", 2, "expected '<<<'"),
        ("scael<<<1, 1>>>()", 2, "scale(float const*, float*, float, int)"),
        ("sized<<<1, 1>>>()", 2, "needs its arguments"),
        ("sized<float><<<1, 1>>>()", 2, "cannot be instantiated"),
        ("twin<<<1, 1>>>()", 2, "several kernels fit"),
        ("scale<<<1, 1>>>(x, y, n)", 2, "takes 4 arguments, but the launch gives 3"),
        ("scale<<<1, 1>>>(x, y, n, a)", 2, "is int, and cannot be 'a': it is a float"),
        ("scale<<<1, 1>>>(x, n, a, n)", 2, "is float*, and cannot be 'n'"),
        ("scale<<<1, 1>>>(x, y, 1e39, n)", 2, "1e+39 does not fit"),
        ("plain<<<1, 1>>>(x, y, a, x)", 2, "a 32-bit integer, and cannot be 'x'"),
        ("plain<<<1, 1>>>(x, y, a, 1 << 32)", 2, "4294967296 does not fit"),
        ("show<<<1, 1>>>(x, 0, 0)", 2, "it is a pointer"),
        ("small<<<1, 1>>>(128)", 2, "128 does not fit"),
        ("halves<<<1, 1>>>(x)", 2, "it holds f32"),
        ("pair<<<1, 1>>>(1)", 3, "struct"),
        ("scale<<<1, 1025>>>(x, y, a, n)", 1, "bad-launch in scale"),
        ("scale<<<0, 32>>>(x, y, a, n)", 1, "bad-launch"),
        ("scale<<<dim3(1, 65536), 32>>>(x, y, a, n)", 1, "bad-launch"),
        ("scale<<<1, 32, 1 << 20>>>(x, y, a, n)", 1, "bad-launch"),
        ("scale<<<4, 32>>>(null, y, a, n)", 1, "k.cu:4: out-of-bounds"),
        ("scale<<<n / 32, 32>>>(x, y, a, n)", 1, "never written; the first is y[96]"),
        ("scale<<<4, 32>>>(x, y, 2.001, n)", 1, "differ from the reference"),
    ],
)
def test_mistakes_in_a_launch(kf, launch, status, message):
    assert message in kf.error("run", *own(launch), "--verify", status=status)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["f.kf", "--kernel=k.cu"], 2, "needs --launch"),
        (["f.kf", "--sample=2", "--device=sim"], 2, "needs --kernel"),
        ([*own(), "--device=cpu"], 2, "needs the device 'sim'"),
        ([*own(), "--zero=x"], 2, "unknown output 'x'"),
        ([*own(), "--scratch=x=4"], 2, "names two things"),
        ([*own(), "--sample=0"], 2, "from 1 to"),
        ([*own(), "--sample=2", "--out=y.npy"], 2, "incomplete"),
        ([*own(), "--sample=2", "--zero=y", "--verify"], 2, "cannot judge"),
        ([*own("scale<<<9, 32>>>(x, y, a, n)"), "--sample=1", "--verify"], 2, "wrote no result"),
        (own(kernel="missing.cu"), 2, "missing.cu: No such file"),
        (own(kernel="f.kf"), 2, "a .cu or a .ptx"),
    ],
)
def test_mistakes_in_flags(kf, flags, status, message):
    assert message in kf.error("run", *flags, status=status)


def test_a_fault_says_where(kf):
    error = kf.error("run", *own("scale<<<4, 32>>>(x, y, a, n + 1)"), status=1)
    assert error.startswith("k.cu:4: out-of-bounds in scale: ")
    assert "block (3, 0, 0), thread (4, 0, 0)" in error
    assert "buffer 'x', at byte 400" in error


@pytest.mark.parametrize(("function", "target"), [("scale", "y"), ("in_place", "x")])
def test_sampling(kf, function, target):
    def sampled(factor, status):
        flags = own(f"scale<<<(n + 31) / 32, 32>>>(x, {target}, {factor}, n)", n=100_001)
        return kf.report("run", *flags, "--fn", function, "--sample=5", "--verify", status=status)

    report = sampled("a", 0)
    assert report["launches"][0]["blocks_run"] == 5
    assert report["comparisons"][0]["judged"] == 4 * 32 + 1
    assert sampled(3, 1)["comparisons"][0]["wrong"] == 4 * 32 + 1


def test_counters(kf):
    flags = own("columns<<<1, 32>>>(x, y)", n=256)
    report = kf.report("bench", *flags)
    (launch,) = report["launches"]
    wanted = {"requests": 1, "bytes_moved": 1024, "bytes_needed": 128, "widths": {"4": 1}}
    wanted["bytes_by_width"] = {"4": 128}
    assert launch["global_loads"] == wanted
    assert launch["global_stores"] == {**wanted, "bytes_moved": 128}
    assert launch["bank_conflicts"] == 31
    assert sum(launch["by_class"].values()) == launch["warp_instructions"]
    text = kf("bench", *flags).stdout
    assert "31 bank conflicts" in text
    assert "time" not in text and "seconds" not in report


@pytest.mark.parametrize("name", ["my kernels/é, 1.cu", "-it's $HOME `x` #1.CU"])
def test_files_as_people_save_them(fresh, name):
    path = fresh.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(("\ufeff// größer" + SCALE).replace("\n", "\r\n").encode())
    flags = ["f.kf", "--dim=n=100", f"--kernel={name}", "--launch"]
    assert fresh.report("run", *flags, LAUNCH, "--verify")["verified"]
    report = fresh.report("run", *flags, "scale<<<4, 32>>>(x, y, a, 101)", status=1)
    assert report["cached"]
    assert report["error"].startswith(f"{name}:4: ")


def test_the_cache_follows_includes_and_flags(fresh):
    header = fresh.folder / "the factor.h"
    header.write_text("#ifndef FACTOR\n#define FACTOR 2\n#endif\n")
    (fresh.folder / "k.cu").write_text('#include "the factor.h"' + SCALE.replace("a *", "FACTOR *"))
    run = ["run", *own(), "--verify"]
    assert [fresh.report(*run)["cached"] for _ in range(2)] == [False, True]
    fresh.env["NVCC_APPEND_FLAGS"] = "-DFACTOR=3"
    assert not fresh.report(*run, status=1)["verified"]
    del fresh.env["NVCC_APPEND_FLAGS"]
    header.write_text(header.read_text().replace("2", "4"))
    assert not fresh.report(*run, status=1)["verified"]


def test_compiling_fails_cleanly(fresh):
    temporary = fresh.folder / "tmp"
    temporary.mkdir()
    fresh.env["TMPDIR"] = str(temporary)
    (fresh.folder / "k.cu").write_text(SCALE.replace("a *", "b *"))
    assert 'k.cu(4): error: identifier "b"' in fresh.error("run", *own())
    assert not list(temporary.iterdir())
    fresh.env["PATH"] = str(temporary)
    assert "no nvcc" in fresh.error("run", *own(), status=3)


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (PTX, 1, "k.ptx:7: out-of-bounds"),
        ("\ufeff" + PTX.replace("\n", "\r\n"), 1, "k.ptx:7: out-of-bounds"),
        (PTX.replace("%rd1, [y]", "%rd7, [y]"), 2, "line 6"),
        (PTX.replace("st.global.u32 [%rd1+400], 0", "tcgen05.wait::st.sync.aligned"), 3, "tcgen05"),
    ],
    ids=["clean", "windows", "malformed", "lacking"],
)
def test_ptx_needs_no_nvcc(tmp_path, text, status, message):
    command = Command(tmp_path)
    command.source(FUNCTIONS)
    command.env["PATH"] = str(tmp_path)
    (tmp_path / "k.ptx").write_bytes(text.encode())
    assert message in command.error("run", *own("store<<<1, 1>>>(y)", "k.ptx"), status=status)


def test_the_example(fresh):
    source = (EXAMPLES / "softmax.cu").read_text()
    line = re.search(r"kernfuse (.*)\\\n//(.*)", source)
    words = shlex.split(line[1] + line[2])
    (fresh.folder / "softmax.kf").write_text((EXAMPLES / "softmax.kf").read_text())
    (fresh.folder / "softmax.cu").write_text(source)
    assert fresh.report(*words)["verified"]
    (fresh.folder / "softmax.cu").write_text(source.replace("__syncthreads();", ""))
    assert fresh.report(*words, status=1)["fault"]["kind"] in ("shared-race", "unwritten")
