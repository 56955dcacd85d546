"""The function library against eager. Each group of expressions becomes one `.kf` function."""

import math
import re
from pathlib import Path

import expressions as ex
import kernfuse
import layer_expressions as layers
import ordered_expressions
import pytest
import torch
from expressions import COMPUTED, DTYPES, FLOATS, ordinary_values, shaped_inputs, special_values
from without_f64 import runnable

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def differences(got, wanted, ulps, absolute, signed_zero):
    """Where the two differ by more than `ulps`, of the value or else of `absolute`."""
    if not wanted.is_floating_point():
        return got != wanted
    info = torch.finfo(wanted.dtype)
    got, wanted = got.double(), wanted.double()
    allowed = ulps * info.eps * (wanted.abs() + absolute).clamp(min=info.tiny)
    close = (got == wanted) | (((got - wanted).abs() <= allowed) & wanted.isfinite())
    if signed_zero:
        close &= got.signbit() == wanted.signbit()
    return ~(close | (got.isnan() & wanted.isnan()))


@pytest.fixture
def compare(tmp_path, device):
    def run(expressions, inputs, ulps=0, absolute=0, signed_zero=False, all_valid=False):
        """Expressions that eager refuses for these inputs are passed over, unless `all_valid`."""
        wanted = {}
        for text in runnable(expressions, device):
            try:
                result = ex.as_function(text, inputs)(**inputs)
            except (RuntimeError, IndexError):
                if all_valid:
                    raise
                continue
            several = isinstance(result, (tuple, list))
            wanted |= (
                {f"{text}[{i}]": r for i, r in enumerate(result)} if several else {text: result}
            )
        assert wanted
        parameters = (f"{k}: {TYPE_NAMES[v.dtype]}{list(v.shape)}" for k, v in inputs.items())
        source = [
            f"fn f({', '.join(parameters)}) {{",
            *(f"r{i} = {text}" for i, text in enumerate(wanted)),
            f"return {', '.join(f'r{i}' for i in range(len(wanted)))}\n}}",
        ]
        (tmp_path / "f.kf").write_text("\n".join(source))
        results = kernfuse.load(tmp_path / "f.kf", device=device)(**inputs)
        results = results if len(wanted) > 1 else [results]
        faults = []
        for (text, want), got in zip(wanted.items(), results, strict=True):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                faults.append(f"{text}: {got.dtype} {got.shape}, not {want.dtype} {want.shape}")
            elif (wrong := differences(got, want, ulps, absolute, signed_zero)).any():
                values = f"{got[wrong][:4].tolist()}, not {want[wrong][:4].tolist()}"
                faults.append(f"{text} at {wrong.nonzero()[:4].tolist()}: {values}")
        assert not faults, "\n".join(faults)

    return run


def pairs(dtype, other=None):
    return {"a": special_values(dtype)[:, None], "b": special_values(other or dtype)}


def over(dtypes):
    return pytest.mark.parametrize("dtype", dtypes.values(), ids=dtypes)


def rough_ulps(dtype):
    """A 16-bit result is an f32 one rounded, and so at most one step from eager's."""
    return 1 if dtype.is_floating_point and dtype.itemsize == 2 else 6


@over(COMPUTED)
def test_exact_functions(compare, dtype):
    compare(ex.EXACT, pairs(dtype), signed_zero=True)
    compare(ex.EXACT_BUT_FOR_ZERO, pairs(dtype))


@over({**FLOATS, **ex.INTEGERS})
def test_divisions(compare, dtype):
    inputs = pairs(dtype)
    if dtype.is_floating_point:  # Eager's remainder is NaN where the quotient overflows.
        a, b = inputs.values()
        a[a.abs() == torch.finfo(dtype).max] = 12345
        b[(b != 0) & (b.abs() <= torch.finfo(dtype).tiny)] = 1e-3
    else:
        inputs["b"][inputs["b"] == 0] = 5
        inputs["a"][0] += 2  # The least integer over -1 traps in eager.
    compare(ex.DIVISIONS, inputs)


@over({**FLOATS, "i32": torch.int32, "u8": torch.uint8, "bool": torch.bool})
def test_transcendental_functions(compare, dtype):
    compare(ex.CLOSE, pairs(dtype), rough_ulps(dtype))


@over({**FLOATS, "i16": torch.int16})
def test_cancelling_functions(compare, dtype):
    inputs = {"a": ordinary_values((64, 1), dtype), "b": ordinary_values((64,), dtype)}
    compare(ex.CANCELLING, inputs, rough_ulps(dtype), absolute=4)
    if dtype.is_floating_point:
        limits = torch.tensor([math.inf, -math.inf, math.nan, 0, 1, 50, -50, 1] * 8, dtype=dtype)
        compare(ex.CANCELLING, {"a": limits[:, None], "b": limits}, rough_ulps(dtype), absolute=50)


@over({"f16": torch.half, "bf16": torch.bfloat16})
def test_chains_round_after_every_step(compare, dtype):
    inputs = {"a": ordinary_values((64, 1), dtype), "b": ordinary_values((257,), dtype)}
    chains = (
        "a * b + a; (a + b) - a; a / b * b; (a * 0.3 + 0.7) * b; b ** 3; square(a - b) / 3; 3 / b"
    )
    compare(ex.lines(chains), inputs, signed_zero=True)


@over(COMPUTED)
def test_promotion(compare, dtype):
    inputs = {"a": ordinary_values((5, 1), dtype), "z": ordinary_values((), dtype)}
    forms = []
    for name, other in COMPUTED.items():
        inputs |= {
            f"{name}_row": ordinary_values((7,), other),
            f"{name}_0d": ordinary_values((), other),
        }
        forms += [f"a + {name}_row", f"a * {name}_0d", f"z - {name}_0d", f"{name}_0d / a"]
        forms += [f"a < {name}_row", f"where(a > 0, a, {name}_0d)"]
    compare(forms, inputs)


@over(DTYPES)
def test_casts(compare, dtype):
    b = special_values(dtype)
    floats = [name for name, to in DTYPES.items() if to.is_floating_point or to == torch.bool]
    compare([f"to(b, {name})" for name in floats], {"b": b}, signed_zero=True)
    # C leaves the integer that an unfit float becomes undefined, and eager with it.
    b = (torch.rand(64) * 120).to(dtype) if dtype.is_floating_point else b
    compare([f"to(b, {name})" for name in DTYPES if name not in floats], {"b": b})


@over({**FLOATS, "i8": torch.int8, "u8": torch.uint8, "i64": torch.int64, "bool": torch.bool})
def test_reductions(compare, dtype):
    compare(ex.REDUCTIONS, shaped_inputs((3, 6, 37), dtype), 2 * rough_ulps(dtype), absolute=4)


@over(FLOATS)
def test_norms(compare, dtype):
    compare(ex.NORMS, shaped_inputs((3, 6, 37), dtype), 2 * rough_ulps(dtype), absolute=2)


@over({"bf16": torch.bfloat16, "f32": torch.float, "i64": torch.int64, "bool": torch.bool})
def test_rearrangements(compare, dtype):
    compare(ex.REARRANGEMENTS, shaped_inputs((3, 6, 37), dtype), signed_zero=True)


@over({"f32": torch.float, "bf16": torch.bfloat16, "i64": torch.int64})
def test_products(compare, dtype):
    shapes = {"x": (2, 5, 37), "y": (3, 1, 37, 9), "w": (37,)}
    compare(ex.PRODUCTS, {k: torch.randint(-2, 3, s).to(dtype) for k, s in shapes.items()})


def whole_numbers(dtype, largest, **shapes):
    """Their sums of products are exact in f32, so a result that is rounded once is eager's."""
    return {k: torch.randint(-largest, largest + 1, s).to(dtype) for k, s in shapes.items()}


@over({"bf16": torch.bfloat16, "f64": torch.double, "i32": torch.int32})
def test_layers(compare, dtype):
    inputs = whole_numbers(dtype, 9, a=(5, 37), b=(37, 9), x=(2, 5, 37), w=(37,), c=(9,))
    compare(ex.LAYERS, inputs, all_valid=True)


def test_scaled_products(compare):
    inputs = whole_numbers(torch.float8_e4m3fn, 4, a=(5, 32), b=(16, 32))
    inputs |= whole_numbers(torch.float, 3, rows=(5, 1), columns=(1, 16))
    inputs |= {"s": torch.tensor(0.5), "c": torch.randn(16).bfloat16()}
    compare(ex.SCALED, inputs, all_valid=True)


@pytest.mark.filterwarnings("ignore:Using padding")
def test_convolutions(compare):
    inputs = whole_numbers(torch.float, 9, x=(2, 4, 5, 6, 7), k=(4, 4, 3, 2, 4), c=(4,))
    inputs["x"][1, 2, 0, 0, 3] = math.inf
    compare(ex.CONVOLUTIONS, inputs, all_valid=True)


@over({"f32": torch.float, "f16": torch.half})
def test_attention(compare, dtype):
    shapes = {"q": (2, 4, 5, 8), "k": (2, 2, 7, 8), "v": (2, 2, 7, 3), "bias": (5, 7)}
    inputs = {name: ordinary_values(shape, dtype) for name, shape in shapes.items()}
    inputs["mask"] = torch.rand(5, 7) < 0.6
    inputs["mask"][1], inputs["bias"][2], inputs["bias"][3, :4] = False, -math.inf, -math.inf
    compare(ex.ATTENTION, inputs, 4, absolute=2, all_valid=True)


@over({"f32": torch.float, "bf16": torch.bfloat16})
def test_pooling(compare, dtype):
    inputs = whole_numbers(dtype, 3, x=(2, 3, 6, 7, 11))  # Many maxima are tied.
    compare(layers.lines(layers.AVERAGES), inputs, 2, absolute=2, all_valid=True)
    inputs["x"][0, 0, 0, :3, :4], inputs["x"][1, 1, 0, 2:4, 3:6] = -math.inf, math.nan
    compare(layers.lines(layers.MAXIMA), inputs, all_valid=True)


@over({"f32": torch.float, "bf16": torch.bfloat16})
def test_channel_norms_losses_and_resizing(compare, dtype):
    shapes = {"x": (3, 6, 4, 5), "y": (3, 6, 4, 5), "c": (6,)}
    inputs = {name: ordinary_values(shape, dtype) for name, shape in shapes.items()}
    inputs |= {"p": torch.rand(3, 6, 4, 5).to(dtype), "i": torch.randint(6, (3, 4, 5))}
    forms = layers.lines(layers.CHANNEL_NORMS + layers.LOSSES + layers.RESIZING)
    compare(forms, inputs, 2 * rough_ulps(dtype), absolute=4, all_valid=True)


def with_special_values(x):
    x[0, 1, 2], x[1, 2, 30], x[1, 4, 36], x[2, 5] = math.nan, math.inf, math.nan, -math.inf
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(37, 7, 6).permute(1, 2, 0)[1::2],
        lambda: torch.randn(1, 6, 1).expand(3, 6, 5),
        lambda: with_special_values(torch.randn(3, 6, 37)),
        lambda: torch.randn(1, 6, 1),
        lambda: torch.randn(0, 6, 5),
        lambda: torch.randn(3, 6, 0),
    ],
    ids=["strided", "expanded", "special", "ones", "no rows", "empty rows"],
)
def test_unusual_tensors(compare, make):
    x = make()
    inputs = {**shaped_inputs(x.shape, x.dtype), "x": x}
    forms = ex.REDUCTIONS + ex.NORMS
    if not x.isfinite().all() or not x.numel():  # Eager's running mean of these is not their mean.
        forms = [f"{text}[0]" if re.match("native_|..._mean", text) else text for text in forms]
    compare(forms, inputs, 12, absolute=4)
    compare(ex.REARRANGEMENTS, inputs)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)], ids=str)
def test_elementwise_on_empty_and_zero_dim_tensors(compare, shape):
    inputs = {"a": torch.rand(shape), "b": torch.rand(shape) + 1}
    compare(
        ex.EXACT + ex.EXACT_BUT_FOR_ZERO + ex.DIVISIONS + ex.CLOSE + ex.CANCELLING, inputs, 6, 4
    )


def test_reductions_of_a_zero_dim_tensor(compare):
    forms = [re.sub(r"x, (dim=)?[12]\b", r"x, \g<1>0", text) for text in ex.REDUCTIONS]
    compare(
        [*forms, "softmax(x, 0)", "flatten(x)", "squeeze(x)", "t(x)"], {"x": torch.randn(())}, 6
    )


def test_every_documented_function_is_tested():
    page = (Path(__file__).parents[2] / "docs/functions.md").read_text()
    rows = re.findall(r"^\| `([\w` ,]+)` \|", page, re.MULTILINE)
    documented = {name for row in rows for name in re.findall(r"\w+", row)}
    groups = ex.EXACT + ex.EXACT_BUT_FOR_ZERO + ex.DIVISIONS + ex.CLOSE + ex.CANCELLING
    groups += ex.REDUCTIONS + ex.NORMS + ex.REARRANGEMENTS + ex.PRODUCTS + ex.LAYERS + ex.SCALED
    groups += ex.CONVOLUTIONS + ex.ATTENTION
    groups += layers.lines(layers.AVERAGES + layers.MAXIMA + layers.CHANNEL_NORMS)
    groups += layers.lines(layers.LOSSES + layers.RESIZING)
    groups += ordered_expressions.ALL
    tested = re.findall(r"(\w+)\(", " ".join(groups))
    in_place = {"copy_", "index_target"}  # See test_updates.py.
    gradients = {"convolution_backward", "native_attention_backward"}  # test_product_gradients.py
    assert documented - set(DTYPES) == set(tested) | in_place | gradients
