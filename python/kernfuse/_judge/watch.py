"""Follows a submission's PyTorch ops, which run on the CPU between its simulated launches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kernfuse import _native
from kernfuse._dtypes import NAMES
from kernfuse._judge import machine, memory, work
from kernfuse._judge.verdict import LeftOutError

aten = torch.ops.aten
_EMPTY = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_ZEROS = (aten.zeros, aten.zeros_like, aten.new_zeros)
_OVERWRITES = (aten.copy_, aten.fill_, aten.zero_, aten.uniform_, aten.normal_)
_LIKE = (aten.ones_like, aten.full_like, aten.new_ones, aten.new_full, aten.is_same_size)
_MOST_FILLED = 1 << 26  # bytes
_MOST_FOLLOWED = 1 << 26  # elements, whose states go through an elementwise op one by one
_MOST_MADE = 1 << 29  # elements
_SURELY_CHEAP = 1 << 16  # elements of all operands
_GPU_SEED = 0x6B660000
# Where a tensor is known to be. With no label it passes for one on the GPU, and nothing is refused.
ON_GPU, ON_HOST, ON_HOST_BY_DEFAULT = "cuda", "cpu", "default"


def place_of(tensor: torch.Tensor) -> str | None:
    if tensor.layout != torch.strided:
        return None
    return vars(tensor.untyped_storage()).get("kernfuse_place")


def put(tensor: torch.Tensor, place: str | None) -> None:
    if tensor.layout == torch.strided:
        vars(tensor.untyped_storage())["kernfuse_place"] = place


def on_host(tensor: torch.Tensor) -> bool:
    return place_of(tensor) in (ON_HOST, ON_HOST_BY_DEFAULT)


def is_new(made: torch.Tensor, operands: list[torch.Tensor]) -> bool:
    dense = [x for x in operands if x.layout == torch.strided]
    return made.layout == torch.strided and all(
        made.untyped_storage() is not x.untyped_storage() for x in dense
    )


def _place_of_result(operands: list[torch.Tensor]) -> str | None:
    places = set(map(place_of, operands))
    if ON_GPU in places:
        return ON_GPU
    if not places or None in places:
        return None
    return ON_HOST if ON_HOST in places else ON_HOST_BY_DEFAULT


def known_elements(tensor: torch.Tensor) -> bool | torch.Tensor:
    states = machine.states_of(tensor)
    if states is None:
        return True
    if tensor.numel() > _MOST_FOLLOWED:
        return states.defined & states.unknown == 0
    unknown = states.are_unknown()
    return not unknown.all() and (not unknown.any() or ~unknown)


class Watch(work.Mode):
    def __init__(self) -> None:
        super().__init__()
        self.budget: float = float("inf")
        self.spent = 0
        self.maps_everything = False  # for host code that hands out host addresses
        self.asked_place: str | None = None  # by the function of PyTorch's that is running
        self.has_two_generators = False  # whether draws on the GPU leave the CPU's alone
        self.draws_on_gpu = 0
        self.lent: list[torch.Tensor] = []  # A GPU's allocator would not unmap these at once.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = memory.tensors_in(args, kwargs)
        with torch._C.DisableTorchFunction():
            unusual = any(x.is_meta or x.layout != torch.strided for x in operands)
            if unusual or str(kwargs.get("device")) == "meta" or op.namespace != "aten":
                return op(*args, **kwargs)
            place = _place_of_result(operands)
            if op.overloadpacket in _EMPTY + _ZEROS and not op._schema.is_mutable:
                result = self._fresh(op, args, kwargs)
            elif work.reads_no_data(op) or op.overloadpacket in _LIKE:
                result = op(*args, **kwargs)
            else:
                with self._generator_for(op, self.asked_place or place):
                    result = self._computed(op, args, kwargs, operands)
            for made in memory.tensors_in(result):
                if made.layout != torch.strided:
                    continue
                machine.mapped(made)
                if is_new(made, operands):
                    put(made, place)
                if op.overloadpacket is aten._pack_padded_sequence:  # Its sizes are on the host.
                    place = None
                if self.maps_everything:
                    self.lend(made)
        return result

    @contextlib.contextmanager
    def _generator_for(self, op: Any, place: str | None) -> Iterator[None]:
        apart = self.has_two_generators and not self.maps_everything and place == ON_GPU
        if not apart or torch.Tag.nondeterministic_seeded not in op.tags:
            yield
            return
        generator, state = torch.default_generator, torch.get_rng_state()
        self.draws_on_gpu += 1
        generator.manual_seed(_GPU_SEED + self.draws_on_gpu)
        try:
            yield
        finally:
            generator.set_state(state)

    def lend(self, tensor: torch.Tensor) -> int:
        """Its address on the device."""
        buffer = machine.buffer_of(tensor)
        if not buffer.is_input:
            memory.forget_tile(tensor)
        self.lent.append(tensor)
        return buffer.address and buffer.address + int(tensor.storage_offset()) * tensor.itemsize

    def _fresh(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        meta = op(*args, **{**kwargs, "device": torch.device("meta"), "pin_memory": False})
        size, empty = meta.untyped_storage().nbytes(), op.overloadpacket in _EMPTY
        if size > _MOST_FILLED:
            new = memory.untouched_like(meta)
        else:
            new = torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype)
            name = str(new.dtype).removeprefix("torch.")
            poison = _native.poison(NAMES.index(name)) if empty and name in NAMES else 0
            torch.empty(0, dtype=torch.uint8).set_(new.untyped_storage()).fill_(poison)
        name = f"a new tensor of shape {list(new.shape)}"
        machine.buffer_of(new).describe(machine.UNWRITTEN if empty else machine.BLANK, name)
        return new

    def _computed(self, op: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]) -> Any:
        written = work.written_by(op, args, kwargs)
        if op is aten.zero_.default and _is_untouched(args[0]):
            machine.buffer_of(args[0]).describe(machine.WRITTEN | machine.BLANK)
            return args[0]
        overwrites = op.overloadpacket in _OVERWRITES or "out" in kwargs
        read = [x for x in operands if not (overwrites and any(x is w for w in written))]
        known: bool | torch.Tensor = True
        result: Any
        for each in map(known_elements, read):
            known = False if known is False or each is False else known & each
        if known is True and (result := memory.on_tiles(op, args, kwargs)) is not None:
            return result
        if isinstance(known, torch.Tensor):
            followed = memory.is_elementwise(op) or op.overloadpacket is aten.copy_
            divides = op.overloadpacket in (aten.div, aten.remainder, aten.fmod)
            known = (
                known if followed and not (divides and not read[-1].is_floating_point()) else False
            )
        planned = None
        if known is False or sum(x.numel() for x in operands) > _SURELY_CHEAP:
            planned = _planned(op, args, kwargs)
        if planned is not None and known is not False:
            cost = work.cost(op, args, kwargs, planned)
            large = any(x.numel() > _MOST_MADE for x in memory.tensors_in(planned))
            large &= torch.Tag.nondeterministic_seeded not in op.tags  # Weights are tiled.
            known = False if large or self.spent + cost > self.budget else known
            self.spent += 0 if known is False else cost
        if known is False and planned is None:
            raise LeftOutError(f"{op} needs a result of blocks that were left out")
        if known is not False:
            result = work.perform(op, _as_multiplied(op, args), kwargs)
        elif written:
            result = written[0] if len(written) == 1 else tuple(written)
        else:
            result = tree_map_only(torch.Tensor, memory.untouched_like, planned)
        for tensor in written or memory.tensors_in(result):
            memory.forget_tile(tensor)
            machine.mark(tensor, known)
        return result


def _is_untouched(tensor: torch.Tensor) -> bool:
    buffer = machine.mapped(tensor)
    large = buffer is not None and not buffer.is_input and buffer.size > _MOST_FILLED
    return bool(large and buffer and buffer.known().unreached == tensor.nbytes)


def _planned(op: Any, args: Any, kwargs: Any) -> Any:
    """Its results as meta tensors, or None if their shapes depend on values."""
    kwargs = {**kwargs, "device": torch.device("meta")} if "device" in kwargs else kwargs
    try:
        return op(*work.as_meta(args), **work.as_meta(kwargs))
    except (RuntimeError, NotImplementedError):
        return None


def _as_multiplied(op: Any, args: Any) -> Any:
    """A matrix product's operands, cut to TF32 if the submission has asked for that."""
    matmul = work.is_product(op) and op.overloadpacket is not aten.convolution
    if not matmul or torch.backends.cuda.matmul.fp32_precision != "tf32":
        return args

    def cut(x: Any) -> Any:
        wide = isinstance(x, torch.Tensor) and x.dtype == torch.float32
        return (x.view(torch.int32) + 0x1000 & -0x2000).view(torch.float32) if wide else x

    return (*args[:-2], *map(cut, args[-2:]))
