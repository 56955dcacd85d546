"""CUDA tensors in PyTorch. Without a GPU, functions are traced on fake CUDA tensors, and their
programs then run on the stand-in driver, in CPU tensors that it has adopted."""

import ctypes

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from command import EXAMPLES
from cuda_tools import stand_in
from kernfuse import _cuda, _native
from kernfuse._report import recording
from kernfuse._torch import training
from support import assert_same_run, compiled
from torch._subclasses.fake_tensor import FakeTensorMode

REAL = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not REAL, reason="there is no GPU")


class OnGpu(torch.Tensor):
    """A CPU tensor that says that it is on a GPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cpu, is_cuda = False, True
    device = torch.device("cuda:0")


class StandIn:
    def __init__(self, patch):
        self.driver = ctypes.CDLL(str(stand_in()))
        self.patch, self.kept, self.stream = patch, [], ctypes.c_void_p()
        context = ctypes.c_void_p()
        assert not self.driver.cuInit(0)
        assert not self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not self.driver.cuCtxSetCurrent(context)
        assert not self.driver.cuStreamCreate(ctypes.byref(self.stream), 0)
        patch.setattr(_cuda, "current_stream", lambda device: self.stream.value)
        patch.setattr(_cuda, "empty", self.empty)

    def adopt(self, tensor):
        storage = tensor.untyped_storage()
        size = ctypes.c_size_t(storage.nbytes())
        self.driver.stand_in_adopt(ctypes.c_void_p(storage.data_ptr()), size, 0)
        self.kept.append(tensor)
        return tensor

    def empty(self, shape, strides, dtype, *, device):
        assert device == OnGpu.device
        return self.adopt(torch.empty_strided(shape, strides, dtype=dtype))

    def wait(self):
        assert not self.driver.cuStreamSynchronize(self.stream)

    def close(self):
        for tensor in self.kept:
            address = ctypes.c_void_p(tensor.untyped_storage().data_ptr())
            self.driver.stand_in_adopt(address, ctypes.c_size_t(0), 0)

    def call(self, f, *args, strict=True, mode="default"):
        """Tensors with dimensions go to the GPU. They must be `f`'s inputs in the order of use."""
        programs, compile_aten = [], training._compile_aten
        self.programs = programs

        def keep(module, *settings):
            programs.append(compile_aten(module, *settings))
            return module

        self.patch.setattr(training, "_compile_aten", keep)
        with FakeTensorMode():
            fakes = [
                torch.empty_strided(
                    a.shape, a.stride(), dtype=a.dtype, device="cuda" if a.dim() else "cpu"
                )
                for a in args
            ]
            compiled(f, "cpu", strict, mode=mode)(*fakes)
        self.patch.setattr(training, "_compile_aten", compile_aten)
        with recording() as report:
            results = programs[0]([self.adopt(a) if a.dim() else a for a in args])
        self.wait()
        return results, report


class Hardware:
    def call(self, f, *args, strict=True):
        args = [a.cuda() if a.dim() else a for a in args]
        with recording() as report:
            results = compiled(f, "cpu", strict)(*args)
        torch.testing.assert_close(results, f(*args))
        return [result.cpu() for result in results], report

    def close(self):
        pass


@pytest.fixture
def gpu(monkeypatch):
    made = Hardware() if REAL else StandIn(monkeypatch)
    yield made
    made.close()


def test_products_go_to_the_library_unless_strict(gpu):
    args = torch.randn(9, 33), torch.randn(33, 17)
    for strict in False, True:
        torch.compiler.reset()
        (result,), report = gpu.call(lambda x, w: [x @ w], *args, strict=strict)
        torch.testing.assert_close(result, args[0] @ args[1])
        assert [op for op, _ in report.fallbacks] == ["aten.mm.default"] * (not strict)


@pytest.mark.skipif(REAL, reason="eager's TF32 rounds in its own way")
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_tf32_follows_the_switches(gpu, precision, request):
    switches, before = torch.backends.cuda.matmul, torch.backends.cuda.matmul.fp32_precision
    request.addfinalizer(lambda: setattr(switches, "fp32_precision", before))
    switches.fp32_precision = precision
    x = torch.full((64, 64), 1 + 2**-13)
    (result,), _ = gpu.call(lambda x: [x @ x], x)
    assert (result == 64).all() == (precision == "tf32")


def test_the_attention_ops_of_cuda(gpu):
    def f(q, k, v, bias):
        aten = torch.ops.aten
        return [
            aten._scaled_dot_product_flash_attention(q, k, v, 0, True, scale=0.2)[0],
            aten._scaled_dot_product_efficient_attention(q, v, k, bias, False, 0, True)[0],
            aten._scaled_dot_product_cudnn_attention(k, v, v, None, False)[0],
        ][: 2 if REAL else 3]

    q, k, v, bias = (torch.randn(1, 2, n, 16).half() / 4 for n in (8, 16, 16, 8))
    causal = torch.ones(8, 16, dtype=torch.bool)
    wanted = [
        F.scaled_dot_product_attention(q, k, v, causal.tril(8), scale=0.2),
        F.scaled_dot_product_attention(q, v, k, bias.masked_fill(~causal.tril(), -torch.inf)),
        F.scaled_dot_product_attention(k, v, v),
    ]
    results, report = gpu.call(f, q, k, v, bias)
    torch.testing.assert_close(list(results), wanted[: len(results)], rtol=2e-3, atol=5e-4)
    assert {kernel["pattern"] for kernel in report.kernels} == {"attention"}


@pytest.mark.parametrize("library", ["flash", "efficient", "cudnn"][: 2 if REAL else 3])
def test_the_backward_attention_ops_of_cuda(library, gpu):
    name = f"_scaled_dot_product_{library}_attention"
    forward, backward = (getattr(torch.ops.aten, name + end) for end in ("", "_backward"))

    def f(q, k, v, bias, dy):
        if library == "flash":
            y, total, *sizes, seed, offset, _ = forward(q, k, v, 0, True)
            dy = bias[..., :1] * 0 + dy  # so that the inputs are the same
            return backward(dy, q, k, v, y, total, *sizes, 0, True, seed, offset)
        if library == "efficient":
            y, *kept = forward(q, k, v, bias, True, 0, True)
            return backward(dy, q, k, v, bias, y, *kept, 0, [True] * 4, True)
        y, total, *sizes, seed, offset, _ = forward(q, k, v, bias, True, 0, True)
        return backward(dy, q, k, v, y, total, seed, offset, bias, *sizes, 0, True)

    *leaves, dy = (torch.randn(1, 2, n, 16).half() / 2 for n in (8, 16, 16, 8, 8))
    results, _ = gpu.call(f, *leaves, dy)
    q, k, v, bias = leaves = [leaf.float().requires_grad_() for leaf in leaves]
    mask = torch.ones(8, 16, dtype=torch.bool).tril(8 * (library == "flash"))
    mask = mask if library == "flash" else bias.masked_fill(~mask, -torch.inf)
    y = F.scaled_dot_product_attention(q, k, v, mask)
    wanted = torch.autograd.grad(y, leaves[: len(results)], dy.float())
    torch.testing.assert_close(list(results), wanted, rtol=4e-3, atol=1e-3, check_dtype=False)


@pytest.mark.skipif(REAL, reason="eager draws other numbers")
@pytest.mark.parametrize("library", ["flash", "efficient", "cudnn"])
def test_attention_with_dropout_is_ours_in_both_passes_or_in_neither(library, gpu):
    name = f"_scaled_dot_product_{library}_attention"
    forward, backward = (getattr(torch.ops.aten, name + end) for end in ("", "_backward"))

    def f(q, k, v, dy):
        if library == "flash":
            y, total, *sizes, seed, offset, _ = forward(q, k, v, 0.25)
            return y, *backward(dy, q, k, v, y, total, *sizes, 0.25, False, seed, offset)
        if library == "efficient":
            y, *kept = forward(q, k, v, None, True, 0.25)
            return y, *backward(dy, q, k, v, None, y, *kept, 0.25, [True] * 3 + [False])[:3]
        y, total, *sizes, seed, offset, _ = forward(q, k, v, None, True, 0.25)
        return y, *backward(dy, q, k, v, y, total, seed, offset, None, *sizes, 0.25, False)

    def draw(count, device, generator):
        return gpu.adopt(torch.arange(count) + 5)

    gpu.patch.setattr("kernfuse._torch.seeds.draw", draw)
    q, k, dy = (torch.randn(1, 2, 16, 16).half() / 2 for _ in range(3))
    v = torch.eye(16).repeat(1, 2, 1, 1).half()
    results, _ = gpu.call(f, q, k, v, dy)
    kept = results[0] != 0
    assert abs(kept.float().mean() - 0.75) < 0.06
    q, k, v = leaves = [leaf.float().requires_grad_() for leaf in (q, k, v)]
    y = (q @ k.mT / 4).softmax(-1) * kept / 0.75 @ v
    wanted = y, *torch.autograd.grad(y, leaves, dy.float())
    torch.testing.assert_close(tuple(results), wanted, rtol=4e-3, atol=1e-3, check_dtype=False)

    torch.compiler.reset()
    gpu.patch.setattr(
        "kernfuse._torch.schedule.Schedule.__call__", lambda schedule, _: schedule._fallbacks
    )
    left, _ = gpu.call(f, *results, strict=False, mode="reduce-overhead")
    assert [op for op, _ in left] == [f"aten.{name}.default", f"aten.{name}_backward.default"]


def rounded_forms(x, one, scalar):
    """What ATen's CUDA kernels compute for scalar_forms."""
    dtype, wide = x.dtype, x.float()
    inverse = torch.tensor(1 / 0.3, dtype=torch.float64).float()
    square = (wide * wide).to(dtype).float()
    forms = [wide + 0.3, 0.3 - wide, wide * 0.3, wide * inverse, wide * one.to(dtype).float()]
    forms += [
        wide - scalar,
        square * wide,
        wide.abs().double().sqrt().float(),
        wide / one.to(dtype).float(),
    ]
    return [form.to(dtype) for form in forms]


def scalar_forms(x, one, scalar):
    forms = [x + 0.3, 0.3 - x, x * 0.3, x / 0.3, x * one[0]]
    return [*forms, x - scalar, x**3, x.abs() ** 0.5, x / one[0]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_scalars_round_as_in_cuda_eager(gpu, dtype):
    args = torch.randn(999).to(dtype), torch.tensor([0.7]), torch.tensor(0.1)
    results, report = gpu.call(scalar_forms, *args)
    assert [program["device"] for program in report.programs] == ["cuda:0"]
    torch.testing.assert_close(list(results), rounded_forms(*args), rtol=0, atol=0)
    assert not all(map(torch.equal, results, scalar_forms(*args)))
    if REAL:
        eager = scalar_forms(args[0].cuda(), args[1].cuda(), args[2])
        assert all(torch.equal(a.cpu(), b) for a, b in zip(eager, results, strict=True))


def test_norms_are_one_kernel(gpu):
    def f(x, w):
        y, mean, scale = torch.native_layer_norm(x, [70], w, w, 1e-5)
        return y, F.rms_norm(x, [70], w, 1e-5), mean.to(x.dtype), scale.to(x.dtype), F.logsigmoid(x)

    args = torch.randn(5, 70).half(), torch.randn(70).half()
    results, report = gpu.call(f, *args)
    torch.testing.assert_close(tuple(results), f(*args))
    assert len(report.kernels) == 1


def test_the_cpus_work_on_scalars_comes_first(gpu):
    def f(x, scalar, count):
        return x.abs() * (scalar.exp() + count), (x > 0) + count

    args = torch.randn(3, 4).t(), torch.tensor(0.5), torch.tensor(-3, dtype=torch.int32)
    results, report = gpu.call(f, *args)
    torch.testing.assert_close(tuple(results), f(*args))
    assert [program["device"] for program in report.programs] == ["cpu", "cuda:0"]
    assert results[0].stride() == (1, 4)


def test_a_trip_between_devices_is_left_to_pytorch(gpu):
    with pytest.raises(Exception, match="brings a tensor from 'cuda:0' to 'cpu'"):
        gpu.call(lambda x: (x.cpu() * 2,), torch.randn(4))


@pytest.mark.skipif(REAL, reason="the tests below run on the GPU instead")
def test_a_loaded_function_follows_its_tensors(gpu, monkeypatch, tmp_path):
    def new_tensor(shape, dtype, device):
        return gpu.adopt(torch.full(shape, -1, dtype=getattr(torch, dtype)))

    monkeypatch.setattr("kernfuse._load._new_tensor", new_tensor)
    (tmp_path / "f.kf").write_text("fn f(x: f32[n], i: i64[m]) { return x[i] - sum(x) }")
    f = kernfuse.load(tmp_path / "f.kf")
    x, i = (gpu.adopt(t).as_subclass(OnGpu) for t in (torch.arange(4.0), torch.tensor([3, 1])))
    y = f(x, i)
    assert y.tolist() == [-1, -1]  # It is only queued.
    gpu.wait()
    assert y.tolist() == [-3, -5]
    with pytest.raises(ValueError, match="'i' is on 'cpu', but another tensor is on 'cuda:0'"):
        f(x, torch.tensor([3, 1]))
    i[0] = 4
    f(x, i)
    gpu.wait()
    with pytest.raises(IndexError, match="earlier launch"):
        _native.synchronize("cuda:0")

    emptied = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    gpu.driver.stand_in_refuse(b"pool_alloc", 2)
    i[0] = 0
    y = f(x, i)
    gpu.wait()
    assert (y.tolist(), emptied) == ([-6, -5], [True])


def crossing(x, scale):
    return (x - x.mean(0) + x.mean(1, keepdim=True)) * scale


@pytest.mark.skipif(REAL, reason="it counts the stand-in's calls")
def test_reduce_overhead_replays_a_graph(gpu):
    def f(x, w):
        return [crossing(x @ w, 2)]

    x, w, y = torch.randn(9, 33), torch.randn(33, 17), gpu.adopt(torch.empty(9, 17))
    gpu.patch.setattr(_cuda, "empty", lambda *_, device: y)  # as a caching allocator would
    before = gpu.driver.stand_in_calls(b"replay")
    _, report = gpu.call(f, x, w, strict=False, mode="reduce-overhead")
    assert len(report.programs) == 1 and not report.fallbacks
    for _ in range(3):
        gpu.programs[0]([x.normal_(), w])
        gpu.wait()
        torch.testing.assert_close(y, f(x, w)[0], rtol=1e-4, atol=1e-4)
    assert gpu.driver.stand_in_calls(b"replay") == before + 3


@needs_gpu
def test_reduce_overhead_follows_its_inputs():
    model = torch.nn.Sequential(torch.nn.Linear(70, 70), torch.nn.Softmax(0)).cuda()
    ours = torch.compile(model, backend="kernfuse", mode="reduce-overhead")
    inputs = [torch.empty(rows, 70, device="cuda") for rows in (30, 30, 45)]
    with torch.no_grad():
        for x in inputs * 6:
            torch.testing.assert_close(ours(x.normal_()), model(x))
        assert not kernfuse.explain(ours, x).fallbacks


@needs_gpu
def test_every_gpu_and_python_floats_that_change():
    for index in range(torch.cuda.device_count()):
        torch.compiler.reset()
        ours, x = compiled(crossing, "cpu"), torch.randn(300, 70, device=f"cuda:{index}")
        for scale in 0.5, 1.25, 3.0:
            assert assert_same_run(crossing, ours, (x, scale), (x.clone(), scale)).programs


@needs_gpu
def test_work_goes_on_the_current_stream():
    ours, x = compiled(crossing, "cpu"), torch.zeros(300, 70, device="cuda")
    ours(x, 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.normal_()
        torch.testing.assert_close(ours(x, 2), crossing(x, 2))


@needs_gpu
def test_compiling_inside_a_graph_capture(tmp_path):
    (tmp_path / "f.kf").write_text(
        "fn f(x: f32[m, n]) { return (x - mean(x, 0) + mean(x, 1, true)) * 7 }"
    )
    x, graph = torch.zeros(300, 70, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernfuse.load(tmp_path / "f.kf")(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, crossing(x, 7))


@needs_gpu
def test_a_bad_index_is_reported_at_the_next_synchronisation():
    x, positions = torch.randn(5, 3, device="cuda"), torch.tensor([1, 5], device="cuda")
    compiled(lambda x, i: x[i] + 1, "cpu")(x, positions)
    with pytest.raises(IndexError):
        kernfuse.synchronize()
    kernfuse.synchronize()


@needs_gpu
def test_a_loaded_function_on_cuda_tensors():
    f = kernfuse.load(EXAMPLES / "add_rms_norm.kf")
    args = [torch.randn(shape).bfloat16() for shape in ((9, 4096), (9, 4096), (4096,))]
    torch.testing.assert_close(f(*(arg.cuda() for arg in args)), f(*args).cuda())
