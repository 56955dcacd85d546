"""Tuning records, `kernfuse tune`, `max-autotune` and the profiler. No test depends on a time."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from html.parser import HTMLParser

import kernfuse
import pytest
import torch
from command import Command
from cuda_tools import stand_in

SOURCE = "fn f(x: f32[rows, 256]) { y = softmax(x, dim=-1); return y }"
KERNEL = "softmax: f32[s1] -> f32[s1]"


@pytest.fixture
def kf(tmp_path):
    command = Command(tmp_path)
    command.env |= {"KERNFUSE_TUNING": "my records.json", "OMP_NUM_THREADS": "1"}
    command.source(SOURCE)
    return command


def records(kf):
    return json.loads((kf.folder / "my records.json").read_text())


def record(kf, picks, **changes):
    isa = kf.report("explain", "f.kf")["isa"]
    return {"isa": isa, "threads": 1, "kernel": KERNEL, "sizes": "16 256", "picks": picks} | changes


def write(kf, *items, start="", **changes):
    whole = {"format": "kernfuse tuning", "version": 1, "records": items} | changes
    text = start + json.dumps(whole, indent=1)
    (kf.folder / "my records.json").write_text(text, newline="\r\n")


def unroll(kf, rows=20):
    return int(kf.report("explain", "f.kf", f"--dim=rows={rows}")["kernels"][0]["schedule"][0])


def test_a_record_serves_its_class_of_sizes(kf):
    write(kf, record(kf, {"unroll": 1}), start="\ufeff")
    assert [unroll(kf, rows) for rows in (15, 16, 63, 64)] == [4, 1, 1, 4]
    kf("run", "f.kf", "--dim=rows=20", "--verify")


def test_a_record_picks_only_what_is_offered(kf):
    write(kf, record(kf, {"unroll": 3, "a later idea": 1}), record(kf, {"unroll": 1}, isa="other"))
    assert unroll(kf) == 4


def test_records_for_other_threads_come_second(kf):
    other = record(kf, {"unroll": 1}, threads=8)
    write(kf, other)
    assert unroll(kf) == 1
    write(kf, record(kf, {"unroll": 2}), other)
    assert unroll(kf) == 2


@pytest.mark.parametrize(
    "words", [["emit", "--target=cuda"], ["export", "--format=c", "--target=cuda", "-o", "out"]]
)
def test_source_follows_the_records(kf, words):
    def source():
        text = kf(words[0], "f.kf", "--arch=sm_90", "--dim=n=100000", *words[1:]).stdout
        return text + "".join(path.read_text() for path in kf.folder.glob("out/*.cu"))

    kf.source("fn f(x: f32[n]) { y = exp(x); return y }")
    assert "bounds__(512" not in source()
    kernel = {"isa": "sm_90", "kernel": "exp: f32[1] -> f32[1]", "sizes": "65536"}
    write(kf, record(kf, {"threads": 512}, **kernel))
    assert "bounds__(512" in source()


def test_damaged_records_are_named_and_kept(kf):
    good = record(kf, {})
    write(kf, good, {**good, "threads": "one"})
    assert "my records.json: record 2" in kf.error("run", "f.kf")
    write(kf, good, version=2)
    assert "version 2" in kf.error("run", "f.kf", status=3)
    (kf.folder / "my records.json").write_text("{\n\n oops")
    assert "my records.json:3" in kf.error("tune", "f.kf")
    assert (kf.folder / "my records.json").read_text() == "{\n\n oops"


@pytest.mark.parametrize("front", [partial(torch.compile, backend="kernfuse"), kernfuse.jit])
def test_newer_records_do_not_hand_a_model_to_pytorch(kf, monkeypatch, front):
    write(kf, version=2)
    monkeypatch.setenv("KERNFUSE_TUNING", str(kf.folder / "my records.json"))
    with pytest.raises(RuntimeError, match="records of version 2"):
        front(lambda x: x.exp() + 1)(torch.ones(3))


def test_tuning_adds_to_the_records_of_others(kf):
    foreign = record(kf, {"unroll": 1}, isa="other", note="mine")
    write(kf, foreign, record(kf, {"stale": 1}), owner="me")
    with ThreadPoolExecutor() as pool:
        words = ["tune", "f.kf", "--budget=100"]
        reports = list(pool.map(lambda n: kf.report(*words, f"--dim=rows={n}"), [2, 5, 20]))
    kept = records(kf)
    assert (kept["owner"], kept["records"][0]) == ("me", foreign)
    found = {item["sizes"]: item["picks"] for item in kept["records"][1:]}
    assert len(kept["records"]) == 4
    for (kernel,) in (report["kernels"] for report in reports):
        assert (kernel["kernel"], kernel["rejected"]) == (KERNEL, 0)
        assert kernel["tried"] >= 2
        assert found[kernel["sizes"]] == kernel["picks"]


def test_what_cannot_be_tuned(kf):
    assert "real times" in kf.error("tune", "f.kf", "--device=sim", "--dim=rows=2", status=3)
    assert "--budget" in kf.error("tune", "f.kf", "--budget=nan")
    assert "too long" in kf("tune", "f.kf", "--budget=1e-9", "--dim=rows=2").stdout
    kf.env["KERNFUSE_TUNING"] = "missing/records.json"
    assert "cannot write" in kf.error("tune", "f.kf", "--dim=rows=2", "--budget=100", status=3)


def test_tuning_on_the_stand_in_driver(kf):
    kf.env["LD_LIBRARY_PATH"] = str(stand_in().parent)
    kf.source("fn f(mut x: f32[n]) { x *= 2; return sum(x) }")
    (kernel,) = kf.report("tune", "f.kf", "--device=cuda", "--dim=n=9000", "--budget=100")[
        "kernels"
    ]
    assert (kernel["tried"] > 1, kernel["rejected"]) == (True, 0)
    assert records(kf)["records"][0]["isa"].startswith("sm_")


def test_max_autotune_updates_once_and_tunes_once(tmp_path, monkeypatch):
    def step(total, x):
        total += x.softmax(-1)

    path = tmp_path / "records.json"
    monkeypatch.setenv("KERNFUSE_TUNING", str(path))
    x, total, files = torch.randn(20, 256), torch.zeros(20, 256), set()
    for _ in range(2):
        torch.compiler.reset()
        torch.compile(step, backend="kernfuse", mode="max-autotune", fullgraph=True)(total, x)
        files.add((path.stat().st_ino, path.stat().st_mtime_ns))
    torch.testing.assert_close(total, 2 * x.softmax(-1))
    assert len(files) == len(json.loads(path.read_text())["records"]) == 1


def test_the_profile_and_its_page(kf):
    (kf.folder / "f.kf").write_text("""
        fn f(x: f32[64, 256], w: f32[256, 32]) {
            y = softmax(layer_norm(x, [256]) @ w, -1)
            return y
        }
    """)
    report = kf.report("bench", "f.kf", "--html=page.html")
    kernels = report["kernels"]
    assert [kernel["after"] for kernel in kernels] == [[], [0], [1]]
    assert [(k["reads"], k["writes"]) for k in kernels] == [(["x"], []), (["w"], []), ([], ["y"])]
    assert "layer_norm" not in kernels[2]["ops"]
    for kernel in kernels:
        copying = kernel["bytes"] / report["limit_bytes_per_second"]
        floor = 1e3 * max(copying, kernel["flops"] / report["limit_flops_per_second"])
        assert kernel["floor_ms"] == pytest.approx(floor)
        assert kernel["share"] == pytest.approx(floor / kernel["run_ms"])
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed((kf.folder / "page.html").read_text())
    assert (tags.count("svg"), tags.count("circle"), tags.count("tr")) == (2, 3, 4)
    assert not {"script", "link", "img", "src"} & set(tags)
    assert "real device" in kf.error("bench", "f.kf", "--html=page.html", "--device=sim")


def test_explain_times_kernels_but_updates_once(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNFUSE_CACHE_DIR", str(tmp_path))
    x = torch.ones(311)
    report = kernfuse.explain(lambda x: x.mul_(2).sum(), x)
    assert x.eq(2).all()
    assert all(kernel["run_ms"] > 0 and kernel["floor_ms"] > 0 for kernel in report.kernels)
    assert "of its limit" in str(report)
    assert not report.kernels[0]["cached"]


def test_kernels_show_in_torchs_profiler():
    f = kernfuse.jit(lambda x: x.softmax(-1).sum(0), strict=True)
    x = torch.randn(300, 300)
    f(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        f(x)
    names = [event.name for event in profile.events() if event.name.startswith("kernfuse ")]
    assert any(name.startswith("kernfuse row:") and "softmax" in name for name in names)
    assert len(names) == len(kernfuse.explain(f, x).kernels)
