"""Trains a last linear layer and its cross-entropy in chunks of rows, with no full logits.

The loss is a scalar, so each chunk's gradients can be made in the forward pass, while its logits
are there. The backward pass only scales them.
"""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule, Node

from kernfuse._torch.jit import Jitted
from kernfuse._torch.settings import Settings

# A chunk has at least as many rows as each has features, so that adding to the weights' gradient
# costs little beside making it. The gradient is then as large as a chunk of logits.
_LEAST_ROWS, _LEAST_CHUNKS, _LEAST_LOGITS = 512, 3, 1 << 22
_KEEP_ROWS = {"view", "reshape", "flatten", "contiguous", "float", torch.reshape, torch.flatten}
_DIFFERENTIATE = {"grad", "backward", "_grad_increment_nesting", "_enter_dual_level"}
_PLAIN = {"weight": None, "size_average": None, "reduce": None, "label_smoothing": 0.0}


def _add_chunk(
    x: Tensor, w: Tensor, b: Tensor | None, labels: Tensor, ignored: int, sums: list[Any]
) -> Tensor:
    """`sums` has the loss, and the gradients of the weights and the bias where they are wanted."""
    logs = F.linear(x, w, b).float().log_softmax(1)
    loss = F.nll_loss(logs, labels, ignore_index=ignored, reduction="sum")
    is_label = torch.arange(len(w), device=x.device) == labels[:, None]
    slopes = ((logs.exp() - is_label.float()) * (labels != ignored)[:, None]).to(x.dtype)
    for total, term in zip(sums, (loss, slopes.T @ x, slopes.float().sum(0)), strict=True):
        if total is not None:
            total += term
    return slopes @ w


@functools.cache
def _compiled(device: str, mode: str) -> Jitted:
    return Jitted(_add_chunk, Settings(True, device, mode))


def _results(x: Tensor, w: Tensor, learnt: list[bool]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    zeros = functools.partial(x.new_zeros, dtype=torch.float32)
    dw, db = zeros(w.shape if learnt[0] else 0), zeros(w.shape[0] if learnt[1] else 0)
    return zeros(()), x.new_empty(x.shape), dw, db


def _as_from_the_top() -> Any:
    """Within an op, the dispatcher leaves out layers that tracing needs. Autocast stays off."""
    keys = torch._C.DispatchKey
    included = torch._C.DispatchKeySet(keys.BackendSelect).add(keys.ADInplaceOrView)
    excluded = torch._C.DispatchKeySet(keys.AutocastCPU).add(keys.AutocastCUDA)
    return torch._C._ForceDispatchKeyGuard(included, excluded)


@torch.library.custom_op("kernfuse::chunked_loss", mutates_args=())
def _summed_loss(
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    labels: Tensor,
    ignored: int,
    rows: int,
    learnt: list[bool],
    device: str,
    mode: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The loss, and its gradients by the first three arguments."""
    loss, dx, dw, db = _results(x, w, learnt)
    sums = [loss, dw if learnt[0] else None, db if learnt[1] else None]
    with _as_from_the_top(), torch.no_grad():
        for first in range(0, len(x), rows):
            part, own = x[first : first + rows], labels[first : first + rows]
            if lacking := rows - len(part):  # One program serves all.
                part, own = F.pad(part, (0, 0, 0, lacking)), F.pad(own, (0, lacking), value=ignored)
            made = _compiled(device, mode)(part, w, b, own, ignored, sums)
            dx[first : first + rows] = made[: rows - lacking]
    return loss, dx, dw, db


def _keep(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*output[1:])


def _scale(ctx: Any, slope: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    pairs = zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
    dtype = ctx.saved_tensors[0].dtype
    return *((x * slope).to(dtype) if wanted else None for x, wanted in pairs), *[None] * 6


_summed_loss.register_fake(
    lambda x, w, b, labels, ignored, rows, learnt, *_: _results(x, w, learnt)
)
_summed_loss.register_autograd(_scale, setup_context=_keep)


def _loss(x: Tensor, w: Tensor, b: Tensor | None, labels: Tensor, **how: Any) -> Tensor:
    """The casts are those of autocast."""
    x, w = x.reshape(-1, x.shape[-1]).to(how["dtype"]), w.to(how["dtype"])
    b = b if b is None else b.to(how["dtype"])
    learnt = [w.requires_grad, b is not None and b.requires_grad]
    total: Tensor = _summed_loss(x, w, b, labels, how["ignored"], how["rows"], learnt, *how["on"])[
        0
    ]
    if how["reduction"] == "sum":
        return total
    count = (labels != how["ignored"]).sum()
    return torch.where(count > 0, total / count.clamp(min=1), math.nan)


# ---- Finding it in Dynamo's graph ----


def _value(node: Node) -> Any:
    return node.meta.get("example_value")


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else size.node.hint or 0


def _layer_and_views(logits: Node) -> list[Node]:
    """From the logits back to a linear layer, if nothing else uses any of them."""
    chain = [logits]
    while len(chain[-1].users) == 1 and chain[-1].args:
        if chain[-1].target is F.linear:
            return chain if not chain[-1].kwargs else []
        if chain[-1].target not in _KEEP_ROWS or not isinstance(chain[-1].args[0], Node):
            break
        chain.append(chain[-1].args[0])
    return []


def _replace(module: GraphModule, node: Node, settings: Settings) -> None:
    bound = inspect.signature(F.cross_entropy).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    given = bound.arguments
    chain = _layer_and_views(given["input"])
    if not chain or any(given[name] != plain for name, plain in _PLAIN.items()):
        return
    x, w, b = (*chain[-1].args, None)[:3]
    logits, weights, loss = _value(chain[0]), _value(w), _value(node)  # type: ignore[arg-type]
    dtype, labels = _value(chain[-1]).dtype, _value(given["target"])
    if not (
        (loss.requires_grad, loss.dtype, loss.dim()) == (True, torch.float32, 0)
        and dtype in (torch.float32, torch.bfloat16)  # f16 relies on a scaled loss
        and (labels.dtype, logits.dim(), weights.dim()) == (torch.int64, 2, 2)
        and str(logits.shape[1]) == str(weights.shape[0])
        and isinstance(given["ignore_index"], int)
        and (b is None or _value(b).dim() == 1)  # type: ignore[arg-type]
    ):
        return
    count, classes = map(_hint, logits.shape)
    chunks = count // max(_LEAST_ROWS, _hint(weights.shape[1]))
    if chunks < _LEAST_CHUNKS or count * classes < _LEAST_LOGITS:
        return
    # Nothing may lie between that could change the layer's operands.
    between = node.prev
    while between is not chain[-1]:
        if between not in chain and between.target not in _KEEP_ROWS:
            return
        between = between.prev
    node.target, node.args = _loss, (x, w, b, given["target"])
    node.kwargs = {
        "dtype": dtype,
        "ignored": given["ignore_index"],
        "rows": -(-count // chunks),
        "reduction": given["reduction"],
        "on": (settings.device, settings.mode),
    }
    for unused in chain:
        module.graph.erase_node(unused)
    module.recompile()


def chunk_losses(module: GraphModule, settings: Settings) -> None:
    # The op has first derivatives alone, and only in a plain backward pass.
    if any(
        getattr(node.target, "__name__", node.target) in _DIFFERENTIATE
        for node in module.graph.nodes
    ):
        return
    for node in module.graph.find_nodes(op="call_function", target=F.cross_entropy):
        _replace(module, node, settings)
