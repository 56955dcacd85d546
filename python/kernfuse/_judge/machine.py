"""The simulated GPU of python/native/machine.h, and tensors' memory as its buffers."""

from __future__ import annotations

import ctypes
import json
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

import torch

from kernfuse import _native

# As in src/sim/sim.h: a buffer's flags, and the state of a byte.
UNWRITTEN, STEADY, UNKNOWN, WRITTEN, BLANK = 1, 8, 16, 32, 64
_BYTE_SPOILED, _BYTE_UNKNOWN = 2, 8
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Loading it globally would put our LLVM in the place of Triton's.
library = ctypes.CDLL(_native.__file__)
library.kf_machine_report.restype = c_char_p
for _name, _types in {
    "begin": [*[c_uint64] * 4, c_bool, c_bool],
    "allocate": [c_void_p, c_void_p, c_size_t],
    "free": [c_uint64, c_uint64],
    "describe": [c_uint64, c_char_p, c_uint],
    "known": [c_uint64, c_void_p],
    "attribute": [c_void_p, c_int, c_void_p],
}.items():
    getattr(library, f"kf_machine_{_name}").argtypes = _types


def report() -> dict[str, Any]:
    text = library.kf_machine_report()
    if text is None:
        raise MemoryError("there is no memory for the simulator's report")
    return dict(json.loads(text))


def attribute(which: int) -> int:
    value = c_int()
    library.kf_machine_attribute(byref(value), which, None)
    return value.value


class Known(ctypes.Structure):
    _fields_ = [
        (name, c_uint64)
        for name in ("base", "size", "states", "fill", "unreached", "places", "place_count")
    ]


class Buffer:
    """It lives as long as its storage, as an attribute of that."""

    def __init__(self, storage: torch.UntypedStorage):
        self.host, self.size, address = storage.data_ptr(), storage.nbytes(), c_uint64()
        self.address = 0
        if self.size and library.kf_machine_allocate(byref(address), self.host, self.size):
            raise MemoryError(f"the simulator cannot map {self.size} bytes")
        self.address = address.value
        self.is_input = False

    def __del__(self, free: Any = library.kf_machine_free) -> None:
        if self.address:
            free(self.address, self.host)

    def describe(self, flags: int, name: str | None = None) -> None:
        if self.address:
            library.kf_machine_describe(self.address, name and name.encode(errors="replace"), flags)

    def known(self) -> Known:
        known = Known()
        library.kf_machine_known(self.address, byref(known))
        return known


def mapped(tensor: torch.Tensor) -> Buffer | None:
    """Its buffer, if it has one. A storage that has moved loses it."""
    storage = tensor.untyped_storage()
    buffer: Buffer | None = vars(storage).get("kernfuse_buffer")
    if buffer and (buffer.host, buffer.size) != (storage.data_ptr(), storage.nbytes()):
        del vars(storage)["kernfuse_buffer"]
        return None
    return buffer


def buffer_of(tensor: torch.Tensor) -> Buffer:
    storage = tensor.untyped_storage()
    buffer = vars(storage)["kernfuse_buffer"] = mapped(tensor) or Buffer(storage)
    return buffer


def _memory(address: int, size: int, dtype: torch.dtype) -> torch.Tensor:
    count = size // dtype.itemsize
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=dtype, count=count)


class States(NamedTuple):
    """The simulator's own record for a tensor, which its next launch may replace."""

    codes: torch.Tensor  # for each element, the states of its bytes
    defined: int  # the code of one that is plainly written
    unknown: int  # the bits that differ from that in one that blocks left out may have written

    def are_defined(self) -> torch.Tensor:
        return self.codes == self.defined

    def are_spoiled(self) -> torch.Tensor:
        return (self.codes ^ self.defined) & self.unknown // _BYTE_UNKNOWN * _BYTE_SPOILED != 0

    def are_unknown(self) -> torch.Tensor:
        return (self.codes ^ self.defined) & self.unknown != 0


def states_of(tensor: torch.Tensor) -> States | None:
    """None if every byte is plainly written."""
    buffer = mapped(tensor)
    known = buffer.known() if buffer else Known()
    if not known.states or not tensor.numel():
        return None
    width = min(tensor.itemsize, 8)
    scale, ones = tensor.itemsize // width, int.from_bytes(b"\1" * width, "little")
    codes = _memory(known.states, known.size, _INTEGERS[width]).as_strided(
        tensor.shape, [scale * n for n in tensor.stride()], scale * tensor.storage_offset()
    )
    return States(codes, known.fill * ones, _BYTE_UNKNOWN * ones)


def places_in(tensor: torch.Tensor) -> torch.Tensor:
    """Offsets in elements from its first, around which the latest partial launch wrote."""
    known = buffer_of(tensor).known()
    if not known.place_count:
        return torch.empty(0, dtype=torch.int64)
    offsets = _memory(known.places, 8 * known.place_count, torch.int64) // tensor.itemsize
    return offsets[offsets >= tensor.storage_offset()] - tensor.storage_offset()


def is_whole(tensor: torch.Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes() and 0 not in tensor.stride()


def mark(tensor: torch.Tensor, known: bool | torch.Tensor) -> None:
    """Records that PyTorch has written a tensor, and which of its elements can be relied on."""
    if known is True and not mapped(tensor):
        return
    buffer = buffer_of(tensor)
    if is_whole(tensor) or (known is not True and states_of(tensor) is None):
        whole = is_whole(tensor)
        buffer.describe(WRITTEN if known is True else UNKNOWN)
        if whole and isinstance(known, bool):
            return
        if not whole:  # The rest stays as it was, which is written.
            facts = buffer.known()
            _memory(facts.states, facts.size, torch.uint8).fill_(facts.fill)
    buffer.describe(0)
    if states := states_of(tensor):
        doubtful = states.defined ^ states.unknown
        if isinstance(known, bool):
            states.codes.fill_(states.defined if known else doubtful)
        else:
            states.codes.fill_(doubtful).masked_fill_(known, states.defined)
