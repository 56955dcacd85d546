"""The conformance suite for hand-written kernels: every statement, on the device under test."""

import os
import re

import kernfuse
import numpy as np
import pytest
import random_kernels
import torch
from command import EXAMPLES
from kernel_support import DTYPES, assert_equal
from torch.nn import functional
from without_f64 import lacks_f64

LANES = "kernel k() -> y: i64[] blocks(1) threads(1) { y[...] = lanes }"


def test_the_examples(device):
    def example(name):
        return kernfuse.load(EXAMPLES / f"{name}.kf", device=device)

    x, w, bias = torch.randn(35, 50), torch.randn(19, 50).T, torch.randn(19)
    torch.testing.assert_close(example("tiled_matmul")(x, w, bias), (x @ w + bias).relu())
    image = torch.randn(70, 131) * 2
    levels = (image * 32 + 128).clamp(0, 255).byte()
    assert_equal(example("histogram")(image), levels.flatten().bincount(minlength=256))
    rows = torch.randn(131, 4)
    rows[7] = 0
    wanted = functional.normalize(rows), rows.norm(dim=1)
    torch.testing.assert_close(example("normalize")(rows), wanted)


def test_positions(load):
    kernel = load("""
        kernel k(n: i64) -> y: i32[2, n, 3, 2, 3, 4, 15] blocks(3, n, 2) threads(4, 3, 2) {
            own = y[block.z, block.y, block.x, thread.z, thread.y, thread.x]
            own[0:2] = vector(global.x, global.y)
            own[2], own[3], own[4], own[5] = global.z, blocks.x, blocks.y, blocks.z
            own[6], own[7], own[8] = threads.x, threads.y, threads.z
            own[9], own[10], own[11], own[12] = lanes, lane, subgroup, subgroups
            own[13], own[14] = y.shape[1], y[0].shape[-1] + len(y)
        }
    """)
    y = torch.from_numpy(kernel(5))
    bz, by, bx, tz, ty, tx = torch.meshgrid(*map(torch.arange, y.shape[:-1]), indexing="ij")
    lanes, flat = y.flatten()[9].item(), (tz * 3 + ty) * 4 + tx
    wanted = [bx * 4 + tx, by * 3 + ty, bz * 2 + tz, 3, 5, 2, 4, 3, 2]
    wanted += [lanes, flat % lanes, flat // lanes, -(-24 // lanes), 5, 17]
    for got, value in zip(y.unbind(-1), wanted, strict=True):
        assert_equal(got, value)
    assert kernel(0).size == 0


@pytest.mark.everywhere
def test_subgroups(load):
    kernel = load("""
        kernel k(x: i32[128], h: bf16[128], wide: u64[128]) -> (
            y: i64[14, 128] = 0, f: f32[3, 128] = 0, moved: u64[128]
        ) blocks(1) threads(32, 4) {
            shared partial: f32[subgroups]
            t = subgroup * lanes + lane
            v = x[t]
            y[0, t], y[1, t], y[2, t] = lanes, shuffle(v, 3 * lane + 1), shuffle_xor(i8(v), 5)
            y[3, t], y[4, t] = shuffle_up(v, 2), shuffle_down(i16(v), 3)
            y[5, t], y[6, t], y[7, t] = subgroup_sum(u8(v)), subgroup_min(v), subgroup_max(i64(v))
            y[8, t], y[9, t] = subgroup_any(v == 7), subgroup_all(v != 7)
            y[10:12, t] = subgroup_sum(i32x2(v, 1))
            y[12, t] = shuffle_xor(v > 0, 1)
            moved[t] = shuffle(wide[t], lane + 1)
            f[0, t] = subgroup_max(h[t])
            total = subgroup_sum(f32(v))
            if lane == 0 { partial[subgroup] = total }
            barrier()
            if subgroup == 0 {
                total = 0
                for i in range(lane, subgroups, lanes) { total += partial[i] }
                f[1, t] = subgroup_sum(total)
            }
            while subgroup_any(v > 0) {
                v -= 16
                y[13, t] += 1
            }
            f[2, t] = shuffle_xor(h[t], 1)
        }
    """)
    x, h = torch.randint(-100, 100, (128,), dtype=torch.int32), torch.randn(128).bfloat16()
    x[40], wide = 7, torch.randint(-(2**63), 2**63 - 1, (128,))
    y, f, moved = kernel(x, h, wide.view(torch.uint64))
    lanes = y[0, 0].item()
    lane, v, h = torch.arange(lanes), x.view(-1, lanes), h.view(-1, lanes)

    def each(values):
        return values[:, None].expand(-1, lanes)

    wanted = [v[:, (3 * lane + 1) % lanes], v[:, (lane ^ 5) % lanes]]
    wanted += [
        v[:, (lane - 2).where(lane >= 2, lane)],
        v[:, (lane + 3).where(lane + 3 < lanes, lane)],
    ]
    wanted += map(each, [v.byte().sum(1), v.amin(1), v.amax(1), (v == 7).any(1), (v != 7).all(1)])
    wanted += [each(v.sum(1)), torch.full_like(v, lanes), v[:, (lane ^ 1) % lanes] > 0]
    wanted += [each((v.amax(1).clamp(min=0) + 15) // 16)]
    for row, value in enumerate(wanted, 1):
        assert_equal(y[row], value.flatten(), f"row {row}")
    assert_equal(moved.view(torch.int64), wide.view(-1, lanes).roll(-1, 1).flatten())
    assert_equal(f[0], each(h.amax(1)).flatten())
    assert_equal(f[1], (torch.arange(128) < lanes) * x.sum())
    assert_equal(f[2], h[:, (lane ^ 1) % lanes].flatten())


@pytest.mark.parametrize(
    "names", [pytest.param("i32 u32 f32", marks=pytest.mark.everywhere), "i64 u64 f64"]
)
def test_atomics(load, device, names):
    signed, unsigned, real = names.split()
    steps = "".join(
        f"""
        shared {name}_own: {dtype}[6]
        if t < 6 {{ {name}_own[t] = {name}_first[t] }}
        barrier()
        """
        + "".join(
            f"atomic_{op}({name}[0, {i}], {dtype}(v)); atomic_{op}({name}_own[{i}], {dtype}(v))\n"
            for i, op in enumerate(["add", "min", "max", "and", "or", "xor"])
        )
        + f"barrier(); if t < 6 {{ {name}[1 + block.x, t] = {name}_own[t] }}\n"
        for name, dtype in [("s", signed), ("u", unsigned)]
    )
    kernel = load(f"""
        kernel k(x: {signed}[192], s_first: {signed}[6], u_first: {unsigned}[6]) -> (
            s: {signed}[4, 6] = s_first, u: {unsigned}[4, 6] = u_first, sums: {real}[4] = 0.5,
            next: {signed}[] = 0, tickets: i32[192] = 0
        ) blocks(3) threads(64) {{
            shared total: {real}[]
            t, v = thread.x, x[global.x]
            if t == 0 {{ total[...] = 0 }}
            {steps}
            atomic_add(sums[3], {real}(v % 100)); atomic_add(total, 0.25)
            atomic_add(tickets[atomic_add(next, 1)], 1)
            barrier()
            if t == 0 {{ sums[block.x] = total }}
        }}
    """)
    x = (torch.randint(-(2**63), 2**63 - 1, (192,)) & ~6 | 16).to(DTYPES[signed])
    first = torch.tensor([5, 1 << 30, 3, -1, 0, 9], dtype=x.dtype)
    args = x, first, first.view(DTYPES[unsigned])
    if signed == "i64" and lacks_f64(device):
        with pytest.raises(kernfuse.Error, match="64"):
            kernel(*args)
        return
    *words, sums, count, tickets = kernel(*args)
    joins = np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    for got in words:
        values, starts = x.view(got.dtype).numpy(), first.view(got.dtype).numpy()
        for row, part in zip(got.tolist(), [values, *values.reshape(3, 64)], strict=True):
            pairs = zip(joins, starts, strict=True)
            assert row == [join.reduce(part, initial=s, dtype=part.dtype) for join, s in pairs]
    assert sums.tolist() == [16, 16, 16, 0.5 + (x % 100).sum().item()]
    assert count == 192
    assert_equal(tickets, 1)


def test_arrays_scalars_and_maths(load):
    kernel = load("""
        kernel k(x: f32[n, 6], flags: bool[...], one: f16[], scale: f32, small: bf16, shift: i8,
                 negate: bool, const width: i64 = 3, const gain: f32 = 2
        ) -> (y: f32[n, 9], marks: bool[n], rest: i16[n, 5]) blocks(ceil_div(n, 32)) threads(32) {
            const taps: f32[2, width] = [[1, 2, 1], [-1, 0, 0.5 * gain]]
            const half = 0.5
            const T = x.dtype
            local window: f32[2, width]
            if global.x >= n { return }
            i = global.x
            row, out = x[i], y[i]
            for j in range(len(row)) { window[j // width, j % width] = row[j] }
            total = 0.0
            for j in unroll(width) { total += taps[i % 2, j] * window[i % 2, j] }
            out[0] = -total if negate else total
            out[1] = row[1:][2:4][1] * scale + small + one + shift
            out[2] = exp(row[0]) + log1p(abs(row[1])) + tanh(row[2]) + sin(row[3]) ** 2
            out[3] = gelu(row[0], approximate='tanh') + row[1].clamp(-half, half) + rsqrt(2 + gain)
            out[4] = to(f16(row[0]) * f16(row[1]), T)
            out[5] = view(view(row[0], u32) & 0x7fffffff, f32)
            out[6] = f32(i32(row[0] * 10) % -3) + i / 4
            out[7] = fma(row[0], row[0], -(row[0] * row[0]))
            if width > 5 { out[8] = row[99] } elif row[0] > 0 { side = 1.0 } else { side = 2.0 }
            out[8] = side
            marks[i] = flags[2 * i + 1] and u8(i) < 256 and u32(i) < n
            rest[i] = 7
            rest[i, i % 5:] = i
        }
        fn f(x: f32[n, 6], flags: bool[n, 2], one: f16[], scale: f32, small: bf16, negate: bool) {
            return k(x, flags, one, scale, small, -3, negate=negate)
        }
    """)
    x, flags, i = torch.randn(45, 6), torch.rand(45, 2) < 0.5, torch.arange(45)
    y, marks, rest = kernel(x, flags, torch.tensor(1.5).half(), 0.1, 0.25, True)
    a, b, c, d, e, f = x.T
    wanted = [-torch.where(i % 2 == 0, a + 2 * b + c, f - d), e * 0.1 + 0.25 + 1.5 - 3]
    wanted += [a.exp() + b.abs().log1p() + c.tanh() + d.sin() ** 2]
    wanted += [functional.gelu(a, approximate="tanh") + b.clamp(-0.5, 0.5) + 0.5]
    torch.testing.assert_close(y[:, :4], torch.stack(wanted, 1))
    exact = [a.half() * b.half(), a.abs(), (a * 10).int() % -3 + i / 4]
    exact += [a.double() ** 2 - (a * a).double(), 2 - (a > 0).float()]
    for column, value in enumerate(exact, 4):
        assert_equal(y[:, column], value, f"column {column}")
    assert_equal(marks, flags[:, 1])
    assert_equal(rest, torch.where(torch.arange(5) < i[:, None] % 5, 7, i[:, None]))


FAULTS = [
    "y[0] = x[far]",
    "y[far] = 1",
    "y[0] = grid[0, far - n + 2]",
    "y[0] = x[1:3][far - n + 2]",
    "y[0] = sum(x[far - 3:far + 1])",
    "y[far - 1:far + 1] = i32x2(1)",
    "y[1:far + 1] = 1",
    "atomic_add(y[far], 1)",
    "common[far] = 1",
    "y[0] = own[far]",
    "y[0] = table[far]",
    "y[0] = i32x4(1)[far]",
    "i = far; while x[i] != 5 { i += 1 }",
    "y[0] = x[0] % (far - far)",
]


@pytest.mark.everywhere
def test_faults(load):
    cases = "\n".join(f"if which == {i} {{ {fault} }}" for i, fault in enumerate(FAULTS))
    kernel = load(f"""kernel k(x: i32[n], grid: i32[n, 2], mut y: i32[m], which: i32, far: i64)
        blocks(1) threads(1) {{
            shared common: i32[4]; local own: i32[4] = 0; const table: i32[4] = [1, 2, 3, 4]
            {cases}
        }}""")
    x, grid, memory = torch.ones(4).int(), torch.ones(4, 2).int(), torch.zeros(12).int()
    for which, fault in enumerate(FAULTS):
        for far in (4, -1 - which % 2, 2**63 - 1 - which % 2, -(2**63), 1 << 40):
            what = "division by zero" if "%" in fault else "out of range"
            with pytest.raises(kernfuse.Error, match=f"{what} in a kernel, at line {which + 4},"):
                kernel(x, grid, memory[4:8], which, far)
    assert not memory[:4].any() and not memory[8:].any()
    with pytest.raises(kernfuse.Error, match="line 4, column 37"):
        kernel(x[:0], grid[:0], memory[4:8], 0, 0)
    kernel(x, grid, memory[4:8], 1, 3)
    assert memory[7] == 1


def seeds(device):
    count = 6 if device in ("cpu", "reference") else 2
    return range(int(os.environ.get("KERNFUSE_TEST_SEEDS", count)))


def test_random_control_flow(load, device):
    lanes, x = load(LANES)().item(), torch.randint(-20, 100, (50,))
    for seed in seeds(device):
        text, python = random_kernels.write(seed)
        wanted = random_kernels.run_in_python(python, x.tolist(), lanes)
        assert load(text)(x).tolist() == wanted, f"seed {seed}\n{text}"


CALLS = """
    kernel add_to(x: f32[...], mut y: f32[...], times: f32 = 1) blocks(2) threads(32) {
        for i in range(global.x, len(y), 64) { y[i] += times * x[i] }
    }
    kernel both(x: f32[a, b]) -> (flipped: f32[a, b], sums: f32[a] = 1) blocks(a) threads(8) {
        for j in range(thread.x, b, 8) {
            flipped[block.x, b - 1 - j] = x[block.x, j]
            atomic_add(sums[block.x], x[block.x, j])
        }
    }
    fn f(x: f32[n, n], mut y: f32[3, n, n], rate: f32) {
        before = y[1] * 2
        add_to(x.T, y[1], rate * 2)
        add_to(y[1], y[2].T)
        flipped, sums = both(y[2] + before)
        y[0] += flipped
        add_to(y[0], y[0])
        again, unused = both(flipped)
        return flipped, again.T * sums, before, sums
    }
"""


@pytest.mark.parametrize("n", [0, 9])
def test_calls_among_fused_operations(load, n):
    x, y = (torch.randint(-9, 9, shape).float() for shape in [(n, n), (3, n, n)])
    ours = y.clone()
    got = load(CALLS)(x, ours, 1.5)
    before = y[1] * 2
    y[1] += 3 * x.T
    y[2] += y[1].T
    flipped, sums = (y[2] + before).flip(1), (y[2] + before).sum(1) + 1
    y[0] = 2 * (y[0] + flipped)
    torch.testing.assert_close((ours, *got), (y, flipped, flipped.flip(1).T * sums, before, sums))


def test_the_shared_limit(load, device):
    text = """kernel k() -> y: u8[1] blocks(1) threads(1) {{
        shared first: f32[3]
        shared second: u8[{}]
        first[0], second[len(second) - 1] = 2, 3
        y[0] = u8(first[0]) + second[len(second) - 1]
    }}"""
    if device == "reference":
        pytest.skip("it stands for no machine")
    with pytest.raises(kernfuse.Error, match=r"k\.kf:3:16: .* 1000016 bytes") as refusal:
        load(text.format(1_000_000))()
    limit = int(re.search(r"allows (\d+)", str(refusal.value))[1])
    report = kernfuse.explain(kernel := load(text.format(limit - 16)))
    assert report.kernels[0]["shared_bytes"] == limit
    assert kernel().item() == 5
