"""The Python state around a trace: what modules held before it, and what the function assigned."""

from __future__ import annotations

import operator
import threading
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, compress
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.nn import Module
from torch.nn.modules import module as modules
from torch.utils import _pytree as pytree

from kernfuse._errors import UnsupportedError
from kernfuse._torch.record import SYMBOLIC, is_traced

_MISSING = object()
_MOST_ITEMS = 1024  # A longer list or dict is known only by its identity.
_MOST_OBJECTS = 4096  # that are searched for traced tensors
_PARTS = {"_parameters", "_buffers", "_modules"}
_HOOKS = {f"_{way}{when}_hooks" for way in ("forward", "backward") for when in ("", "_pre")}
_BOOKKEEPING = vars(Module()).keys() - _PARTS - _HOOKS
_OURS = "_kernfuse_jit"
_OPAQUE = (torch.Tensor, type, types.ModuleType, types.FunctionType, types.MethodType)


def _content(table: Any) -> dict[Any, Any]:
    return dict(table.items() if isinstance(table, dict) else enumerate(table))


def _change(table: Any, changes: Mapping[Any, Any]) -> None:
    if isinstance(table, list):
        table[:] = [x for x in {**_content(table), **changes}.values() if x is not _MISSING]
        return
    for key, value in changes.items():
        if value is _MISSING:
            table.pop(key, None)
        else:
            table[key] = value


class _Table(NamedTuple):
    """A dict or a list, and what it held when it was first seen."""

    name: str
    live: Any
    before: dict[Any, Any]

    def changed(self) -> list[Any]:
        now, before = _content(self.live), self.before
        return [k for k in {**before, **now} if now.get(k, _MISSING) is not before.get(k, _MISSING)]

    def restore(self) -> None:
        if keys := self.changed():
            _change(self.live, {key: self.before.get(key, _MISSING) for key in keys})

    def refusal(self, key: Any) -> UnsupportedError:
        place = f"{self.name}.{key}" if isinstance(key, str) else f"{self.name}[{key!r}]"
        return UnsupportedError(
            f"the function assigns a new tensor to {place}, which a trace cannot repeat: "
            "return it, or update the old one in place, as with copy_()"
        )


def _reached(root: Any, past: Any = ()) -> Iterator[tuple[Any, Any]]:
    """Each thing that containers and attributes lead to, with the dict or list of its parts."""
    queue, seen = [root], set()
    for thing in queue:
        if id(thing) in seen or isinstance(thing, past):
            continue
        seen.add(id(thing))
        parts: Any = thing if isinstance(thing, (dict, list, tuple)) else None
        if parts is None and not isinstance(thing, _OPAQUE) and not hasattr(type(thing), _OURS):
            parts = getattr(thing, "__dict__", None)
        if parts is not None and len(queue) + len(parts) <= _MOST_OBJECTS:
            queue += parts.values() if isinstance(parts, Mapping) else parts
            yield thing, parts
        else:
            yield thing, None


def _holds_traced(value: Any) -> bool:
    return any(is_traced(thing) for thing, _ in _reached(value))


@contextmanager
def keeping_out(given: Any) -> Iterator[None]:
    """Refuses a traced tensor that is stored in any container or object that `given` leads to."""
    tables = [
        _Table(type(thing).__name__, parts, _content(parts))
        for thing, parts in _reached(given, Module)
        if isinstance(parts, (dict, list))
    ]
    try:
        yield
    finally:
        spoilt = [(t, k) for t in tables for k in t.changed() if _holds_traced(_at(t, k))]
        for table in tables if spoilt else ():
            table.restore()
    for table, key in spoilt:
        raise table.refusal(key)


def _at(table: _Table, key: Any) -> Any:
    return _content(table.live).get(key, _MISSING)


def _same(old: Any, new: Any, used: Collection[int]) -> bool:
    """Any tensor may stand for one that is not `used`."""
    if old is new:
        return True
    if isinstance(old, torch.Tensor):
        return id(old) not in used and isinstance(new, torch.Tensor)
    if type(old) is not type(new):
        return False
    if isinstance(old, dict):
        old, new = list(old.items()), list(new.items())
    if isinstance(old, (list, tuple)):
        return len(old) == len(new) and all(_same(*x, used) for x in zip(old, new, strict=True))
    if isinstance(old, (float, complex)):
        return repr(old) == repr(new)  # -0.0 is not 0.0
    try:
        return (old == new) is True
    except (RuntimeError, ValueError):  # It holds tensors or arrays.
        return False


class State:
    def __init__(self) -> None:
        self.modules: dict[int, Module] = {}  # each before its parts
        self.assigns = False
        self._tables: dict[int, _Table] = {}
        self._born: dict[int, Module] = {}  # within the trace, so that they have no past
        self._assigned: list[tuple[_Table, list[Any]]] = []

    def _add(self, name: str, value: Any) -> None:
        if not isinstance(value, (dict, list, tuple)) or id(value) in self._tables:
            return
        if len(value) <= _MOST_ITEMS:
            content = _content(value)
            if not isinstance(value, tuple):
                self._tables[id(value)] = _Table(name, value, content)
            for part in content.values():
                self._add(name, part)

    def note(self, module: Module) -> None:
        own, name = vars(module), type(module).__name__
        if id(module) in self.modules or id(module) in self._born or "_modules" not in own:
            return
        self.modules[id(module)] = module
        for table in own, *(own.get(key) for key in _PARTS):
            if isinstance(table, dict):
                self._tables.setdefault(id(table), _Table(name, table, dict(table)))
        for key in own.keys() - _BOOKKEEPING:
            self._add(f"{name}.{key}", own[key])
        for part in module.children():
            self.note(part)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Notes each module before it is called, assigned to, or asked for a weight or a part."""
        thread = threading.get_ident()

        def note(module: Module, *_: Any) -> None:
            if threading.get_ident() == thread:
                self.note(module)

        def born(module: Module) -> None:
            self._born[id(module)] = module

        def before(name: str, first: Callable[[Module], None]) -> Any:
            usual = getattr(Module, name)

            def method(module: Module, /, *args: Any, **kwargs: Any) -> Any:
                first(module)
                return usual(module, *args, **kwargs)

            return mock.patch.object(Module, name, method)

        with (
            before("__init__", born),
            before("__getattr__", note),
            before("__setattr__", note),
            modules.register_module_forward_pre_hook(note),
        ):
            yield

    def restore(self) -> None:
        for table in self._tables.values():
            table.restore()

    def lend(self, stand_ins: Mapping[int, torch.Tensor]) -> None:
        """Until `restore`, puts these in place of the tensors of such ids."""
        for _, live, before in self._tables.values():
            if found := {k: stand_ins[id(x)] for k, x in before.items() if id(x) in stand_ins}:
                _change(live, found)

    # ---- What the function assigns ----

    def find_assignments(self, stand_ins: Mapping[int, torch.Tensor]) -> None:
        """After the function has run, with these stand-ins for the tensors of such ids."""
        buffers = {id(vars(module).get("_buffers")) for module in self.modules.values()}
        for table in self._tables.values():
            keys = []
            for key in table.changed():
                old, new = table.before.get(key), _at(table, key)
                if new is stand_ins.get(id(old), table):
                    continue  # as in `self.count += 1`
                is_state = any(id(x) in stand_ins for x in pytree.tree_leaves(old))
                hidden = [x for x in pytree.tree_leaves(new) if not isinstance(x, torch.Tensor)]
                if _holds_traced(new if is_state or id(table.live) in buffers else hidden):
                    raise table.refusal(key)
                keys.append(key)
            self._assigned += [(table, keys)] * bool(keys)
        self.assigns = bool(self._assigned)
        leaves, self._structure = pytree.tree_flatten(self._values())
        self._made = [is_traced(leaf) or isinstance(leaf, SYMBOLIC) for leaf in leaves]
        self._kept = [None if made else x for x, made in zip(leaves, self._made, strict=True)]
        self._used = {*stand_ins, *map(id, self._kept)}

    def _values(self) -> list[list[Any]]:
        return [[_at(table, key) for key in keys] for table, keys in self._assigned]

    def computed(self) -> list[Any]:
        """The traced values among those assigned, which become further results."""
        return list(compress(pytree.tree_leaves(self._values()), self._made))

    def assign(self, computed: Sequence[Any]) -> None:
        rest = iter(computed)
        leaves = [next(rest) if made else x for x, made in zip(self._kept, self._made, strict=True)]
        values = pytree.tree_unflatten(leaves, self._structure)
        for (table, keys), own in zip(self._assigned, values, strict=True):
            _change(table.live, dict(zip(keys, own, strict=True)))

    def guard(self) -> Callable[[], bool]:
        """Whether all is as it is now."""
        tables = [table.live for table in self._tables.values()]
        tables += [modules._global_forward_hooks, modules._global_forward_pre_hooks]
        lengths, used = list(map(len, tables)), self._used
        views = [*filter(None, tables), *(t.values() for t in tables if isinstance(t, dict) and t)]
        before = list(chain.from_iterable(views))

        def holds() -> bool:
            if list(map(len, tables)) != lengths:
                return False
            now = list(chain.from_iterable(views))
            if not any(map(operator.is_not, before, now)):
                return True
            pairs = compress(zip(before, now, strict=False), map(operator.is_not, before, now))
            return all(_same(old, new, used) for old, new in pairs)

        return holds
