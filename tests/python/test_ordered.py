"""Scatters, scans and sorts against eager. Many cases share a graph, which keeps this quick."""

import kernfuse
import ordered_expressions as texts
import pytest
import torch
from support import assert_kernels, check
from torch.nn import functional

DTYPES = [torch.float32, torch.bfloat16, torch.int64]


def agree(f, device, *args, **tolerance):
    copies = [arg.clone() for arg in args]
    got, wanted = kernfuse.jit(f, strict=True, device=device)(*args), f(*copies)
    torch.testing.assert_close([got, args], [wanted, copies], equal_nan=True, **tolerance)


def numbers(*shape, dtype=torch.float32):
    return (torch.randn(shape) * 4).to(dtype)


def awkward(*shape, dtype=torch.float32):
    """With ties, and all that is no plain number."""
    x = (torch.randn(shape) * 20).round()
    for value in torch.nan, -torch.nan, torch.inf, -torch.inf, -0.0, 0.0:
        x[torch.rand(shape) < 0.02] = value
    return x.to(dtype) if dtype.is_floating_point else x.nan_to_num(0, 2**40, -(2**40)).to(dtype)


def in_eager(text, inputs):
    names = {
        **vars(torch),
        "embedding_dense_backward": torch.ops.aten.embedding_dense_backward,
        "native_dropout_backward": torch.ops.aten.native_dropout_backward,
        "max_unpool": torch.ops.aten.max_unpool2d,
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Eager's threads race for a position that is named twice.
    try:
        return eval(text, {**names, "true": True, "false": False, **inputs})
    finally:
        torch.set_num_threads(threads)


def test_the_functions_of_a_file(load):
    """Each scatter also runs in place, on its own part of `parts`."""
    inputs = {"x": numbers(5, 8), "s": numbers(6, 8)}
    inputs |= {"i": torch.randint(5, (6, 8)), "r": torch.tensor([4, 1, 0, 4, 1, 1])}
    lines, count = texts.SCATTERS + texts.OTHERS, len(texts.SCATTERS)
    updates = [texts.in_place(lines[at]).replace("(x", f"(parts[{at}]", 1) for at in range(count)]
    head = "fn f(x: f32[5, 8], s: f32[6, 8], i: i64[6, 8], r: i64[6], mut parts: f32[n, 5, 8]) {"
    f = load("\n".join([head, *updates, f"return {', '.join(lines)}", "}"]))
    parts, wanted = inputs["x"].repeat(count, 1, 1), [in_eager(text, inputs) for text in lines]
    torch.testing.assert_close(list(f(**inputs, parts=parts)), wanted)
    torch.testing.assert_close(list(parts), wanted[:count])


# ---- Scatters ----


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scatters_with_repeated_positions(dtype, device):
    def f(x, src, index):
        rows, mask = index[:, 0], x > 0
        return [
            x.scatter(0, index, src),
            x.scatter(1, index[:5], 3),
            x.scatter_add(0, index, src),
            x.scatter_reduce(0, index, src, "amax", include_self=False),
            x.scatter_reduce(1, index[:5], src, "mean"),
            x.index_add(0, rows, src, alpha=2),
            x.index_copy(0, rows, src),
            x.index_fill(1, rows - 3, 7),
            x.index_reduce(0, rows, src.sign(), "prod"),
            x.index_put((rows - 5, index[:, 1]), src[:, 0], accumulate=True),
            x.index_put((rows[:, None], index[0]), src[0]),
            x.t().put(index * 7, src, accumulate=True),
            x.masked_scatter(mask, src),
        ]

    x, src = numbers(5, 19, dtype=dtype), numbers(12, 19, dtype=dtype)
    agree(f, device, x.round(), src.round(), torch.randint(5, (12, 19)))


def test_many_values_come_in_order(device):
    def f(x, src, index):
        return x.index_copy(0, index, src), x.index_put((index,), src, accumulate=True)

    args = numbers(40, 9), numbers(700, 9), torch.randint(40, (700,))
    got = kernfuse.jit(f, strict=True, device=device)(*args)
    last, sums = args[0].clone(), args[0].clone()
    for row, at in zip(*args[1:], strict=True):
        last[at], sums[at] = row, sums[at] + row
    torch.testing.assert_close(got, (last, sums), rtol=0, atol=0)


def test_a_mask_takes_one_value_for_each_of_its_places(device):
    def f(x, mask, values):
        x[:, mask] = values

    mask = torch.tensor([[True, False, True], [False, True, True]])
    agree(f, device, numbers(3, 2, 3, 5), mask, numbers(4, 5))
    with pytest.raises(IndexError):
        agree(f, device, numbers(3, 2, 3, 5), mask, numbers(5, 5))


def test_masks_beside_other_indices(device):
    def f(x, mask, other, rows, values):
        y = x.clone()
        y[mask, rows[:, None]] = values
        return [
            y,
            x.index_put((mask, other), values),
            x.index_put((rows[:, None], mask), values, True),
            x.index_put((mask[:, None] & ~other, rows[:1]), x[0, 0, 0], True),
        ]

    rows, other = torch.tensor([2, 0, 2]), torch.tensor([False, False, True, False])
    for chosen in [1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]:
        mask = torch.tensor(chosen).bool()
        agree(f, device, numbers(4, 4, 5), mask, other, rows, numbers(sum(chosen), 5))


def test_a_mask_pairs_with_as_many_positions(device):
    def f(x, mask, columns, values):
        x[mask, :, columns] = values

    def arguments(*chosen):
        return numbers(4, 3, 5), torch.tensor(chosen).bool(), torch.tensor([-1, 2]), numbers(2, 3)

    for chosen in [1, 0, 0, 1], [0, 0, 1, 0]:
        check(f, lambda chosen=chosen: arguments(*chosen), device, dynamic=True)
    with pytest.raises(IndexError):
        agree(f, device, *arguments(1, 1, 1, 0))


@pytest.mark.parametrize("dynamic", [False, True])
def test_scatters_in_place_touch_only_their_elements(dynamic, device):
    def f(table, counts, rows, src):
        table.index_add_(0, rows, src)
        table[rows, rows] = src[:, 0]
        counts[1].scatter_reduce_(0, rows, rows, "amax", include_self=False)

    def arguments():
        return (
            numbers(500, 600),
            torch.ones(2, 9000).long(),
            torch.tensor([7, 3, 7]),
            numbers(3, 600),
        )

    report = check(f, arguments, device, dynamic=dynamic)
    assert sum(kernel["bytes"] for kernel in report.kernels) < 4 * 3 * 600 * 4


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("store", ["index_add_", "index_copy_"])
def test_a_position_out_of_range_is_an_error(store, count, device):
    pool, rows = torch.zeros(20, 3), torch.arange(count) % 6
    rows[1] = 6
    f = kernfuse.jit(
        lambda x, rows, src: getattr(x, store)(0, rows, src), strict=True, device=device
    )
    with pytest.raises(IndexError):
        f(pool[7:13], rows, torch.ones(count, 3))
    assert not pool[:7].any() and not pool[13:].any()


def test_several_indices_in_a_file(load):
    f = load("fn f(mut x: f32[3, 4], i: i64[n], v: f32[n]) {\n x[i, i - 1] += v\n}")
    x, i, v = numbers(3, 4), torch.tensor([0, 2, 0]), numbers(3)
    wanted = x.clone()
    wanted[i, i - 1] += v
    f(x, i, v)
    assert torch.equal(x, wanted)


def test_gradients(device):
    def f(table, x, ids):
        pooled, where = functional.max_pool2d(x[None], 2, return_indices=True)
        parts = [
            functional.embedding(ids, table, padding_idx=2, scale_grad_by_freq=True),
            table[ids, ids],
            table.index_select(1, ids[0]),
            x.gather(1, ids),
            x.topk(3)[0],
            x.cumsum(0),
            x.cummax(1)[0],
            x.masked_scatter(x > 0, table),
            functional.max_unpool2d(pooled, where, 2),
            functional.fractional_max_pool2d(x[None], 2, (3, 7), _random_samples=samples),
        ]
        return sum(part.sin().sum() for part in parts)

    table, x, ids = numbers(9, 10), numbers(6, 10), torch.randint(9, (4, 7))
    samples = torch.rand(1, 1, 2)
    leaves = table.requires_grad_(), x.requires_grad_()
    ours = kernfuse.jit(f, strict=True, device=device)
    got, wanted = (torch.autograd.grad(g(table, x, ids), leaves) for g in (ours, f))
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)


# ---- Scans ----


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scans(dtype, device):
    def f(x, y):
        totals = [(x.cumsum(dim), x.sign().cumprod(dim), y.cummax(dim)) for dim in (0, 1)]
        logs = [(y / 8).logcumsumexp(dim) for dim in (0, 1)]
        return totals, logs, y.cummin(1), (x > 0).cumsum(1), x[0, 0].cumsum(0), x[:0].cumsum(0)

    agree(f, device, numbers(21, 70).round().to(dtype), awkward(21, 70, dtype=dtype))


def test_a_long_running_sum_stays_accurate(device):
    agree(lambda x: x.cumsum(0), device, torch.rand(300_000), rtol=5e-7, atol=0)


NEIGHBOURS = {
    "reverse": lambda x, m, d: x.flip(d).cumsum(d).flip(d),
    "masked": lambda x, m, d: (x * m).cumsum(d).tanh() * m,
    "exclusive": lambda x, m, d: torch.cat(
        [torch.zeros_like(x.narrow(d, 0, 1)), x.narrow(d, 0, x.shape[d] - 1).cumsum(d)], d
    ),
    "extreme": lambda x, m, d: x.cummax(d),
    "top": lambda x, m, d: (x * 2).topk(3, d)[0].exp(),
}


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_neighbours_share_the_kernel(name, dim, device):
    def f(x, mask):
        return NEIGHBOURS[name](x, mask, dim)

    report = check(f, lambda: (torch.randn(12, 40), torch.rand(12, 40) < 0.5), device)
    assert_kernels(report, 1, device)


# ---- Sorts ----


@pytest.mark.parametrize("shape", [(37, 5), (3, 300), (1, 9000)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sorts_are_stable(dtype, shape, device):
    def f(x):
        return x.sort(stable=True), x.t().sort(dim=0, descending=True, stable=True)

    agree(f, device, awkward(*shape, dtype=dtype), rtol=0, atol=0)


@pytest.mark.parametrize("row", ["random", "rising", "equal"])
def test_top_k_of_a_wide_row(row, device):
    x = {"random": torch.randn, "rising": torch.arange, "equal": torch.ones}[row](10_000).float()
    got = kernfuse.jit(lambda x: x.topk(50), strict=True, device=device)(x)
    wanted = x.sort(descending=True, stable=True)
    torch.testing.assert_close(list(got), [part[:50] for part in wanted], rtol=0, atol=0)


def test_order_statistics(device):
    def f(x, ties):
        medians = x.median(1), x.nanmedian(1), x.median(), x.nanmedian()
        return medians, x.kthvalue(4, 0, True)[0], ties.mode(1), x[1].topk(2, largest=False)

    x = torch.randn(7, 12)
    x[2, 3:6] = x[4] = torch.nan
    x[4, :11] = 1 + torch.rand(11)
    agree(f, device, x, torch.randint(4, (9, 13)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_rank_of_a_long_row(dtype, device):
    x = awkward(2, 3000, dtype=dtype).nan_to_num()
    got = kernfuse.jit(lambda x: (x.median(1), x.kthvalue(2999)), strict=True, device=device)(x)
    for pair, rank in zip(got, (1499, 2998), strict=True):
        wanted = [part[:, rank] for part in x.sort(stable=True)]
        torch.testing.assert_close(list(pair), wanted, rtol=0, atol=0)


def test_searches(device):
    def f(rows, x):
        order = rows.argsort(dim=1, stable=True)
        ranked = rows.gather(1, order)
        return [
            torch.searchsorted(ranked, x),
            torch.searchsorted(rows, x, side="right", sorter=order),
            torch.bucketize(x, ranked[0], right=True, out_int32=True),
            torch.searchsorted(ranked[1], 3.0),
            x.repeat_interleave(torch.arange(4), 0, output_size=6),
        ]

    agree(f, device, awkward(4, 32), awkward(4, 50))


# ---- The checker's oracle ----


def sums_by_row(x):
    return torch.zeros_like(x).index_add(0, torch.arange(x.shape[0]) // 2, x)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda x: x.cumsum(1), lambda x: x.half().cumsum(1).float()),
        (lambda x: x.logcumsumexp(1), lambda x: x.exp().cumsum(1).log()),
        (lambda x: x.tanh().sort(1)[0], lambda x: x.tanh().neg().sort(1)[0].neg()),
        (lambda x: x.argsort(dim=1, stable=True), lambda x: x.round().argsort(dim=1, stable=True)),
        (sums_by_row, lambda x: sums_by_row(x.bfloat16()).float()),
    ],
    ids=["sum", "log-sum", "values", "order", "scatter"],
)
def test_the_checker_tells_right_from_wrong(right, wrong):
    x, skip = torch.randn(6, 33), ["aspect", "edges", "long-sums", "large-shape"]
    assert kernfuse.check(right, right, x, skip=skip)["passed"]
    with pytest.raises(AssertionError):
        kernfuse.check(wrong, right, x, skip=skip)
