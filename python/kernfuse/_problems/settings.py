"""What a model's `forward` reads of its modules besides weights, such as a stride or a factor, and
what it leaves in them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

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


def holdings(model: torch.nn.Module) -> dict[str, list[Any]]:
    """The leaves of each attribute, parameter and buffer, by its path."""
    held = {}
    for path, part in model.named_modules():
        own = vars(part)
        # A recurrent layer keeps lists of its parameters, and renews them by itself.
        plain = {n: own[n] for n in own if n not in _BOOKKEEPING and "_flat_weight" not in n}
        for name, value in (plain | own["_parameters"] | own["_buffers"]).items():
            held[f"{path}.{name}".lstrip(".")] = tree_leaves(value)
    return held


def assigned(before: dict[str, list[Any]], model: torch.nn.Module) -> list[str]:
    """The paths of what holds something else than it did in those `holdings`."""

    def same(old: Any, new: Any) -> bool:
        return old is new or (type(old) is type(new) in (int, float, str) and old == new)

    after = holdings(model)
    return [
        path
        for path in before | after
        if len(old := before.get(path, ())) != len(new := after.get(path, ()))
        or not all(map(same, old, new))
    ]
