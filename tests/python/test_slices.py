"""What CPUs do across kernels: chains that run slice by slice, and layouts between them.

The caches are the machine's, so sizes follow the largest of them.
"""

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from support import check

from bench.machine import last_level_cache

ELEMENTS = last_level_cache() // 4


def whole(*shape):
    return torch.randint(-3, 4, shape).float()


def sliced(report):
    return ["slices" in kernel["schedule"] for kernel in report.kernels]


@pytest.mark.parametrize(
    "after",
    [
        lambda y: F.max_pool2d(y, 2),
        lambda y: y.amin(1),
        lambda y: y.relu().sum((2, 3)),
        lambda y: F.group_norm(y, 4),
    ],
    ids=["pooling", "channels", "positions", "norm"],
)
def test_what_follows_a_convolution_takes_it_in_slices(after):
    images = ELEMENTS // (16 * 62 * 62) | 1  # so that the last slice overlaps

    def f(x, w):
        return after(F.conv2d(x, w))

    report = check(f, lambda: [whole(images, 2, 64, 64), whole(16, 2, 3, 3)], "cpu")
    assert all(sliced(report))
    assert report.programs[0]["workspace_bytes"] < ELEMENTS


def test_a_batch_norm_waits_for_the_whole_batch():
    def f(x, w):
        return F.batch_norm(F.conv2d(x, w), None, None, training=True)

    images = ELEMENTS // (16 * 62 * 62)
    check(f, lambda: [whole(images, 2, 64, 64), whole(16, 2, 3, 3)], "cpu", rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_last_layer_and_its_loss_keep_no_full_logits(dynamic):
    classes = 8000
    rows = 4 * ELEMENTS // classes

    def f(x, w, labels):
        return F.cross_entropy(F.linear(x, w), labels)

    def arguments():
        labels = torch.randint(classes, (rows,)).index_fill(0, torch.tensor([0, 7]), -100)
        return [torch.randn(rows, 16), torch.nn.Parameter(torch.randn(classes, 16), False), labels]

    report = check(f, arguments, "cpu", dynamic=dynamic)
    assert report.programs[0]["workspace_bytes"] < rows * classes


CONVOLUTIONS = {
    "plain": lambda x, w: F.conv2d(x, w, padding=1),
    "strided": lambda x, w: F.conv2d(x, w, stride=2),
    "transposed": lambda x, w: F.conv_transpose2d(x, w, stride=2),
}
READERS = {
    "convolution": lambda y, w: F.conv2d(y.relu(), w, padding=1),
    "residual": lambda y, w: F.conv2d(y, w, padding=1) + y,
    "pooling": lambda y, w: F.conv2d(F.max_pool2d(y, 3, 2, 1), w),
    "flattened": lambda y, w: y.flatten(1) @ y.flatten(1).sign().T,
    "channels": lambda y, w: y.amax(1),
    "scan": lambda y, w: y.cumsum(-1),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("convolution", CONVOLUTIONS)
def test_readers_find_a_convolution_in_any_layout(convolution, reader):
    def f(x, w):
        return READERS[reader](CONVOLUTIONS[convolution](x, w), w)

    check(f, lambda: [whole(2, 16, 13, 15), whole(16, 16, 3, 3).sign()], "cpu", rtol=0, atol=0)


@pytest.mark.parametrize(("reader", "moves"), [("convolution", True), ("scan", False)])
def test_channels_lie_innermost_only_where_readers_agree(reader, moves):
    def f(x, w):
        return READERS[reader](F.conv2d(x, w, padding=1), w)

    report = kernfuse.explain(f, whole(2, 64, 5, 5), whole(64, 64, 3, 3))
    assert ("results transposed" not in report.kernels[0]["schedule"]) == moves


def test_siblings_share_a_kernel():
    def f(x, a, b):
        return x @ a, (x @ b).relu(), x.sum(1), x.amax(1)

    report = check(f, lambda: [whole(50, 70), whole(70, 90), whole(70, 90)], "cpu")
    assert len(report.kernels) == 2
