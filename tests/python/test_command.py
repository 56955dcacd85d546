"""The command's flags, reports and exit statuses."""

import re

import numpy as np
import pytest
from command import EXAMPLES, Command, commands, help_of
from safetensors.numpy import load_file

NORM = EXAMPLES / "add_rms_norm.kf"


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def test_help_has_an_example(kf):
    assert "run" in commands()
    for name in commands():
        assert f"Example: kernfuse {name.split()[0]} " in help_of(name)


def test_help_may_stand_for_the_value_of_a_flag(kf):
    kf.use_this_python()
    assert "--verify" in kf("run", "--dim", "--help").stdout
    assert "--jobs" in kf("check", "--batch", "--help").stdout


def test_version(kf):
    assert re.fullmatch(r"kernfuse \d+\.\d+\.\d+\n", kf("--version").stdout)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "Usage:"),
        (["rnu"], 2, "did you mean 'run'"),
        (["run"], 2, "a .kf file is needed"),
        (["run", "absent.kf"], 2, "absent.kf: No such file"),
        (["run", "."], 2, "it is a folder"),
        (["run", NORM, "extra"], 2, "unexpected 'extra'"),
        (["run", NORM, "--verfy"], 2, "did you mean '--verify'"),
        (["run", NORM, "--dim"], 2, "--dim needs a value"),
        (["run", NORM, "--dim", "row=2"], 2, "did you mean 'rows'"),
        (["run", NORM, "--dim", "rows=-1"], 2, "'rows' cannot be -1"),
        (["run", NORM, "--dim=rows=1k"], 2, "must be an integer"),
        (["run", NORM, "--dim", f"rows={2**62}"], 2, "cannot have size"),
        (["run", NORM, "--in", "eps=small"], 2, "must be a number"),
        (["run", NORM, "--in", "eps=1e99"], 2, "cannot hold"),
        (["run", NORM, "--in", "z=z.npy"], 2, "choose from: x res w eps"),
        (["run", NORM, "--fn", "other"], 2, "no function named 'other'"),
        (["run", NORM, "--device", "abacus"], 2, "unknown device"),
        (["run", NORM, "--out", "y.npy"], 3, "NumPy has no bf16"),
        (["run", NORM, "--out", "y.txt"], 2, "must end in"),
        (["run", NORM, "--out", "absent/y.safetensors"], 2, "No such file"),
        (["emit", NORM, "--arch", "sm_90"], 2, "a CPU has no architecture"),
        (["emit", NORM, "--target", "cobol"], 2, "unknown target"),
        (["explain", NORM, "--verify"], 2, "unknown flag"),
        (["run", EXAMPLES / "dequantize.kf", "--dim", "k=34"], 2, "must be a multiple of 32"),
        (["cache", "purge"], 2, "unknown action"),
    ],
)
def test_refusals(kf, words, status, message):
    assert message in kf.error(*words, status=status)


def test_an_error_in_the_text_has_a_caret(kf):
    path = kf.source("fn f(x: f32[n]) {\n    return x + y\n}\n")
    wanted = "f.kf:2:16: 'y' is not defined\n    return x + y\n               ^"
    assert kf.error("run", path) == wanted + "\n"
    assert kf.report("run", path, status=2) == {"error": wanted}


def test_a_fault_writes_nothing(kf):
    path = kf.source("fn f(x: f32[4], i: i64[2]) { return x[i] }")
    np.save(kf.folder / "i.npy", np.array([0, 4]))
    assert "out of range" in kf.error("run", path, "--in", "i=i.npy", "--out", "y.npy", status=1)
    assert not (kf.folder / "y.npy").exists()


def test_scalars(kf):
    path = kf.source("fn f(a: f32 = 2, b: i8 = 3, c: bool = false) { return a * b + c }")
    kf("run", path, "--out", "y.npy")
    assert np.load(kf.folder / "y.npy") == 6
    np.save(kf.folder / "a.npy", 0.5)
    kf("run", path, "--in", "a=a.npy", "--in", "b=-8", "--in", "c=true", "--out", "y.npy")
    assert np.load(kf.folder / "y.npy") == -3
    assert "cannot hold 128" in kf.error("run", path, "--in", "b=128")


def test_sizes_come_from_the_inputs_that_are_given(kf):
    path = kf.source("fn f(a: u8[k / 4], b: u8[2 * n + 1, k], c: u8[n, m]) { return c }")
    np.save(kf.folder / "a.npy", np.zeros(3, np.uint8))
    np.save(kf.folder / "b.npy", np.zeros((7, 8), np.uint8))
    assert kf.report("run", path, "--in", "a=a.npy")["sizes"]["k"] == 12
    sizes = kf.report("run", path, "--in", "b=b.npy", "--dim", "m=0")["sizes"]
    assert sizes == {"k": 8, "n": 3, "m": 0}
    message = kf.error("run", path, "--in", "a=a.npy", "--in", "b=b.npy")
    assert "a.npy: 'a' has shape [3]" in message


@pytest.mark.parametrize(
    "text",
    [
        "fn f(x: f32[n], y: f32[100]) { return x + y }",
        "fn f(x: f32[n, k], s: f32[k / 3]) { return x.view(n, -1, 3) * s[:, None] }",
        "fn f(x: f32[n], y: f32[m]) { return (x[:, None] * y).sum(1) }",
        "fn f(a: i32[n], b: i32[n]) { return a // b }",
        "fn f(x: f32[5, 7], i: u8[n]) { return x[i].sum(1) + x[:, i].sum(0) }",
        "fn f(mut x: f32[9, 2], i: i64[9], y: f32[9, 2]) { x[i] = y }",
    ],
)
def test_chosen_sizes_and_random_inputs_suit_the_function(kf, text):
    assert kf.report("run", kf.source(text), "--verify")["verified"]


def test_random_inputs_follow_the_seed_alone(kf):
    path = kf.source("fn f(mut a: f32[100000], mut b: f32[100000], mut h: f16[100000]) {}")

    def values(seed, threads):
        kf.env["OMP_NUM_THREADS"] = str(threads)
        kf("run", path, "--seed", seed, "--out", "t.safetensors")
        return load_file(kf.folder / "t.safetensors")

    first, again, other = values(1, 1), values(1, 3), values(2, 1)
    for name, tensor in first.items():
        assert np.array_equal(tensor, again[name])
        assert not np.array_equal(tensor, other[name])
        assert abs(tensor.mean(dtype=float)) < 0.03 and abs(tensor.std(dtype=float) - 1) < 0.03
    assert abs(np.corrcoef(first["a"], first["b"])[0, 1]) < 0.03


def test_explain_allocates_nothing(kf):
    rows = 2**30
    plan = kf.report("explain", NORM, "--dim", f"rows={rows}")
    assert plan["bytes_minimum"] == pytest.approx(3 * rows * 4096 * 2)
    text = kf("explain", NORM).stdout
    assert "1 kernel " in text and "1.00x the minimum" in text


def test_explain_says_why_kernels_are_apart(kf):
    path = kf.source("fn f(x: f32[512, 512]) { return x / x.sum(0) / x.sum(1, keepdim=true) }")
    reason = kf.report("explain", path)["kernels"][-1]["reason"]
    assert reason and reason in kf("explain", path).stdout


def test_emit(kf):
    assert "define " in kf("emit", NORM, "--target", "llvm").stdout
    assert "reduce add" in kf("emit", NORM, "--target", "ir").stdout
    assert kf.report("emit", NORM)["source"] == kf("emit", NORM, "--target", "c").stdout != ""


def test_bench_reports_consistent_figures(kf):
    report = kf.report("bench", NORM, "--dim", "rows=4")
    assert report["fits_in_cache"]
    assert report["bytes"] == pytest.approx((3 * 4 + 1) * 4096 * 2, abs=8)
    rate = report["bytes"] / report["seconds"]
    assert report["share_of_limit"] == pytest.approx(rate / report["limit_bytes_per_second"])


def test_devices(kf):
    names = [device["name"] for device in kf.report("devices")["devices"]]
    assert names[:3] == ["cpu", "reference", "sim"]
    assert all(name.startswith("opencl:") for name in names[3:])
    for name in names[:2]:
        assert kf.report("run", NORM, "--dim", "rows=1", "--device", name)["arguments"]


def test_cache(kf):
    def cached():
        return kf.report("explain", NORM)["kernels"][0]["cached"]

    assert kf.report("cache")["entries"] == 0
    assert not cached() and cached()
    (entry,) = (kf.folder / "cache").iterdir()
    assert kf.report("cache")["bytes"] == entry.stat().st_size
    entry.write_bytes(entry.read_bytes()[:-1])
    assert not cached() and cached()
    (kf.folder / "cache" / "notes.txt").write_text("mine")
    assert kf.report("cache", "clear")["entries"] == 0
    assert [path.name for path in (kf.folder / "cache").iterdir()] == ["notes.txt"]
