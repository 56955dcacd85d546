import pytest
import torch
import torch.nn.functional as F
from kernfuse._report import recording
from support import compiled

ROWS, FEATURES, CLASSES = 1601, 8, 2700


def plain(x, w, b, labels):
    return F.cross_entropy(F.linear(x, w, b), labels)


def language(x, w, b, labels):
    logits = F.linear(x[None], w.detach())
    return 3 * F.cross_entropy(logits.float().view(-1, CLASSES), labels.view(-1), reduction="sum")


def autocast(x, w, b, labels):
    with torch.autocast("cpu"):
        return F.cross_entropy(F.linear(x, w, b), labels)


def smoothed(x, w, b, labels):
    return F.cross_entropy(F.linear(x, w, b), labels, label_smoothing=0.1)


def logits_wanted(x, w, b, labels):
    logits = F.linear(x, w, b)
    return F.cross_entropy(logits, labels) + logits.mean()


def stretched_bias(x, w, b, labels):
    return plain(x, w, b[None], labels)


def run(f, rows=ROWS, ignored=slice(0, None, 7)):
    """The loss and its gradients, and the most bytes that a kernel's pass moved."""
    torch.manual_seed(0)
    shapes = (rows, FEATURES), (CLASSES, FEATURES), (CLASSES,)
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    labels = torch.randint(CLASSES, (rows,))
    labels[ignored] = -100
    with recording() as report:
        loss = f(*leaves, labels)
        loss.backward()
    assert not report.fallbacks
    return [loss, *(leaf.grad for leaf in leaves)], max(
        (k["bytes"] for k in report.kernels), default=0
    )


def assert_close(got, wanted, share=1e-5):
    for x, y in zip(got, wanted, strict=True):
        atol = 0 if y is None else share * float(y.detach().nan_to_num().abs().max())
        torch.testing.assert_close(x, y, rtol=0, atol=atol, equal_nan=True)


@pytest.mark.parametrize(
    ("f", "chunked"),
    [
        (plain, True),
        (language, True),
        (autocast, True),
        (smoothed, False),
        (logits_wanted, False),
        (stretched_bias, False),
    ],
)
def test_gradients_follow_eager_and_no_kernel_sees_all_logits(f, chunked):
    got, moved = run(compiled(f, "cpu"))
    assert_close(got, run(f)[0], 2e-2 if f is autocast else 1e-5)
    assert (moved < ROWS * CLASSES * 4) == chunked


def test_other_numbers_of_rows_and_labels_that_are_all_ignored():
    ours = compiled(plain, "cpu", dynamic=True)
    for arguments in (ROWS,), (5,), (700, slice(None)):
        assert_close(run(ours, *arguments)[0], run(plain, *arguments)[0])


def test_a_label_out_of_range_is_an_error():
    x, w = torch.randn(ROWS, FEATURES), torch.randn(CLASSES, FEATURES, requires_grad=True)
    with pytest.raises(IndexError):
        compiled(plain, "cpu")(x, w, None, torch.full((ROWS,), CLASSES))


def transformed(x, w, labels):
    return torch.func.grad(lambda w: plain(x.detach(), w, None, labels))(w.detach())


def penalised(x, w, labels):
    loss = plain(x, w, None, labels)
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    return torch.autograd.grad(loss + 1e3 * (slope * slope).sum(), w)[0]


@pytest.mark.parametrize("f", [transformed, penalised])
def test_a_graph_that_differentiates_is_left_as_it_is(f):
    x, w = (torch.randn(rows, FEATURES, requires_grad=True) for rows in (ROWS, CLASSES))
    labels = torch.randint(CLASSES, (ROWS,))
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        assert_close([compiled(f, "cpu")(x, w, labels)], [f(x, w, labels)], 1e-4)
