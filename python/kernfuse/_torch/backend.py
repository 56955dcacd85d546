"""The entry point for torch.compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from kernfuse._torch.chunked_loss import chunk_losses
from kernfuse._torch.inference import compile_plain
from kernfuse._torch.settings import checked
from kernfuse._torch.training import aot_arguments, backward_without_autocast


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    settings = checked({**({"mode": mode} if mode else {}), **(options or {})})
    chunk_losses(module, settings)
    plain = compile_plain(module, example_inputs, settings)
    with backward_without_autocast():
        return plain or aot_autograd(**aot_arguments(settings))(module, example_inputs)
