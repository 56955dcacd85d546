"""kernfuse check --mutants"""

import json

import pytest
from command import ROOT, Command
from cuda_tools import require

TEXTBOOK = ROOT / "bench" / "textbook"
FAMILIES = ["arithmetic", "boundary", "indexing", "precision", "semantic", "synchronisation"]

# Line 10 is harmless however its constant changes, and line 12 can be made endless.
TWICE = """.version 8.0
.target sm_80
.address_size 64
.visible .entry twice(.param .u64 x, .param .u64 y, .param .u32 n) {
  .reg .pred %p; .reg .b32 %i, %n; .reg .f32 %v, %unused; .reg .b64 %x, %y, %a;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u32 %n, [n];
  mov.u32 %i, %tid.x;
next: setp.ge.s32 %p, %i, %n; @%p bra done;
  mad.wide.s32 %a, %i, 4, %x; ld.global.f32 %v, [%a]; mul.f32 %v, %v, 0f40000000;
  mov.f32 %unused, 0f40400000;
  mad.wide.s32 %a, %i, 4, %y; st.global.f32 [%a], %v;
  add.s32 %i, %i, 1; bra next;
done: ret; }
"""


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def twice(kf, factor=2):
    (kf.folder / "k.ptx").write_text(TWICE)
    source = kf.source(f"fn f(x: f32[n]) {{ y = x * {factor}; return y }}")
    launch = "twice<<<1, 1>>>(x, y, n)"
    return ["check", source, "--dim=n=100", "--kernel=k.ptx", "--launch", launch, "--mutants"]


def assert_adds_up(mutants):
    families = mutants["families"]
    assert [family["name"] for family in families] == FAMILIES
    assert sum(family["total"] for family in families) == mutants["total"]
    assert sum(family["killed"] for family in families) == mutants["killed"]
    for family in families:
        left = [each for each in mutants["survivors"] if each["family"] == family["name"]]
        assert family["killed"] + len(left) == family["total"]
        assert len(family["by_suite"]) == len(mutants["suites"])
        assert max(family["by_suite"]) <= family["killed"] <= sum(family["by_suite"])
        assert family["plain"][0] <= family["plain"][1]


def test_a_users_cuda_kernel(kf):
    require("nvcc")
    source = TEXTBOOK / "core.cu"
    words = ["check", TEXTBOOK / "core.kf", "--fn=l2norm", "--kernel", source, "--mutants"]
    words += ["--launch=l2norm_kernel<<<rows, 256>>>(x, y, n)", "--dim=rows=2", "--dim=n=300"]
    mutants = kf.report(*words, "--html=page.html")["mutants"]
    assert_adds_up(mutants)
    families = {family["name"]: family for family in mutants["families"]}
    assert all(family["killed"] for family in families.values())
    assert families["synchronisation"]["killed"] == families["synchronisation"]["total"]
    assert families["precision"]["plain"][1] < families["precision"]["killed"]

    # Only the square of this load is used.
    (harmless,) = [each for each in mutants["survivors"] if "loses its sign" in each["change"]]
    assert harmless["file"] == str(source)
    lines = source.read_text().splitlines()[harmless["line"] - 1 :]
    assert [line.strip() for line in lines[:2]] == ["float v = x[row * n + i];", "sum += v * v;"]
    assert "loses its sign" in (kf.folder / "page.html").read_text()

    fewer = kf.report(*words, *(f"--suite={name}" for name in mutants["smallest_set"]))["mutants"]
    assert len(fewer["suites"]) < len(mutants["suites"])
    assert fewer["survivors"] == mutants["survivors"]


def test_ptx_without_line_information(kf):
    result = kf(*twice(kf))
    assert "\n  k.ptx:10: arithmetic: a constant has the wrong sign: -3 for 3" in result.stdout
    assert "k.ptx:12:" not in result.stdout
    assert "plain at 0.0001" in result.stdout
    total = kf.report(*twice(kf))["mutants"]["total"]
    assert result.stderr.splitlines()[-1].startswith(f"{total} of {total} mutants")


def test_our_own_kernel(kf):
    source = kf.source("fn f(x: f32[3, 70]) { y = x / sum(abs(x), dim=1, keepdim=true); return y }")
    mutants = kf.report("check", source, "--mutants")["mutants"]
    assert_adds_up(mutants)
    assert mutants["killed"] > 0.7 * mutants["total"] > 70
    assert not [each for each in mutants["survivors"] if each["instruction"].startswith("abs")]


def test_the_report_is_the_same_on_any_number_of_threads(kf):
    reports = []
    for threads in "13":
        kf.env["OMP_NUM_THREADS"] = threads
        reports.append(kf.report(*twice(kf))["mutants"])
    assert reports[0] == reports[1]


def test_a_plain_check_that_fails_the_kernel_kills_nothing(kf):
    mutants = kf.report(*twice(kf, 2.002), "--rtol=0.01", "--atol=0.01")["mutants"]
    assert mutants["plain_passes"] == [True, False]
    assert {family["plain"][1] for family in mutants["families"]} == {0}


def test_a_wrong_kernel_is_not_mutated(kf):
    assert "mutants" not in json.loads(kf(*twice(kf, 3), "--json", status=1).stdout)


def test_only_the_simulator_runs_mutants(kf):
    source = kf.source("fn f(x: f32[n]) { y = -x; return y }")
    assert "needs the device 'sim'" in kf.error("check", source, "--mutants", "--device=cpu")
