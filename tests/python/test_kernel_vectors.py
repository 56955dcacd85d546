"""Every operation on vectors, at every width and of every dtype, against NumPy."""

import kernfuse
import numpy as np
import pytest
import torch
from kernel_support import DTYPES, assert_equal
from without_f64 import lacks_f64

WIDTHS = (2, 4, 8, 16)
THREADS = 16  # Each takes another lane at run time.


def with_lane(a, lane, value):
    result = a.copy()
    result[np.arange(len(a)), lane] = value
    return result


def lane_of(a, lane):
    return a[np.arange(len(a)), lane][:, None]


def halving_sum(a):
    while a.shape[1] > 1:
        a = a[:, : a.shape[1] // 2] + a[:, a.shape[1] // 2 :]
    return a


# Each is statements that leave a vector in `v`, and what that is. `at` is a lane, `W` the width.
MOVES = {
    "v = {T}x{W}({backwards})": lambda a, b, at: a[:, ::-1],
    "v = vector(a[W // 2:], b[:W // 2])": lambda a, b, at: np.hstack(
        [np.hsplit(a, 2)[1], np.hsplit(b, 2)[0]]
    ),
    "v = {T}x{W}(b[1])": lambda a, b, at: b[:, 1:2],
    "v = broadcast(a[at], W)": lambda a, b, at: lane_of(a, at),
    "v = a; v[W - 1] = b[0]": lambda a, b, at: with_lane(a, -1, b[:, 0]),
    "v = a; v[at] = b[1]": lambda a, b, at: with_lane(a, at, b[:, 1]),
    "v = a; for i in range(at) {{ v = b }}": lambda a, b, at: np.where(at[:, None] > 0, b, a),
}
ARITHMETIC = {
    "v = a + b": lambda a, b, at: a + b,
    "v = a - b[0]": lambda a, b, at: a - b[:, :1],
    "v = -a * b": lambda a, b, at: -a * b,
    "v = where(a < b, abs(a), max(a, 3))": lambda a, b, at: np.where(
        a < b, abs(a), np.maximum(a, 3)
    ),
    "v = {T}x{W}(min(a)); v[1] = max(b)": lambda a, b, at: with_lane(
        np.broadcast_to(a.min(1, keepdims=True), a.shape), 1, b.max(1)
    ),
}
INTEGER = {
    "v = a // b": lambda a, b, at: a // b,
    "v = ((a & b) ^ (~a >> 2)) | (b << 1)": lambda a, b, at: ((a & b) ^ (~a >> 2)) | (b << 1),
}
FLOAT = {"v = a / b": lambda a, b, at: a / b}


def source(name, rows, total, real):
    """The vector of each width lies at that offset in a row of 32."""
    lines = []
    for width in WIDTHS:
        backwards = ", ".join(f"a[{i}]" for i in reversed(range(width)))
        lines += [
            f"for W in unroll({width}, {width + 1}) {{",
            "a, b, at = vector(x[t, W:2 * W]), vector(y[t, W:2 * W]), t % W",
        ]
        for number, row in enumerate(rows):
            lines += [row.format(T=name, W=width, backwards=backwards)]
            lines += [f"moved[{number}, t, W:2 * W] = v"]
        if total:
            lines += [
                "totals[0, t, W], totals[1, t, W] = sum(a), dot(a, b)",
                "tests[t, W] = u8(any(a < b)) + 2 * u8(all(a < b))",
                "lengths[t, W], units[t, W:2 * W] = magnitude(a), normalize(a)",
            ]
        lines += ["}"]
    outputs = f"moved: {name}[{len(rows)}, n, 32] = 0"
    if total:
        outputs += f""", totals: {total}[2, n, 32] = 0, tests: u8[n, 32] = 0,
            lengths: {real}[n, 32] = 0, units: {real}[n, 32] = 0"""
    heading = f"kernel k(x: {name}[n, 32], y: {name}[n, 32]) -> ({outputs})"
    grid = f"blocks(1) threads({THREADS})"
    return "\n".join([f"{heading} {grid} {{", "t = thread.x", *lines, "}"])


def operands(dtype):
    """Integers reach their ends. No divisor is 0."""
    if dtype.is_floating_point:
        return (torch.randn(2, THREADS, 32) * 4 + 0.01).to(dtype).unbind()
    if dtype == torch.bool:
        return (torch.rand(2, THREADS, 32) < 0.5).unbind()
    size = (2, THREADS, 32 * dtype.itemsize)
    x, y = torch.randint(256, size, dtype=torch.uint8).view(dtype).unbind()
    divisors = y.numpy()
    divisors[::2] >>= 4 * dtype.itemsize
    divisors[divisors == 0] = 1
    return x, y


def computed_in(tensor):
    narrow = tensor.dtype.is_floating_point and tensor.dtype.itemsize < 4
    return (tensor.float() if narrow else tensor).numpy()


def one_of_each_class(name):
    return pytest.param(name, marks=[pytest.mark.everywhere] * (name in ("i16", "u32", "f32")))


@pytest.mark.parametrize("name", list(map(one_of_each_class, DTYPES)))
def test_operations(load, device, name):
    dtype = DTYPES[name]
    is_float, only_stored = dtype.is_floating_point, name in ("f8e4m3", "f8e5m2", "bool")
    rows = MOVES if only_stored else {**MOVES, **ARITHMETIC, **(FLOAT if is_float else INTEGER)}
    total = name if is_float or dtype.itemsize >= 4 else name[0] + "32"
    kernel = load(source(name, rows, not only_stored and total, name if is_float else "f32"))
    x, y = operands(dtype)
    if name == "f64" and lacks_f64(device):
        with pytest.raises(kernfuse.Error, match="f64"):
            kernel(x, y)
        return
    results = kernel(x, y)
    moved, *reduced = [results] if only_stored else results
    for width in WIDTHS:
        lanes, at = slice(width, 2 * width), np.arange(THREADS) % width
        a, b = computed_in(x)[:, lanes], computed_in(y)[:, lanes]
        for got, (row, formula) in zip(moved, rows.items(), strict=True):
            assert_equal(got[:, lanes], formula(a, b, at).copy(), f"{row} at {width}")
        if only_stored:
            continue
        totals, tests, lengths, units = reduced
        assert_equal(tests[:, width], (a < b).any(1) + 2 * (a < b).all(1))
        wide = a.astype(computed_in(totals).dtype)
        assert_equal(totals[0, :, width, None], halving_sum(wide), f"sum at {width}")
        products = wide * b.astype(wide.dtype)
        if is_float:
            slack = torch.finfo(dtype).eps * 2 * abs(products).sum(1)
            assert (abs(computed_in(totals[1, :, width]) - products.sum(1)) <= slack).all()
        else:
            assert_equal(totals[1, :, width, None], halving_sum(products), f"dot at {width}")
        exact = torch.from_numpy(a.astype(np.float64))
        length = exact.norm(dim=1, keepdim=True)
        if dtype.itemsize == 8 and not is_float:  # Their squares may pass f32's range.
            length = length.where((exact.float() ** 2).sum(1, keepdim=True).isfinite(), torch.inf)
        tolerance = {"rtol": 4 * torch.finfo(units.dtype).eps, "atol": 1e-7}
        torch.testing.assert_close(lengths[:, width, None].double(), length, **tolerance)
        torch.testing.assert_close(units[:, lanes].double(), exact / length, **tolerance)


def test_any_alignment_and_stride(load):
    kernel = load("""
        kernel k(x: f32[n], h: f16[n], mut y: f32[64, 8], mut z: f16[n]) -> w: f32[4, 64]
            blocks(1) threads(64)
        {
            shared staged: f32[72]
            t = thread.x
            staged[t] = x[t]
            if t < 2 { staged[64 + 4 * t:64 + 4 * (t + 1)] = x[64 + 4 * t:68 + 4 * t] }
            barrier()
            y[t] = vector(x[t:t + 4], staged[t + 1:t + 5]) + f32x8(h[t + 3:t + 11])
            z[5 * t:5 * t + 4] = x[2 * t:2 * t + 4]
            w[:, t] = y[t, 2:6]
        }
    """)
    for shift in (0, 1):
        x, h = torch.randn(330)[shift:][:320], torch.randn(330).half()[shift:][:320]
        y, z = torch.zeros(520)[shift:][:512].view(64, 8), torch.zeros(330).half()[shift:][:320]
        w = kernel(x, h, y, z)
        fours = x.unfold(0, 4, 1)
        assert_equal(y, torch.cat([fours[:64], fours[1:65]], 1) + h.unfold(0, 8, 1)[3:67])
        assert_equal(z.view(64, 5), torch.nn.functional.pad(fours[:128:2], (0, 1)))
        assert_equal(w, y[:, 2:6].T)
