"""wgmma, TMA and mbarriers as Triton uses them: right kernels pass, and damaged ones are found."""

import json
import re
import subprocess
import sys

import pytest
from command import Command
from cuda_tools import CUDA, require

# What the PTX of each must hold, so that it stays evidence of that.
WITNESSES = {
    "plain": r"m64n64k16\.f32\.f16\.f16 .*, 0, 1;",
    "wide": r"m64n256k16",
    "transposed": r"swizzle_mode.*0x1;(?s:.*)f16\.f16 .*, 1, 0;",
    "narrow": r"m64n16k16\.f32\.bf16\.bf16 .*, 1, 1;",
    "registers": r"bf16\.bf16 \{.*\}, \{",
    "tf32": r"k8\.f32\.tf32\.tf32",
    "f16_sums": r"k16\.f16\.f16\.f16",
    "fp8": r"k32\.f32\.e4m3\.e5m2",
    "i8": r"k32\.s32\.s8\.s8",
    "cluster": r"\.reqnctapercluster 2",
    "specialised": r"setmaxnreg",
    "staged": r"cp\.async\.cg(?s:.*)wgmma",
    "odd": r"st\.shared(?s:.*)wgmma",
    "boxes": r"cp\.reduce\.async\.bulk\.tensor\.5d",
}


@pytest.fixture(scope="module")
def kf(tmp_path_factory):
    return Command(tmp_path_factory.mktemp("hopper"))


@pytest.fixture(scope="module")
def run(kf):
    """Runs a kernel, or other text in its place."""
    require("triton")
    env = {**kf.env, "TRITON_CACHE_DIR": str(kf.folder / "triton")}
    script = [sys.executable, "-B", "-W", "ignore", CUDA / "triton_hopper.py", kf.folder]
    runs = json.loads(subprocess.check_output(script, env=env))
    assert runs.keys() == WITNESSES.keys()

    def run(name, ptx, status):
        function, sizes, launch = runs[name]
        (kf.folder / "k.ptx").write_text(ptx)
        flags = ["--fn", function, "--kernel=k.ptx", "--launch", launch, "--scratch=maps=65536"]
        flags += [f"--dim={size}" for size in sizes.split()]
        return kf.report("run", CUDA / "hopper.kf", *flags, "--verify", status=status)

    return run


@pytest.mark.parametrize("name", WITNESSES)
def test_right_kernel(kf, run, name):
    ptx = (kf.folder / f"{name}.ptx").read_text()
    assert re.search(WITNESSES[name], ptx)
    assert run(name, ptx, 0)["verified"]


TRY_WAIT = r"mbarrier\.try_wait\S* (\w+),.*"
EXPECT = r"(mbarrier\.arrive\.expect_tx.*, )16384"
MATRIX_WAIT = r"(wgmma\.wait_group\S*) \d"


@pytest.mark.parametrize(
    ("name", "pattern", "change", "kind", "words"),
    [
        ("plain", TRY_WAIT, r"mov.pred \1, 1;", "async-copy", "read of global_smem before"),
        ("plain", EXPECT, r"\g<1>8192", "async-copy", "expected too few bytes"),
        (
            "plain",
            EXPECT,
            r"\g<1>16400",
            "barrier",
            "expects 16400 bytes, but copies brought 16384",
        ),
        (
            "plain",
            EXPECT,
            r"\g<1>16000",
            "barrier",
            "expects 16000 bytes, but copies brought 16384",
        ),
        ("plain", r"(wgmma\.wait_group\S*) 1", r"\1 2", "async-matrix", "wgmma may still read"),
        ("plain", r"(wgmma\.wait_group\S*) 0", r"\1 1", "async-matrix", "read of an accumulator"),
        ("plain", r"wgmma\.fence.*", "", "async-matrix", "no wgmma.fence"),
        ("plain", r"fence\.proxy\.async.*", "", "proxy-fence", "asynchronous write"),
        ("plain", r"\tcp\.async\.bulk\.wait_group\s.*", "", "async-copy", "exits without waiting"),
        ("plain", r"@\S+ mbarrier\.init.*", "", "barrier", "not initialised"),
        ("staged", r"fence\.proxy\.async.*", "", "proxy-fence", "asynchronous read"),
        ("staged", r"(cp\.async\.wait_group\s+)2", r"\g<1>3", "async-copy", "read of global_smem"),
        ("staged", r"(wgmma\.wait_group\S*) 1", r"\1 2", "async-matrix", "wgmma may still read"),
        ("registers", MATRIX_WAIT, r"\1 2", "async-matrix", "write of a register of A"),
        ("specialised", MATRIX_WAIT, r"\1 3", "async-matrix", "may still read"),
        ("specialised", TRY_WAIT, r"mov.pred \1, 1;", "async-matrix", "may still read"),
        ("specialised", r"(mbarrier\.init.*), 128;", r"\1, 129;", "barrier", "lacks 1 of its"),
    ],
)
def test_damaged_kernel(kf, run, name, pattern, change, kind, words):
    ptx, changes = re.subn(pattern, change, (kf.folder / f"{name}.ptx").read_text())
    assert changes
    fault = run(name, ptx, 1)["fault"]
    assert fault["kind"] == kind, fault["what"]
    assert words in fault["what"]
