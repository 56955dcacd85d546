"""Pools, norms and losses with sizes given at run time, their gradients, and their refusals."""

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from support import assert_same_run, check, compiled


def test_one_program_trains_at_every_size(device):
    def f(x, c, labels):
        y = F.batch_norm(x, None, None, c, c, training=True)
        y = F.avg_pool2d(F.max_pool2d(F.silu(y), 3, 2, 1), 2, 1, 1, count_include_pad=False)
        y = F.adaptive_avg_pool2d(F.group_norm(y, 2, c, c), 3).flatten(1)
        return F.cross_entropy(F.layer_norm(y, [36]), labels, ignore_index=1)

    ours = compiled(f, device, dynamic=True)
    for turn, shape in enumerate([(3, 4, 9, 14), (5, 4, 12, 11)]):
        x, c = torch.randn(shape, requires_grad=True), torch.randn(4, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            losses = [g(x, c, torch.arange(shape[0])) for g in (ours, f)]
        got, wanted = ([loss, torch.autograd.grad(loss, (x, c))] for loss in losses)
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_resizing_reaches_the_library_whole(device, dynamic):
    def f(x):
        nearest = F.interpolate(x, scale_factor=2), F.interpolate(x, [3, 9], mode="nearest-exact")
        return nearest, [F.interpolate(x, [7, 4], mode=mode) for mode in ("bilinear", "bicubic")]

    x = torch.randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    report = assert_same_run(f, compiled(f, device, dynamic=dynamic), [x], [x])
    assert "interpolate" in str(report) and "index" not in str(report)


def loaded(tmp_path, device, parameters, result):
    (tmp_path / "f.kf").write_text(f"fn f({parameters}) {{\n y = {result}\n return y\n}}")
    return kernfuse.load(tmp_path / "f.kf", device=device)


@pytest.mark.parametrize("norm", ["batch_norm", "instance_norm"])
def test_running_statistics_are_updated_in_place(tmp_path, device, norm):
    parameters = "x: f32[n, 3, w], mut mean: f32[3], mut variance: f32[3]"
    f = loaded(tmp_path, device, parameters, f"{norm}(x, mean, variance, none, none, true, 0.2)")
    x, ours, eagers = torch.randn(4, 3, 9) + 5, torch.ones(2, 3), torch.ones(2, 3)
    torch.testing.assert_close(f(x, *ours), getattr(F, norm)(x, *eagers, None, None, True, 0.2))
    torch.testing.assert_close(ours, eagers)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("max_pool2d(x, 9)", "window is larger than the padded input"),
        ("avg_pool2d(x, 2, padding=2)", "at most half of the window"),
        ("avg_pool2d(x, 2, divisor_override=0)", "must not be 0"),
        ("max_pool1d(x, 2)", "must have 2 or 3 dimensions, not 4"),
        ("avg_pool2d_backward(x, x, 2)", "the shape of 'grad_output' must be"),
        ("interpolate(x, 3, mode='linear')", "needs an input of 3 dimensions"),
        ("interpolate(x)", "one of 'size' and 'scale_factor'"),
        ("mse_loss(x, x, 'batchmean')", "'reduction' must be"),
        ("batch_norm(x)", "'running_mean' must be a tensor"),
        ("as_strided(x, [9, 9], [100, 1])", "past the end"),
        ("cross_entropy(x[:, :, 0, 0], i)", "index is out of range"),
        ("advanced_index(x, [i * 0, i])", "index is out of range"),
        ("one_hot(i, 3)", "index is out of range"),
    ],
)
def test_refusals(tmp_path, device, result, message):
    with pytest.raises(kernfuse.Error, match=message):
        f = loaded(tmp_path, device, "x: f32[2, 3, h, w], i: i64[2]", result)
        f(torch.randn(2, 3, 4, 5), torch.tensor([0, 3]))


@pytest.mark.parametrize("shape", [(5,), (5, 5), (5, 130)])
def test_nearest_with_a_factor_that_rounds_to_a_whole_one(shape, device):
    def f(x):
        return [F.interpolate(x, scale_factor=factor) for factor in (1.1, 2.1)]

    check(f, lambda: [torch.randn(1, 1, *shape)], device)


def test_one_program_resizes_by_a_factor_at_every_size(device):
    def f(x):
        return F.interpolate(x, scale_factor=1.5), x[..., : int(x.shape[-1] / 3)] + 1

    ours = compiled(f, device, dynamic=True)
    for at, x in enumerate([torch.randn(2, 3, 7, 9), torch.randn(2, 3, 6, 14)]):
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            assert_same_run(f, ours, [x], [x])
