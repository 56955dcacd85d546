"""Runs a function once on fake tensors, and writes its ATen ops down as a pure graph.

AOTAutograd would run it twice, through three layers of Python. What only AOTAutograd can keep true,
such as gradients and updates of inputs that alias, is noted in `needs_aot`.
"""

from __future__ import annotations

import operator
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._library.utils import zip_schema
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from kernfuse._errors import UnsupportedError
from kernfuse._torch import resizing
from kernfuse._torch.symbols import Symbols

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
RETURNS_A_VIEW = "it returns a view of an updated input"
_PURE_NAMESPACES = ("aten", "prims", "kernfuse")
_DEVICE = torch.ops.prim.device.default
_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)


def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)


def is_traced(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (
        isinstance(value, (FakeTensor, FunctionalTensor)) or torch._is_functional_tensor(value)
    )


def is_assertion(node: Node) -> bool:
    """FX knows that only some of them have an effect."""
    return getattr(node.target, "overloadpacket", None) is aten._assert_async


def _users_line() -> str:
    frame: Any = sys._getframe(1)
    while frame.f_back and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@dataclass
class _Pending:
    """A symbolic number that has no node yet."""

    number: Any


class Recorder(TorchDispatchMode):
    """Within `running`, add inputs, call the function on what that returns, and then `finish`."""

    def __init__(self, fake_mode: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.fake_mode = fake_mode
        self.graph = Graph()
        self.root = torch.nn.Module()  # holds the constants
        self.inputs: list[Node] = []
        self.updated: list[int] = []  # places in `inputs`
        self.needs_aot: str | None = None  # why
        self._stand_ins: list[Any] = []
        self._nodes: dict[int, Node] = {}  # by the id of a fake tensor, which its node keeps alive
        self._numbers: dict[Any, Node] = {}  # by expression
        self._symbolic: list[Node] = []  # whose arguments still hold symbolic numbers
        self._count = 0
        self._saw_symbol = False

    @contextmanager
    def running(self) -> Iterator[None]:
        with resizing.kept_whole(), enable_python_dispatcher(), self.fake_mode, self:
            torch._enable_functionalization(reapply_views=True)
            try:
                yield
            finally:
                torch._disable_functionalization()

    def _add(self, op: str, target: Any, args: Any, kwargs: Any, value: Any) -> Node:
        self._count += 1
        node = self.graph.create_node(op, target, args, kwargs, f"v{self._count}")
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = node
        elif isinstance(value, SYMBOLIC):
            self._numbers.setdefault(value.node.expr, node)
        elif isinstance(value, (list, tuple)):
            for index, item in enumerate(value):
                self._add("call_function", operator.getitem, (node, index), {}, item)
        return node

    def add_input(self, value: Any, requires_grad: bool = False) -> Any:
        """`value` is a fake tensor or a number. Returns what the function should be given."""
        after = self.inputs[-1] if self.inputs else self.graph._root
        with self.graph.inserting_after(after):
            self.inputs.append(self._add("placeholder", f"in{len(self.inputs)}", (), {}, value))
        if isinstance(value, torch.Tensor):
            value = torch._to_functional_tensor(value)
            if requires_grad:
                value.requires_grad = True
        self._stand_ins.append(value)
        return value

    def unseen(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls the function with nothing recorded."""
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
        with _disable_current_modes(), torch._C._ExcludeDispatchKeyGuard(keys):
            return function(*args)

    def _operand(self, arg: Any) -> Any:
        if isinstance(arg, torch.Tensor):
            if id(arg) not in self._nodes:
                raise UnsupportedError("it uses a tensor that tracing cannot follow")
            return self._nodes[id(arg)]
        if isinstance(arg, SYMBOLIC):
            self._saw_symbol = True
            return _Pending(arg)
        return self._attribute(arg, arg) if isinstance(arg, torch.Generator) else arg

    def _attribute(self, real: Any, value: Any) -> Node:
        vars(self.root)[name := f"constant{self._count}"] = real
        return self._add("get_attr", name, (), {}, value)

    def _call(self, op: Any, args: Any, kwargs: Any, result: Any) -> Node:
        self._saw_symbol = False
        operands = map_aggregate(args, self._operand), map_aggregate(kwargs, self._operand)
        node = self._add("call_function", op, *operands, result)
        if self._saw_symbol:
            self._symbolic.append(node)
        return node

    def _constant(self, real: torch.Tensor) -> Any:
        result = aten.lift_fresh.default(real)
        stored = self._attribute(real, result)
        self._add("call_function", aten.lift_fresh_copy.default, (stored,), {}, result)
        return result

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is _DEVICE and hasattr(args[0], "fake_device"):  # asked several times for each op
            return args[0].fake_device
        if op is aten.lift_fresh.default and id(args[0]) not in self._nodes:
            return self._constant(args[0])
        result = op(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, (list, tuple)) and result else result
        is_data = op is aten._local_scalar_dense.default and isinstance(result, SYMBOLIC)
        if isinstance(first, torch.Tensor) or is_data or not op._schema.returns:
            self._call(op, tuple(args), kwargs or {}, result).meta["line"] = _users_line()
            silent = not op._schema.returns and not op.__name__.startswith("_assert")
            if op._schema.is_mutable or silent or op.namespace not in _PURE_NAMESPACES:
                self.needs_aot = f"{_users_line()}: {op} may have effects of its own"
        return result

    def apply(self, f: Any, args: Any, kwargs: Any) -> Any:
        """Calls a function of PyTorch. A custom op that updates its arguments is only imitated."""
        op = f
        if isinstance(f, torch._ops.OpOverloadPacket) and len(f.overloads()) == 1:
            op = getattr(f, f.overloads()[0])
        is_custom = isinstance(op, torch._ops.OpOverload) and op.namespace != "aten"
        if not is_custom or not op._schema.is_mutable:
            return f(*args, **kwargs)
        self.needs_aot = f"{_users_line()}: {op} updates its arguments"
        fakes = pytree.tree_map(self._inner, (args, kwargs))
        results = self.unseen(lambda: op(*fakes[0], **fakes[1]))
        for argument, value in zip_schema(op._schema, args, kwargs):
            if argument.alias_info and argument.alias_info.is_write:
                with torch.no_grad():
                    pytree.tree_map_only(torch.Tensor, torch.Tensor.zero_, value)
        return pytree.tree_map_only(
            torch.Tensor,
            lambda t: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device),
            results,
        )

    def _inner(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not torch._is_functional_tensor(value):
            return value
        torch._sync(value)  # type: ignore[attr-defined, no-untyped-call]
        return torch._from_functional_tensor(value)

    def finish(self, results: Sequence[Any]) -> None:
        """Adds the outputs, after the copies that update inputs, as AOTAutograd writes them."""
        tensors = {
            at: (node, stand_in)
            for at, (node, stand_in) in enumerate(zip(self.inputs, self._stand_ins, strict=True))
            if isinstance(stand_in, torch.Tensor)
        }
        newest = {at: self._inner(stand_in) for at, (_, stand_in) in tensors.items()}
        outputs = list(map(self._inner, results))
        stores = {}
        for at, (node, stand_in) in tensors.items():
            if newest[at] is node.meta["val"]:
                continue
            if torch._functionalize_has_metadata_mutation(stand_in):
                self.needs_aot = "it changes the shape or strides of an input"
            if torch._functionalize_was_storage_changed(stand_in):
                self.needs_aot = "it replaces the storage of an input"
            if stand_in.grad_fn is not None:
                self.needs_aot = "it stores a result that has a gradient in an input"
            self.updated.append(at)
            copied = node, self._operand(newest[at])
            stores[id(stand_in)] = self._add("call_function", aten.copy_.default, copied, {}, None)
            stores[id(stand_in)].meta["val"] = node.meta["val"]
        outputs = [stores.get(id(r), o) for r, o in zip(results, outputs, strict=True)]
        self._check_aliases(results, stores)
        self._symbolic.append(self.graph.output(tuple(map(self._operand, outputs))))
        self._resolve_numbers()
        for node in reversed(self.graph.nodes):  # A stale view would seem to read an old version.
            unused = node.op == "call_function" and not node.users
            if unused and not node.is_impure() and not is_assertion(node):
                self.graph.erase_node(node)

    def _check_aliases(self, results: Sequence[Any], stores: dict[int, Node]) -> None:
        if not self.updated:
            return
        fakes = [node.meta["val"] for node in self.inputs]
        sharers = Counter(_storage(fake) for fake in fakes if isinstance(fake, torch.Tensor))
        if any(sharers[_storage(fakes[at])] > 1 for at in self.updated):
            self.needs_aot = "an updated input shares its memory with another"
        written = {_storage(self._stand_ins[at]) for at in self.updated}
        others = (r for r in results if isinstance(r, torch.Tensor) and id(r) not in stores)
        if any(_storage(result) in written for result in others):
            self.needs_aot = RETURNS_A_VIEW

    def _resolve_numbers(self) -> None:
        """Only now, since tracing may learn that two symbols are one."""
        symbols, made = Symbols(self.graph), {}
        known = {node.meta["val"].node.expr: node for node in self._numbers.values()}

        def resolved(arg: Any) -> Any:
            if not isinstance(arg, _Pending):
                return arg
            value = arg.number.node.expr
            if not value.free_symbols:
                return arg.number.node.pytype(value)
            if value not in made:
                made[value] = known.get(value) or symbols.computed(arg.number, known)
            return made[value]

        for node in self._symbolic:
            with self.graph.inserting_before(node):
                node.args = map_aggregate(node.args, resolved)
                node.kwargs = map_aggregate(node.kwargs, resolved)
