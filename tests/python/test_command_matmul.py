"""Matrix products on both devices, against NumPy, whose shape rules are PyTorch's."""

import numpy as np
import pytest
from command import Command

SHAPES = [
    ([7], [7]),
    ([5, 33], [33]),
    ([33], [33, 5]),
    ([1, 1], [1, 1]),
    ([5, 1], [1, 4]),
    ([1, 9], [9, 1]),
    ([3, 0], [0, 4]),
    ([0, 3], [3, 4]),
    ([67, 131], [131, 53]),
    ([2, 3, 5], [5]),
    ([5], [2, 5, 3]),
    ([4, 1, 6], [6, 3]),
    ([3, 6], [2, 6, 3]),
    ([2, 1, 4, 31], [3, 31, 2]),
]
DTYPES = {"f32": np.float32, "f16": np.float16, "f64": np.float64, "i8": np.int8, "i64": np.int64}


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_against_numpy(kf, device, dtype):
    random = np.random.default_rng(0)
    parameters, products, flags, wanted = [], [], [], []
    for i, shapes in enumerate(SHAPES):
        a, b = (random.integers(-15, 16, shape).astype(DTYPES[dtype]) for shape in shapes)
        for name, value in ((f"a{i}", a), (f"b{i}", b)):
            np.save(kf.folder / name, value)
            parameters.append(f"{name}: {dtype}{list(value.shape)}")
            flags.append(f"--in={name}={name}.npy")
        products.append(f"a{i} @ b{i}")
        flags.append(f"--out=out{i}=out{i}.npy")
        wanted.append(np.asarray(a.astype(np.int64) @ b.astype(np.int64)).astype(a.dtype))
    source = kf.source(f"fn f({', '.join(parameters)}) {{ return {', '.join(products)} }}")
    kf("run", source, "--device", device, *flags)
    for i, want in enumerate(wanted):
        np.testing.assert_array_equal(np.load(kf.folder / f"out{i}.npy"), want, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "return relu(a @ b + b[0])",
        "return softmax(exp(a) @ b, -1) @ b.T",
        "return a @ a.mT, a.sum(-1), (a @ b).sum()",
        "return bf16(a) @ bf16(b)",
        "return ones(m, k) @ b",
        "c[...] = c @ c",
    ],
)
@pytest.mark.parametrize("sizes", [(2, 13, 70, 9), (1, 1, 1, 1), (3, 1, 5, 20)])
def test_among_other_operations(kf, body, sizes):
    source = kf.source(f"fn f(a: f32[s, m, k], b: f32[k, n], mut c: f32[n, n]) {{ {body} }}")
    dims = (f"--dim={name}={size}" for name, size in zip("smkn", sizes, strict=True))
    assert kf.report("run", source, "--verify", *dims)["verified"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("a: f32[2, 3], b: f32[4, 2]", "[2, 3] and [4, 2] cannot be multiplied"),
        ("a: f32[2, 1], b: f32[4, 2]", "cannot be multiplied"),
        ("a: f32[2, 3, 3], b: f32[4, 3, 3]", "does not broadcast"),
        ("a: f32[3], b: f16[3]", "f32 and f16"),
        ("a: f32[], b: f32[3]", "at least one dimension"),
        ("a: bool[3], b: bool[3]", "bool"),
    ],
)
def test_refusals(kf, parameters, message):
    assert message in kf.error("run", kf.source(f"fn f({parameters}) {{ return a @ b }}"))
