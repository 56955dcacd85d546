"""Problems in each benchmark's format, for the judge's tests."""

import json


def bench(forward, inputs, sizes, init="pass", arguments=""):
    return f"""import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    def __init__(self, {arguments}):
        super().__init__()
        {init}

    def forward(self, {", ".join("xy"[: len(inputs)])}):
        return {forward}


{sizes}


def get_inputs():
    return [{", ".join(f"torch.rand({shape})" for shape in inputs)}]


def get_init_inputs():
    return [{arguments}]
"""


def of_rows(forward, rows, n, count=1, **more):
    return bench(forward, ["rows, n"] * count, f"rows = {rows}\nn = {n}", **more)


BENCH = {
    "relu": of_rows("torch.relu(x)", 24, 1000),
    "hardtanh": of_rows("F.hardtanh(x)", 24, 1000),
    "tanh": of_rows("torch.tanh(x)", 24, 1000),
    "softplus": of_rows("F.softplus(x)", 24, 1000),
    "add": of_rows("x + y", 24, 1000, 2),
    "softmax": of_rows("torch.softmax(x, 1)", 3, 32768),
    "l1_norm": of_rows("x / x.abs().mean(1, keepdim=True)", 24, 1000),
    "row_max": of_rows("x.amax(1)", 24, 1000),
    "row_sum": of_rows("x.sum(1)", 24, 1000),
    "argmin": of_rows("x.argmin(1)", 24, 1000),
    "cumsum": of_rows("x.cumsum(1)", 24, 1000),
    "mse": of_rows("F.mse_loss(x, y)", 24, 1000, 2),
    "layer_norm": of_rows(
        "self.norm(x)", 24, 1000, init="self.norm = nn.LayerNorm(n)", arguments="n"
    ),
    "linear_relu": of_rows(
        "torch.relu(self.linear(x))", 24, 96, init="self.linear = nn.Linear(n, 40)", arguments="n"
    ),
    "matmul": bench("x @ y", ["m, k", "k, n"], "m = 32\nk = 1024\nn = 16"),
    "biased": of_rows("(x + self.b).relu()", 4, 64, init="self.b = nn.Parameter(torch.randn(n))"),
    "recurrent": of_rows(
        "setattr(self, 'h', torch.tanh(self.h + x)) or self.h.relu()",
        4,
        64,
        init="self.register_buffer('h', torch.zeros(rows, n))",
    ),
    "accumulating": of_rows(
        "self.h.add_(x).relu()", 4, 64, init="self.register_buffer('h', torch.zeros(rows, n))"
    ),
    "medium_relu": of_rows("torch.relu(x)", 2048, 2048),
    # As large as the benchmark's own.
    "large_relu": of_rows("torch.relu(x)", 4096, 393216),
    "large_softmax": of_rows("torch.softmax(x, 1)", 4096, 393216),
    "large_row_sum": of_rows("x.sum(1)", 4096, 65536),
    "large_mse": of_rows("F.mse_loss(x, y)", 32768, 32768, 2),
    "large_chain": bench(
        "torch.logsumexp(self.norm(self.conv(x)), 1) + 0.375",
        ["batch, c, side, side"],
        "batch = 64\nc = 8\nside = 66",
        init="self.conv, self.norm = nn.Conv2d(c, 32, 3), nn.GroupNorm(4, 32)",
        arguments="c",
    ),
}


def definition(name, inputs, outputs, dtype, body):
    def specs(shapes):
        return {key: {"shape": shape, "dtype": dtype} for key, shape in shapes.items()}

    return {
        "name": name,
        "axes": {"rows": {"type": "var"}, "n": {"type": "const", "value": 512}},
        "inputs": specs(inputs),
        "outputs": specs(outputs),
        "reference": f"import torch\n\n\ndef run({', '.join(inputs)}):\n    {body}\n",
    }


ROWS = ["rows", "n"]
SOL = {
    "rms_norm": definition(
        "rms_norm",
        {"x": ROWS, "norm_weight": ["n"], "eps": None},
        {"y": ROWS},
        "bfloat16",
        "h = x.float()\n    h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)\n"
        "    return (h * norm_weight.float()).to(x.dtype)",
    ),
    "swiglu": definition(
        "swiglu",
        {"gate": ROWS, "up": ROWS},
        {"y": ROWS},
        "float32",
        "return torch.nn.functional.silu(gate) * up",
    ),
}


def write_problem(folder, name):
    """Returns its path."""
    if name in BENCH:
        (folder / f"{name}.py").write_text(BENCH[name])
        return folder / f"{name}.py"
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "definition.json").write_text(json.dumps(SOL[name]))
    inputs = {key: {"type": "random"} for key in SOL[name]["inputs"]}
    inputs |= {"eps": {"type": "scalar", "value": 1e-5}} if "eps" in inputs else {}
    lines = [json.dumps({"uuid": f"w{n}", "axes": {"rows": n}, "inputs": inputs}) for n in (7, 40)]
    (folder / name / "workload.jsonl").write_text("\n".join(lines))
    return folder / name
