"""What a model's `forward` reads of its modules besides weights, such as a stride or a factor."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

Settings = dict[tuple[str, str], Any]  # by a module's path and an attribute's name

_BOOKKEEPING = set(vars(torch.nn.Module())) - {"training"}


@contextmanager
def noting_settings(model: torch.nn.Module) -> Iterator[Settings]:
    """Each with the value that it had when it was first read."""
    paths = {id(part): path for path, part in model.named_modules()}
    settings: Settings = {}

    def read(part: Any, name: str) -> Any:
        value = object.__getattribute__(part, name)
        is_own = name not in _BOOKKEEPING and name in object.__getattribute__(part, "__dict__")
        if is_own and id(part) in paths:
            settings.setdefault((paths[id(part)], name), value)
        return value

    with mock.patch.object(torch.nn.Module, "__getattribute__", read):
        yield settings
