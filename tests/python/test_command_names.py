"""Paths and names as people have them stay text in generated code, JSON and pages."""

import json
import os
import subprocess

import kernfuse
import pytest
from command import ROOT, Command
from cuda_tools import require

# Keywords, types and macros of the targets, and names that our own generated code uses.
KEYWORDS = """fn int(float: f32[class, half], threadIdx: f32[half], mut errno: i32[class],
       NULL: f32 = 2, define: i64 = 1, __global__: f32 = 1, size_t: f32 = 3, workspace: f32 = 4) {
    main = float * NULL + threadIdx * __global__
    errno += define
    linux = main.amax(1) + size_t - workspace
    return main, linux
}"""
SIZES = ["--dim=class=3", "--dim=half=40"]


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def compiled(kf, *words):
    result = subprocess.run(words, cwd=kf.folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "device",
    ["cpu", "cpu+cc", "sim", "sim+cuda", "opencl", "fibers:gfx942", "fibers:apple7"],
    indirect=True,
)
def test_keywords_run_on_every_target(tmp_path, device):
    kf = Command(tmp_path)
    assert kf.report("run", kf.source(KEYWORDS), *SIZES, "--device", device, "--verify")["verified"]


def test_keywords_are_exported(kf):
    name = 'it\'s "2" * größer.kf'
    (kf.folder / name).write_text(KEYWORDS)
    kf("export", name, *SIZES, "-o", "my out")
    sources = [path for path in kf.folder.glob("my out/*.c") if path.name != "example.c"]
    compiled(kf, "cc", *sources, "-lm", "-o", "self_test")
    compiled(kf, "./self_test")
    (function,) = json.loads((kf.folder / "my out/launch.json").read_text())["functions"]
    assert function["sizes"][:2] == ["class", "half"]


@pytest.mark.parametrize("stem", ["features", "stdio", "example"])
def test_an_export_hides_no_header_and_none_of_its_own_names(kf, stem):
    functions = ["use", "test", "run", "args"]
    source = "".join(f"fn {name}(x: f32[2]) {{ return x + 1 }}\n" for name in functions)
    (kf.folder / f"{stem}.kf").write_text(source)
    kf("export", f"{stem}.kf", *(f"--fn={name}" for name in functions), "-o", ".")
    sources = [f"{stem}_kernels.c", "example.c", "self_test.c"]
    compiled(kf, "cc", "-fsyntax-only", "-I.", *sources)


def test_keywords_are_exported_for_metal(kf):
    require("clang-19")
    source = kf.source("fn id(nil: f32[self], super: f32 = 1) { YES = nil * super; return YES }")
    kf("export", source, "--dim=self=4", "--target=metal", "-o", ".")
    flags = ["-fsyntax-only", "-fobjc-arc", "-fobjc-runtime=macosx", "-I", ROOT / "tests/hosts"]
    compiled(kf, "clang-19", *flags, "f.m", "example.m")


def test_keywords_are_exported_for_cuda(kf):
    require("nvcc")
    kf("export", kf.source(KEYWORDS), *SIZES, "--target=cuda", "-o", "out")
    compiled(kf, "nvcc", "-ptx", "out/f.cu")


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_as_it_was_saved_gives_the_same_code(kf, start, end):
    clean = "fn f(x: f32[n]) {\n    y = x + 1\n    return y\n}\n"
    odd = clean.replace("    ", "\t").replace("\n", " # größer 大 \n\n").replace("\n", end)
    path = kf.folder / "my files" / "ein Maß.kf"
    path.parent.mkdir()
    path.write_bytes((start + odd).encode())
    assert kf("emit", path).stdout == kf("emit", kf.source(clean)).stdout


def test_bytes_that_are_no_utf8_leave_the_json_whole(kf):
    name = os.fsdecode(b'caf\xe9 "1".kf')
    (kf.folder / name).write_bytes(b"# caf\xe9\nfn f(x: f32[2]) { return y }")
    report = json.loads(kf("run", name, "--json", status=2, errors="replace").stdout)
    assert report["error"].startswith("caf? \"1\".kf:2:26: 'y' is not defined")


def test_huge_files_are_refused_unread(kf):
    for name in ("huge.kf", "huge.ptx", "huge.json"):
        with open(kf.folder / name, "wb") as file:
            file.truncate(1 << 36)  # A hole: it takes no space.
    assert "at most 1048576 bytes" in kf.error("run", "huge.kf", status=3)
    own = ["--kernel=huge.ptx", "--launch=k<<<1, 1>>>()", *SIZES]
    assert "at most 268435456 bytes" in kf.error("run", kf.source(KEYWORDS), *own, status=3)
    with pytest.raises(NotImplementedError, match="at most 1048576 bytes"):
        kernfuse.load(kf.folder / "huge.kf")
    kf.env["KERNFUSE_TUNING"] = "huge.json"
    assert "at most 67108864 bytes" in kf.error("run", "f.kf", *SIZES, status=3)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_named_in_every_kind_of_file(kf, encoding):
    for name in ("wide.kf", "wide.cu", "wide.ptx", "wide.json"):
        (kf.folder / name).write_text("{ }\n", encoding)
    run = ["run", kf.source(KEYWORDS), *SIZES]
    errors = {"wide.kf": kf.error("run", "wide.kf")}
    for name in ("wide.cu", "wide.ptx"):
        errors[name] = kf.error(*run, "--kernel", name, "--launch=k<<<1, 1>>>()")
    kf.env["KERNFUSE_TUNING"] = "wide.json"
    errors["wide.json"] = kf.error(*run)
    for name, error in errors.items():
        assert f"{name}: the text is UTF-16: save it as UTF-8" in error


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_ptx_may_have_any_line_ends(kf, end):
    ptx = "\ufeff// größer\n.version 8.0\n.target sm_90\n.address_size 64\n.entry k() {\n\ttrap;\n}"
    (kf.folder / "k.ptx").write_text(ptx, "utf-8", newline=end)
    own = ["--kernel=k.ptx", "--launch=k<<<1, 1>>>()", *SIZES]
    report = kf.report("run", kf.source(KEYWORDS), *own, status=1)
    assert report["fault"]["place"]["ptx_line"] == 6
