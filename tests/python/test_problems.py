"""Reading the benchmarks' problems."""

import json

import pytest
import torch
from kernfuse._problems import find_problems, read_problem
from safetensors.torch import save_file
from submission_problems import BENCH, SOL, write_problem


def defined(folder, inputs, workload=None, **more):
    axes = {"m": {"type": "var"}, "half": {"type": "expr", "expression": "m / 2"}}
    definition = {
        "name": "p",
        "axes": axes,
        "inputs": {name: {"dtype": "float32", **spec} for name, spec in inputs.items()},
        "outputs": {},
        "reference": "import torch\ndef run(*a): pass\ndef make(s, d): return {'x': s['half']}",
        **more,
    }
    (folder / "definition.json").write_text("\ufeff" + json.dumps(definition))
    line = {"uuid": "u", "axes": {"m": 8}, "inputs": {}, **(workload or {})}
    (folder / "workload.jsonl").write_text(json.dumps(line) + "\r\n\r\n")
    problem = read_problem(folder)
    return problem.make_inputs(problem.workloads[0])


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("q_norm_weight", lambda x: (x == 1).all()),
        ("layernorm2_bias", lambda x: (x == 0).all()),
        ("causal_mask", lambda x: x[0, 1] < -1e38 and not x.tril().any()),
        ("x_mask", lambda x: set(x.flatten().tolist()) == {0, 1}),
        ("rope_cos", lambda x: x.abs().max() <= 1),
        ("running_var", lambda x: x.min() >= 0.1),
        ("A_log", lambda x: -5 <= x.min() < x.max() <= -1),
        ("attn_weights", lambda x: x.sum(-1).allclose(torch.ones(8))),
        ("up_proj", lambda x: 0.2 < x.std() < 0.5),
        ("x", lambda x: 0.7 < x.std() < 1.3),
    ],
)
def test_an_inputs_name_decides_its_values(tmp_path, name, holds):
    assert holds(*defined(tmp_path, {name: {"shape": ["m", "8"]}}))


def test_workloads_of_every_kind(tmp_path):
    save_file({"k": torch.arange(4.0)}, tmp_path / "t.safetensors")
    given = {
        "x": {"type": "custom"},
        "s": {"type": "scalar", "value": 0.5},
        "t": {"type": "safetensors", "path": "elsewhere/t.safetensors", "tensor_key": "k"},
    }
    inputs = {"x": {}, "s": {}, "t": {"shape": ["half"]}, "r": {"dtype": "int8"}}
    x, s, t, r = defined(tmp_path, inputs, {"inputs": given}, custom_inputs_entrypoint="make")
    assert (x, s, t.tolist(), type(r)) == (4, 0.5, [0, 1, 2, 3], int)


@pytest.mark.parametrize(
    ("inputs", "workload", "more", "message"),
    [
        ({"x": {"shape": ["q"]}}, {}, {}, "'x': there is no axis 'q'"),
        ({"x": {"dtype": "f32"}}, {}, {}, "unknown dtype 'f32'"),
        ({}, {"axes": {"m": 7}}, {}, "axis 'half' = m / 2 is 3.5"),
        ({}, {"axes": {}}, {}, "workload.jsonl:1: 'm' must be an integer"),
        ({}, {}, {"reference": "\nimport nowhere"}, r"\(reference\):2: ModuleNotFoundError"),
        ({}, {}, {"reference": "raise SystemExit(0)"}, r"\(reference\):1: SystemExit"),
        ({}, {"axes": {"m": True}}, {}, "workload.jsonl:1: 'm' must be an integer"),
        ({"x": {"shape": [2**63]}}, {}, {}, "'x': 9223372036854775808 is no size"),
        ({}, {}, {"axes": {"e": {"expression": "((9**63)**63)**63"}}}, "'e' = .*too large"),
        ({}, {}, {"axes": {"e": {"expression": "(-1)**0.5"}}}, "'e' = .*not a real number"),
        ({}, {}, {"axes": {"e": {"expression": "-" * 10**5 + "1"}}}, "'e' is nested too deeply"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, inputs, workload, more, message):
    with pytest.raises(ValueError, match=message):
        defined(tmp_path, inputs, workload, **more)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{ }".encode("utf-16"), "workload.jsonl: the text is UTF-16"),
        ("{ }".encode("utf-16-le"), "workload.jsonl: the text is UTF-16"),
        (b'\r\n\r\n{"uuid": "caf\xe9"}', "workload.jsonl:3: the text is not UTF-8"),
        (b"\n" + b"9" * 5000, "workload.jsonl:2: its JSON has too long a number"),
    ],
    ids=["utf-16", "no mark", "latin-1", "digits"],
)
def test_a_file_that_cannot_be_read_is_named_with_its_place(tmp_path, content, message):
    defined(tmp_path, {})
    (tmp_path / "workload.jsonl").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_problem(tmp_path)


def test_byte_order_marks_may_stay_in_what_was_joined(tmp_path):
    defined(tmp_path, {}, reference="\ufeffdef run():\r\n\tpass")
    (tmp_path / "workload.jsonl").write_text('\ufeff{"axes": {"m": 8}}\r\n\ufeff\r\n' * 2, "utf-8")
    assert len(read_problem(tmp_path).workloads) == 2


def test_a_flashinfer_trace_keeps_its_workloads_apart(tmp_path):
    workload = {"workload": {"axes": {"rows": 5}, "inputs": {}, "tolerance": {"max_atol": 1}}}
    for name, content in {
        "definitions/a/d.json": SOL["swiglu"],
        "workloads/a/d.jsonl": workload,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(json.dumps(content))
    [found] = find_problems(tmp_path)
    [workload] = read_problem(found).workloads
    assert (workload.axes, workload.tolerance[:2]) == ({"rows": 5}, (1, 0.01))


def test_a_kernelbench_problem_is_seeded_cast_and_shrunk(tmp_path):
    problem = read_problem(write_problem(tmp_path, "layer_norm"), "bf16")
    assert problem.source == BENCH["layer_norm"]
    assert problem.model().training
    assert problem.model().norm.weight.dtype == problem.make_inputs()[0].dtype == torch.bfloat16
    assert problem.make_inputs(1)[0].equal(problem.make_inputs(1)[0])
    assert problem.shrunk(6000).meta_inputs()[0].shape == (3, 1000)
    assert problem.shrunk(6000, with_init=True).meta_inputs()[0].shape == (1, 1000)
    assert problem.shrunk(6000, with_init=True, freely=True).meta_inputs()[0].shape == (24, 63)


def test_shrinking_leaves_a_window_as_it_is(tmp_path):
    (tmp_path / "1_window.py").write_text(
        "import torch\n"
        "Model, window, channels = torch.nn.Conv1d, 9, 8\n"
        "def get_inputs(): return [torch.rand(1, channels, 9)]\n"
        "def get_init_inputs(): return [channels, channels, window]\n"
    )
    assert read_problem(tmp_path / "1_window.py").shrunk(1, True).changed == {"channels": 2}
