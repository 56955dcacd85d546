"""`kernfuse export` and `kernfuse.export`: the files are built outside the checkout, and run."""

import ctypes
import json
import re
import subprocess

import kernfuse
import pytest
import torch
from command import EXAMPLES, ROOT, Command
from cuda_tools import require
from kernfuse._export.forms import Case
from kernfuse._export.library import functions_of
from safetensors.torch import load_file

STRICT = ["-Wall", "-Wextra", "-Werror"]
SEVERAL = """
fn lookup(table: f32[count, 8], int: i64[n], by: i32 = 3) {
    float = table[int] * f32(int // by)[:, None]
    return float
}
fn layer(x: f32[m, k], w: f32[k, n], scale: f32 = 0.5) {
    y = softmax(x @ w * scale, dim=-1)
    total = sum(x, dim=0)
    return y, total
}
"""


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)


def shell(folder, *words, status=0):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


class Library:
    """An export for the CPU, with its arguments' structs read from its header."""

    def __init__(self, folder, stem):
        shell(folder, "cc", "-O1", *STRICT, "-fPIC", "-shared", f"{stem}.c", "-lm", "-o", "lib.so")
        self.folder, self.header = folder, (folder / f"{stem}.h").read_text()
        self.library = ctypes.CDLL(str(folder / "lib.so"))

    def entry(self, name, result=ctypes.c_char_p):
        function = getattr(self.library, name)
        function.restype = result
        return function

    def __call__(self, name, threads=1, weights=None, spare=0, **values):
        types = {"int64_t": ctypes.c_int64, "int32_t": ctypes.c_int32, "float": ctypes.c_float}
        types["double"] = ctypes.c_double
        body = re.search(r"\{([^}]*)\} " + name + "_args;", self.header)[1]
        found = re.findall(r"(\w+) (\*?)(\w+);", body)
        fields = [(field, ctypes.c_void_p if star else types[kind]) for kind, star, field in found]
        struct = type("Args", (ctypes.Structure,), {"_fields_": fields})
        args = self.entry(f"{name}_defaults", struct)()
        for field, value in values.items():
            assert field in dict(fields)
            setattr(args, field, value.data_ptr() if torch.is_tensor(value) else value)
        args = ctypes.byref(args)
        if weights is not None:
            self.entry(f"{name}_set_weights")(args, ctypes.c_void_p(weights.data_ptr()))
        size = self.entry(f"{name}_workspace", ctypes.c_size_t)(args, threads) + spare
        memory = torch.full([size + 64], 255, dtype=torch.uint8)
        workspace = ctypes.c_void_p(memory.data_ptr() + 1), ctypes.c_size_t(size)
        errors = [self.entry(f"{name}_run")(args, *workspace)] if threads == 1 else []
        for step in range(self.entry(f"{name}_steps", ctypes.c_int)(args) * (threads > 1)):
            for thread in reversed(range(threads)):
                errors.append(self.entry(f"{name}_step")(args, *workspace, step, thread, threads))
        assert memory[size + 1 :].eq(255).all()
        return next((error.decode() for error in errors if error), None)


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("several"))
    flags = ["--fn", "lookup", "--fn", "layer", "--prefix", "my_", "--threads", 2, "-o", "out"]
    command("export", command.source(SEVERAL), *flags, "--dim", "m=64", "--dim", "k=128")
    return Library(command.folder / "out", "f")


@pytest.mark.parametrize("threads", [1, 3])
def test_an_export_takes_sizes_that_it_was_not_made_for(several, threads):
    sizes = [(64, 128, 40), (1, 1, 1), (3, 7, 5), (700, 33, 17), (2, 5000, 3), (5, 3, 4100)]
    for m, k, n in [*sizes, (0, 4, 4), (4, 0, 4), (4, 4, 0), (0, 0, 0)]:
        x, w = torch.randn(m * k + 1)[1:].view(m, k), torch.randn(k, n) / max(k, 1) ** 0.5
        y, total = torch.full([m, n], torch.nan), torch.full([k], torch.nan)
        assert several("my_layer", threads, m=m, k=k, n=n, x=x, w=w, y=y, total=total) is None
        torch.testing.assert_close(y, (x @ w * 0.5).softmax(-1))
        torch.testing.assert_close(total, x.sum(0), atol=1e-4, rtol=1e-5)


def test_a_launcher_reports_what_is_wrong(several):
    table, out = torch.randn(5, 8), torch.empty(2, 8)
    good = {"count": 5, "n": 2, "table": table, "int_": torch.tensor([4, 1]), "float_": out}
    assert several("my_lookup", **good) is None
    assert out.equal(table[[4, 1]] * torch.tensor([[1], [0]]))
    for change, message in [
        ({"int_": torch.tensor([5, 1])}, "an index is out of range"),
        ({"by": 0}, "an integer division by zero"),
        ({"n": -1}, "'n' must not be negative"),
        ({"count": 1 << 49}, "the sizes are too large"),
        ({"table": None}, "'table' is NULL"),
    ]:
        assert several("my_lookup", **good | change) == message
    x, y = torch.ones(64, 128), torch.ones(64, 64)
    layer = {"m": 64, "k": 128, "n": 64, "x": x, "w": x, "y": y, "total": torch.ones(128)}
    assert "workspace is too small" in several("my_layer", spare=-129, **layer)


def test_a_library_has_only_prefixed_symbols_and_allocates_nothing(several):
    symbols = [
        line.split()[-2:] for line in shell(several.folder, "nm", "-D", "lib.so").splitlines()
    ]
    assert {name[:3] for kind, name in symbols if kind == "T"} == {"my_"}
    assert not [name for _, name in symbols if re.search("alloc|kf_|omp|pthread", name)]
    data = json.loads((several.folder / "launch.json").read_text())
    assert data["format_version"] == 1
    assert [function["name"] for function in data["functions"]] == ["my_lookup", "my_layer"]
    assert data["functions"][1]["entries"][-1]["name"] == "general"


def test_the_example_runs_and_the_self_test_finds_a_wrong_kernel(command):
    command("export", EXAMPLES / "add_rms_norm.kf", "--arch", "generic", "-o", "out")
    folder = command.folder / "out"
    for program, printed in [("example", "y: 1 1 1 1 1 1 ...\n"), ("self_test", "passed\n")]:
        build = (folder / f"{program}.c").read_text().splitlines()[1].removeprefix("// ")
        shell(folder, *build.split(), *STRICT)
        assert shell(folder, f"./{program}") == printed
    source = folder / "add_rms_norm.c"
    source.write_text(source.read_text().replace("kf_address(a->res)", "kf_address(a->x)"))
    shell(folder, *build.split())
    assert shell(folder, "./self_test", status=1).endswith("FAILED\n")


def test_opencl_passes_its_self_test(command):
    flags = [
        "--fn",
        "lookup",
        "--fn",
        "layer",
        "--target",
        "opencl",
        "--dim",
        "m=9",
        "--dim",
        "k=32",
    ]
    command("export", command.source(SEVERAL), *flags, "--dim", "n=24", "-o", ".")
    shell(command.folder, "cc", *STRICT, "self_test.c", "f.c", "-l:libOpenCL.so.1", "-lm")
    assert shell(command.folder, "./a.out") == "passed\n"


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("hip", "-x hip -nogpulib -nogpuinc --offload-arch=gfx90a f.hip self_test.hip"),
        ("metal", "-fobjc-arc -fobjc-runtime=macosx f.m self_test.m example.m"),
    ],
)
def test_other_hosts_compile_against_declarations_of_their_runtimes(command, target, flags):
    require("clang-19")
    source = command.source(SEVERAL.replace("* scale", "* (1 / (scale + 0.1))"))
    command("export", source, "--fn", "lookup", "--fn", "layer", "--target", target, "-o", ".")
    flags = [*flags.split(), "-I", ROOT / "tests/hosts", "-Wall", "-Werror", "-Wno-unused-variable"]
    shell(command.folder, "clang-19", "-fsyntax-only", *flags)


@pytest.mark.parametrize("target", ["cuda", "hip", "metal", "opencl"])
def test_a_scatter_with_open_sizes_has_no_more_owners_than_a_gpu_has_threads(command, target):
    source = """
fn f(x: f32[r, n], i: i64[r, m], v: f32[r, m]) { return scatter_reduce(x, 1, i, v, 'prod') }"""
    command("export", command.source(source), "--target", target, "-o", ".")
    text = "".join(path.read_text() for path in command.folder.glob("f.*") if path.suffix != ".kf")
    assert 1 < max(map(int, re.findall(r"among (\d+) owners", text))) <= 2048 * 304


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "-o is needed"),
        (["-o", "x", "--format", "zip"], "unknown format 'zip'"),
        (["-o", "x", "--target", "ptx"], "unknown target 'ptx'"),
        (["-o", "x", "--arch", "sm_90"], "a CPU has no architecture 'sm_90'"),
        (["-o", "x", "--prefix", "a-b"], "the prefix 'a-b'"),
        (["-o", "x", "--dim", "row=2"], "has a size 'row'"),
        (["-o", "x", "--dim", "rows=2,-1"], "'rows' cannot be -1"),
        (["-o", "x", "--fn", "add_rms_norm", "--fn", "add_rms_norm"], "both be named"),
        (["-o", "x", "--format", "sol", "--target", "hip"], "for the target 'cuda'"),
        (["-o", "x/y"], "x/y: No such file"),
        (["-o", "."], "example.c is not from an export"),
    ],
)
def test_a_refusal_leaves_no_file(command, flags, message):
    (command.folder / "example.c").write_text("mine")
    assert message in command.error("export", EXAMPLES / "add_rms_norm.kf", *flags)
    assert {path.name for path in command.folder.iterdir()} <= {"example.c", "cache"}
    assert (command.folder / "example.c").read_text() == "mine"


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 5, 3), torch.nn.BatchNorm2d(5)
        self.head = torch.nn.Linear(5, 7)

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().mean((2, 3)) / x.shape[0] ** 0.5)


@torch.no_grad()
def test_a_module_is_exported_with_its_weights_and_open_sizes(tmp_path):
    net = Net().eval()
    net.norm.running_var.uniform_(1, 2)
    several = {"net": (net, [torch.randn(1, 3, 8, 8)]), "head": (net.head, [torch.randn(2, 5)])}
    folder = kernfuse.export(several, to=tmp_path / "net", sizes={"x.shape[0]": "batch"})
    saved = load_file(folder / "weights.safetensors")
    assert len(saved) == 8
    assert all(tensor.equal(net.state_dict()[name]) for name, tensor in saved.items())
    stored = bytearray((folder / "weights.safetensors").read_bytes())
    library, weights = Library(folder, "model"), torch.frombuffer(stored, dtype=torch.uint8)
    for batch in (1, 2, 19):
        x, out = torch.randn(batch, 3, 8, 8), torch.empty(batch, 7)
        assert library("net", weights=weights, batch=batch, x=x, out=out) is None
        torch.testing.assert_close(out, net(x))
    x, out = torch.randn(2, 5), torch.empty(2, 7)
    assert library("head", weights=weights, input=x, out=out) is None
    torch.testing.assert_close(out, net.head(x))


def test_sizes_at_which_python_takes_another_branch_are_refused(tmp_path):
    def branching(x):
        return x * 2 if len(x.shape) != 1 or x.shape[0] == 1 or x.shape[0] > 9 else x + 1

    kernfuse.export(branching, torch.ones(4), to=tmp_path, sizes={"x.shape[0]": "n"})
    library, x, out = Library(tmp_path, "branching"), torch.zeros(10), torch.zeros(10)
    assert library("branching", n=9, x=x, out=out) is None
    assert out.sum() == 9
    assert library("branching", n=10, x=x, out=out) == "the function was traced for n <= 9"
    assert library("branching", n=1, x=x, out=out) == "the function takes another way where n is 1"
    with pytest.raises(ValueError, match=r"there is no 'y.shape\[0\]'"):
        kernfuse.export(branching, x, to=tmp_path, sizes={"y.shape[0]": "n"})
    with pytest.raises(NotImplementedError, match=r"test_export.py:\d+: .* values of a tensor"):
        kernfuse.export(lambda x: x if x.sum() > 0 else -x, x, to=tmp_path / "never")
    assert not (tmp_path / "never").exists()


FIRST, SECOND = torch.ones(4), torch.zeros(4)


@pytest.mark.parametrize(
    ("for_one", "for_others", "is_alike"),
    [
        (lambda a: a.exp() - a, lambda a: a - a.exp(), False),
        (lambda a: a[:, :2] * 2, lambda a: a[:, 2:] * 2, False),
        (lambda a: a.view(-1, 2, 2).mT * 2, lambda a: a.view(-1, 2, 2) * 2, False),
        (lambda a: (a + 1, a * 2)[::-1], lambda a: (a + 1, a * 2), False),
        (lambda a: a * 3, lambda a: a * a.shape[0], False),
        (lambda a: a * torch.tensor(2.0), lambda a: a * torch.tensor(3.0), False),
        (lambda a: a * FIRST, lambda a: a * SECOND, False),
        (lambda a: a.view(-1) * FIRST[0], lambda a: a.t().reshape(-1) * FIRST[0], True),
        (lambda a: a / 1, lambda a: a / a.shape[0], True),
    ],
)
def test_a_size_of_one_is_refused_just_where_it_computes_otherwise(for_one, for_others, is_alike):
    def either(a):
        return for_one(a) if a.shape[0] == 1 else for_others(a)

    (function,) = functions_of({"f": (either, [torch.ones(3, 4)])}, {"a.shape[0]": "n"})
    assert function.form.accepts(Case({"n": 1}, {})) == is_alike


@pytest.mark.parametrize("is_special", [lambda m: m > 100, lambda m: m % 2])
def test_a_branch_that_only_a_size_of_one_reaches_is_refused(is_special):
    def f(a):
        return -a if a.shape[0] == 1 and is_special(a.shape[1]) else a * 2

    sizes = {"a.shape[0]": "n", "a.shape[1]": "m"}
    (function,) = functions_of({"f": (f, [torch.ones(3, 4)])}, sizes)
    assert function.form.accepts(Case({"n": 2, "m": 101}, {}))
    assert not function.form.accepts(Case({"n": 1, "m": 101}, {}))


def test_random_numbers_follow_a_seed(tmp_path):
    x = torch.ones(4000)
    library = Library(kernfuse.export(torch.nn.Dropout(0.25), x, to=tmp_path), "dropout")
    results = torch.empty(3, 4000)
    for seed, out in zip((7, 7, 8), results, strict=True):
        assert library("dropout", input=x, random_seed=seed, out=out) is None
        assert 900 < out.eq(0).sum() < 1100
    assert results[0].equal(results[1])
    assert not results[0].equal(results[2])


def test_cuda_builds_as_its_self_test_says_with_tensor_maps_and_traps(command):
    require("nvcc")
    source = """
fn f(a: f16[128, 64], b: f16[128, 64], rows: i64[4]) {
    c = a @ transpose(b, 0, 1)
    picked = a[rows]
    return c, picked
}"""
    command("export", command.source(source), "--target", "cuda", "--arch", "sm_90", "-o", ".")
    text = (command.folder / "f.cu").read_text()
    assert all(word in text for word in ("__trap()", "wgmma", "kf_map(s"))
    build = (command.folder / "self_test.cu").read_text().splitlines()[1].split()
    shell(command.folder, *build[1:-2], "-c")


def test_a_test_of_layouts_within_pytorch_restricts_no_size():
    def f(a):
        return torch.nn.functional.group_norm(a, 4)

    (function,) = functions_of({"f": (f, [torch.ones(3, 8)])}, {"a.shape[1]": "n"})
    assert function.form.accepts(Case({"n": 4}, {}))
