"""`kernfuse check`: our own kernels pass, and a failure is reported so that it can be replayed."""

import json
import re
import shlex
from html.parser import HTMLParser

import numpy
import pytest
from command import EXAMPLES, ROOT, Command

CORE = ROOT / "bench" / "textbook" / "core.kf"
NORMS = [EXAMPLES / f"{name}.kf" for name in ("rms_norm", "layer_norm", "softmax")]
DOUBLE = "fn double(x: f32[rows, n]) { y = x + x; return y }"


def functions(path, pattern=r"\w+"):
    return [(path, name) for name in re.findall(rf"^fn ({pattern})\(", path.read_text(), re.M)]


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def assert_passes(report):
    assert report["passed"]
    assert report["warnings"] == []
    assert report["cases"] > 40


@pytest.mark.parametrize("where", ["cpu", "sim"])
@pytest.mark.parametrize(("path", "name"), functions(CORE), ids=lambda x: getattr(x, "stem", x))
def test_our_core_problems(kf, path, name, where):
    # The large shape takes half of the time, so each problem has it on one device.
    skip = ["--skip=large-shape"] if (where == "sim") == name.startswith("matmul") else []
    assert_passes(kf.report("check", path, "--fn", name, "--device", where, *skip))


@pytest.mark.parametrize(
    ("path", "name", "where"),
    [
        (*pair, where)
        for where, pattern in [("sim", r"\w+_b?f\d+"), ("cpu", r"\w+_bf16")]
        for path in NORMS
        for pair in functions(path, pattern)
    ],
    ids=lambda x: getattr(x, "stem", x),
)
def test_our_norms(kf, path, name, where):
    assert_passes(kf.report("check", path, "--fn", name, "--device", where, "--dim=rows=2"))


def own(kf, steps="add.f32 %v, %v, %v;", bound="lt", name="k.ptx"):
    """A thread for each element, which does `steps` with its element %v at column %column."""
    (kf.folder / name).write_text(f"""
        .version 8.0
        .target sm_80
        .address_size 64
        .visible .entry k(.param .u64 x, .param .u64 y, .param .u32 count, .param .u32 n) {{
            .reg .pred %p; .reg .f32 %v; .reg .u32 %i, %j, %n, %column; .reg .u64 %at, %from, %to;
            mov.u32 %i, %ctaid.x; mov.u32 %j, %tid.x; mad.lo.u32 %i, %i, 64, %j;
            ld.param.u32 %j, [count]; setp.{bound}.u32 %p, %i, %j; @!%p ret;
            ld.param.u32 %n, [n]; rem.u32 %column, %i, %n; mul.wide.u32 %at, %i, 4;
            ld.param.u64 %from, [x]; add.u64 %from, %from, %at; ld.global.f32 %v, [%from];
            ld.param.u64 %to, [y]; add.u64 %to, %to, %at;
            {steps}
            st.global.f32 [%to], %v;
        }}""")
    launch = "k<<<(rows * n + 63) / 64, 64>>>(x, y, rows * n, n)"
    return ["check", kf.source(DOUBLE), "--kernel", name, "--launch", launch]


# It leaves the columns after the last whole 32 as they are.
TAIL = "and.b32 %n, %n, -32; setp.lt.u32 %p, %column, %n; @%p add.f32 %v, %v, %v;"


def test_a_failure_is_explained_shrunk_and_replayed(kf):
    words = [*own(kf, TAIL, name="it's $a <b> kernel.ptx"), "--suite=misaligned", "--suite=aligned"]
    report = kf.report(*words, "--save", "my case.safetensors", status=1)
    assert [suite["result"] for suite in report["suites"]] == ["passed", "failed"]
    failure, smallest = report["suites"][1]["failure"], report["smallest"]
    assert (failure["kind"], failure["shape"], failure["wrong"]) == ("value", [67, 131], 67 * 3)
    assert failure["where"] == "the last tile of 32 columns, from 128"
    assert all(re.fullmatch(r"\.+[1-9]*9", row) for row in failure["map"]["cells"])
    assert smallest["sizes"] == {"rows": 1, "n": 1}
    worst = smallest["worst"]
    assert smallest["inputs"] == {"x": [worst["got"]]}
    assert numpy.float32(worst["expected"]) == 2 * numpy.float32(worst["got"])

    assert "$a" not in re.sub(r"'[^']*'", "", report["replay"].replace("'\\''", ""))
    again = kf.report(*shlex.split(report["replay"])[1:], status=1)
    assert (again["smallest"]["suite"], again["smallest"]["worst"]) == ("given", worst)
    saved = (kf.folder / "my case.safetensors").read_bytes()
    header = json.loads(saved[8 : 8 + int.from_bytes(saved[:8], "little")])
    assert {"x", "expected.y", "got.y"} <= header.keys()
    assert kf.report(*words, "--multiple=n=32")["passed"]


def test_the_page_is_self_contained_and_keeps_names_as_text(kf):
    words = own(kf, TAIL, name="<img src=x>&.ptx")
    text = kf(*words, "--suite=misaligned", "--html=report.html", status=1).stdout
    assert "--in double.failure.safetensors" in text
    tags, shown = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = shown.append
    parser.feed((kf.folder / "report.html").read_text())
    assert {"svg", "rect"} <= tags
    assert not tags & {"img", "script", "link", "src", "href"}
    assert "<img src=x>&.ptx on sim" in "".join(shown)


def test_the_simulators_faults_count(kf):
    report = kf.report(*own(kf, bound="le"), status=1)
    assert report["fault"]["kind"] == "out-of-bounds"
    assert report["smallest"]["message"].startswith("k.ptx:10: out-of-bounds in k")
    assert report["smallest"]["sizes"] == {"rows": 1, "n": 1}


def test_both_sizes_of_a_map_are_large_at_once(kf):
    steps = """add.f32 %v, %v, %v; div.u32 %j, %i, %n; setp.ge.u32 %p, %j, 256;
        setp.ge.and.u32 %p, %column, 8, %p; @%p neg.f32 %v, %v;"""
    kf(*own(kf, steps), "--suite=aspect", status=1)


def test_the_spikes_of_two_inputs_do_not_cancel(kf):
    (kf.folder / "k.kf").write_text("""
        fn f(a: f32[n], b: f32[n]) { y = mean((a - b) ** 2); return y }
    """)
    (kf.folder / "k.ptx").write_text("""
        .version 8.0
        .target sm_80
        .address_size 64
        .visible .entry k(.param .u64 a, .param .u64 b, .param .u64 y, .param .u32 n) {
            .reg .pred %p; .reg .f32 %x, %z, %s; .reg .u32 %n, %left; .reg .u64 %a, %b;
            ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u32 %n, [n];
            setp.gt.u32 %p, %n, 4096; selp.u32 %left, 4096, %n, %p; mov.f32 %s, 0.0;
        next:
            ld.global.f32 %x, [%a]; ld.global.f32 %z, [%b]; sub.f32 %x, %x, %z;
            fma.rn.f32 %s, %x, %x, %s; add.u64 %a, %a, 4; add.u64 %b, %b, 4;
            sub.u32 %left, %left, 1; setp.ne.u32 %p, %left, 0; @%p bra next;
            cvt.rn.f32.u32 %x, %n; div.rn.f32 %s, %s, %x;
            ld.param.u64 %a, [y]; st.global.f32 [%a], %s;
        }""")
    words = ["check", "k.kf", "--kernel=k.ptx", "--launch=k<<<1, 1>>>(a, b, y, n)", "--suite=edges"]
    kf(*words, "--range=n=..4096")
    kf(*words, status=1)


def test_f32_arithmetic_behind_an_f64_output_is_no_fault(kf):
    source = kf.source("""
        kernel total(x: f32[n]) -> y: f64[n] blocks((n + 63) // 64) threads(64) {
            if global.x < n { y[global.x] = f64(tanh(x[global.x]) * 1.1 + exp(x[global.x])) }
        }""")
    kf("run", source, "--verify", "--dim=n=100", "--device=sim")


def test_outputs_are_zeroed_on_request(kf):
    words = [*own(kf, "red.global.add.f32 [%to], %v;" * 2 + "ret;"), "--suite=second-call"]
    kf(*words, status=1)
    kf(*words, "--zero=y")


def test_what_a_user_may_state(kf):
    words = [*own(kf, "abs.f32 %v, %v; add.f32 %v, %v, %v;"), "--dim=rows=3", "--range=n=..40"]
    kf(*words, status=1)
    kf(*words, "--range=x=0..")
    numpy.save(kf.folder / "x.npy", numpy.ones((3, 7), numpy.float32))
    suites = kf.report(*words, "--in=x=x.npy")["suites"]
    assert [suite["name"] for suite in suites] == ["given", "second-call"]

    words = [*own(kf, "mul.f32 %v, %v, 2.002;"), "--suite=signed"]
    kf(*words, status=1)
    kf(*words, "--rule=kernelbench", status=1)
    kf(*words, "--rule=sol")
    kf(*words, "--rtol=2e-3")


def test_warnings_fail_only_when_asked_to(kf):
    words = [*own(kf, "max.f32 %v, %v, 0fFF800000; add.f32 %v, %v, %v;"), "--suite=nonfinite"]
    assert [warning["kind"] for warning in kf.report(*words)["warnings"]] == ["special"]
    assert "expected nan, got -inf" in kf(*words, "--strict", status=1).stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--range=z=0..1", "unknown size or input 'z'"),
        ("--range=x=1", "NAME=LOW..HIGH"),
        ("--range=x=2..1", "the range of 'x' is empty"),
        ("--range=x=0.10000000001..0.10000000002", "f32 has no value"),
        ("--range=n=5..7 --multiple=n=4", "no value of 'n'"),
        ("--dim=n=10 --multiple=n=4", "'n' is given as 10"),
        ("--multiple=n=0", "must be positive"),
        ("--symmetric=x", "does not end in two equal sizes"),
        ("--suite=spike", "did you mean 'spikes'"),
        ("--rule=soll", "did you mean 'sol'"),
        ("--atol=-1", "not negative"),
        ("--rtol=x", "must be a number"),
        ("--save=case.npy", ".safetensors"),
        ("--html=nowhere/page.html", "No such file"),
    ],
)
def test_bad_flags(kf, flags, words):
    assert words in kf.error("check", kf.source(DOUBLE), *flags.split())
