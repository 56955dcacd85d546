"""`kernfuse.export`. Importing this does not import PyTorch."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernfuse._errors import BadInputError


def export(
    function: Callable[..., Any] | Mapping[str, tuple[Callable[..., Any], Sequence[Any]]],
    /,
    *args: Any,
    to: str | os.PathLike[str] | None = None,
    name: str | None = None,
    target: str = "c",
    arch: str | None = None,
    prefix: str = "",
    sizes: Mapping[str, str] | None = None,
    threads: int | None = None,
) -> Path:
    """Writes a PyTorch function or module as source that needs neither PyTorch nor kernfuse, with
    its weights in safetensors, and returns the folder.

    `args` are examples: tensors become arguments, and anything else a constant. Their shapes are
    fixed, but for the dimensions that `sizes` names, as in `{"x.shape[0]": "batch"}`. Several
    functions, which share their weights, are given as `{name: (function, args)}`.
    """
    from kernfuse._export.library import functions_of
    from kernfuse._export.order import place_order

    if threads is not None and (target != "c" or not 1 <= threads <= 4096):
        raise BadInputError("`threads` is from 1 to 4096, and only for the target 'c'")
    if isinstance(function, Mapping):
        if args or not function:
            raise BadInputError("several functions are given as {name: (function, args)} alone")
        name, several = name or "model", function
    else:
        name = name or getattr(function, "__name__", type(function).__name__).strip("<>").lower()
        several = {name: (function, args)}
    folder = Path(name if to is None else to)
    settings = {"name": name, "target": target, "arch": arch, "prefix": prefix, "threads": threads}
    place_order(functions_of(several, sizes or {}), folder=str(folder), **settings)
    return folder
