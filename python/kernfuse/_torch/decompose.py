"""Ops without a row of their own, lowered through PyTorch's decompositions into ops that have one.

The op stays one node: it keeps eager's strides, and runs whole in PyTorch if any part is missing.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy
import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernfuse._errors import Error, UnsupportedError
from kernfuse._torch.builder import Builder, Value, fake

aten = torch.ops.aten

# Only those that `python -m bench.opinfo` compares with eager.
OPS = frozenset(
    """
    _log_softmax_backward_data _softmax_backward_data _fused_rms_norm_backward
    native_batch_norm_backward batch_norm_backward native_group_norm_backward
    native_layer_norm_backward

    elu_backward gelu_backward glu_backward hardsigmoid_backward hardswish_backward
    hardtanh_backward leaky_relu_backward log_sigmoid_backward logit_backward mish_backward
    _prelu_kernel_backward sigmoid_backward silu_backward softplus_backward
    tanh_backward

    binary_cross_entropy_backward huber_loss_backward mse_loss_backward smooth_l1_loss_backward
    soft_margin_loss_backward multi_margin_loss multilabel_margin_loss_forward

    diagonal_backward unfold_backward reflection_pad1d_backward reflection_pad2d_backward
    reflection_pad3d_backward

    _addmm_activation _euclidean_dist _trilinear _weight_norm_interface addr dist linalg_cross
    renorm trace vdot

    deg2rad heaviside ldexp logaddexp2 rad2deg sinc special_entr special_xlog1py isin
    hann_window logspace tril_indices triu_indices

    _chunk_cat _unsafe_masked_index _unsafe_masked_index_put_accumulate
    affine_grid_generator block_diag channel_shuffle col2im
    grid_sampler_2d im2col pixel_shuffle pixel_unshuffle rot90

    alias_copy diagonal_copy expand_copy narrow_copy permute_copy
    split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy
    view_copy
    """.split()  # noqa: SIM905
)

_REAL_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
    "FloatPow": "pow",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "Max": "maximum",
    "Min": "minimum",
}


class _Expansion(NamedTuple):
    graph: Graph  # Its placeholders are the op's tensors, in order.
    result: Any


class _MutationError(Exception):
    pass


class _Recorder(TorchDispatchMode):
    """Unlike make_fx, it leaves sizes as expressions, and costs little more than the fake ops."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = Graph()
        self._nodes: dict[int, Node] = {}

    def bind(self, node: Node, value: Any) -> Any:
        node.meta["val"] = value
        self._nodes[id(value)] = node
        for at, item in enumerate(value if isinstance(value, (list, tuple)) else ()):
            self.bind(self.graph.call_function(operator.getitem, (node, at)), item)
        return value

    def node(self, value: Any) -> Any:
        if isinstance(value, torch.SymFloat):
            self.bind(self.graph.call_function(float), value)
        elif not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._nodes:
            raise UnsupportedError("its decomposition holds a table of constants")
        return self._nodes[id(value)]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op._schema.is_mutable:
            raise _MutationError
        kwargs = kwargs or {}
        if op in (aten.lift_fresh.default, aten.lift_fresh_copy.default) and not args[0].dim():
            with torch.utils._python_dispatch._disable_current_modes():
                number = args[0].item()
            op, args, kwargs = aten.full.default, ([], number), {"dtype": args[0].dtype}
        result = op(*args, **kwargs)
        if any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            self.bind(
                self.graph.call_function(op, *map_aggregate((args, kwargs), self.node)), result
            )
        return result


def _recorded(function: Callable[..., Any], node: Node) -> _Expansion:
    recorder = _Recorder()

    def stand_in(operand: Node) -> Any:
        value = fake(operand)
        if not isinstance(value, torch.Tensor):
            return value
        return recorder.bind(recorder.graph.placeholder("operand"), value.detach())

    mode: Any = detect_fake_mode(tree_leaves(fake(node)))
    with mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        args, kwargs = map_arg((node.args, node.kwargs), stand_in)
        args = tuple(list(arg) if isinstance(arg, list) else arg for arg in args)  # FX's are fixed.
        with recorder:
            result = function(*args, **kwargs)
    return _Expansion(recorder.graph, map_aggregate(result, recorder.node))


def _expanded(node: Node) -> _Expansion:
    function = decomposition_table.get(node.target)  # type: ignore[call-overload]
    if function is None:
        raise UnsupportedError("kernfuse has no such op")
    if "logspace" in str(node.target) and fake(node).dtype in (torch.float16, torch.bfloat16):
        raise UnsupportedError(
            "eager rounds the exponents to 16 bits, and its decomposition does not"
        )
    try:
        try:
            return _recorded(function, node)
        except _MutationError:
            return _recorded(torch.func.functionalize(function), node)
    except Error:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot decompose it: {reason}") from error


def _described(operand: Node) -> Any:
    value = fake(operand)
    if isinstance(value, torch.Tensor):
        return value.dtype, value.device, value.shape, value.stride()
    return value


# Repeated layers are decomposed once.
_known: weakref.WeakKeyDictionary[Graph, dict[str, _Expansion]] = weakref.WeakKeyDictionary()


def _real(b: Builder, expression: Any) -> Any:
    """A float that is computed from sizes."""
    name = type(expression).__name__
    if expression.is_integer:
        return b._size(expression)
    if isinstance(expression, sympy.Number):
        return float(expression)
    if name == "ToFloat":
        return b("mul", _real(b, expression.args[0]), 1.0)
    if name not in _REAL_FUNCTIONS:
        raise UnsupportedError(f"its decomposition needs the number {expression}")
    operands = (_real(b, part) for part in expression.args)
    return functools.reduce(functools.partial(b, _REAL_FUNCTIONS[name]), operands)


def lower(b: Builder, node: Node, lower_part: Callable[[Builder, Node], Any]) -> Any:
    known = _known.setdefault(node.graph, {})
    key = repr((node.target, map_arg((node.args, node.kwargs), _described)))
    if key not in known:
        known[key] = _expanded(node)
    graph, result = known[key]
    operands: list[Node] = []
    map_arg((node.args, node.kwargs), operands.append)
    tensors = (operand for operand in operands if isinstance(fake(operand), torch.Tensor))
    for part in graph.nodes:
        if part.op == "placeholder":
            b.values[part] = next(tensors)
        elif part.target is float:
            b.values[part] = _real(b, fake(part).node.expr)
        else:
            try:
                b.values[part] = b.resized(lower_part(b, part), fake(part))
            except UnsupportedError as error:
                raise UnsupportedError(f"it is made of {part.target}: {error}") from None

    def converted(part: Node | None, like: Any) -> Value | None:
        return None if part is None or like is None else b("to", part, like.dtype)

    if isinstance(fake(node), torch.Tensor):
        return converted(result, fake(node))
    return [converted(part, like) for part, like in zip(result, fake(node), strict=True)]
