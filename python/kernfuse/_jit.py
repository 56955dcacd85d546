"""`kernfuse.jit`, which imports torch only when it is used."""

from __future__ import annotations

import functools
from typing import Any


def jit(
    function: Any = None, /, *, strict: bool = False, device: str = "cpu", mode: str = "default"
) -> Any:
    """Compiles a PyTorch function or module, tracing it once for each signature.

    The options are those of the torch.compile backend. docs/python.md lists what is guarded.
    """
    from kernfuse._torch.jit import jitted
    from kernfuse._torch.settings import checked

    settings = checked({"strict": strict, "device": device, "mode": mode})
    return (
        functools.partial(jitted, settings=settings)
        if function is None
        else jitted(function, settings)
    )
