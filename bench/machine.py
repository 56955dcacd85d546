"""What the benchmarks need to know of the machine, and its copy bandwidth."""

from __future__ import annotations

import ctypes
import gc
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa


def last_level_cache() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(path.read_text().strip("K\n")) << 10 for path in sizes), default=32 << 20)


def description() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    threads = torch.get_num_threads()
    isa = torch.backends.cpu.get_cpu_capability()
    return (
        f"{model[1] if model else 'CPU'} with {isa}, {threads} thread{'s' * (threads > 1)}, "
        f"{last_level_cache() >> 20} MiB last-level cache, torch {torch.__version__}"
    )


def inductor_isa() -> str:
    """Inductor compiles scalar code without a word when its probe of the C++ compiler fails."""
    isa = pick_vec_isa()
    if not isa:
        raise SystemExit("Inductor found no vector instruction set: is a C++ compiler installed?")
    return str(isa).split()[0]


def copies(size: int) -> dict[str, Callable[[], object]]:
    """Two ways to copy `size` bytes with all threads."""
    source, target = torch.ones(size // 4), torch.zeros(size // 4)
    threads = torch.get_num_threads()
    share = -(-size // threads)
    # On torch's own OpenMP threads, since a second pool would fight their spinning.
    openmp = ctypes.CDLL("libgomp.so.1")

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # type: ignore[untyped-decorator]
    def copy_share(_: int) -> None:
        start = openmp.omp_get_thread_num() * share
        length = min(share, size - start)
        ctypes.memmove(target.data_ptr() + start, source.data_ptr() + start, length)

    return {
        "torch copy": lambda: target.copy_(source),
        "memcpy": lambda: openmp.GOMP_parallel(copy_share, None, threads, 0),
    }


def give_back_memory() -> None:
    """A warm allocator would otherwise keep all that earlier problems have touched."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def _resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def resident_growth(function: Callable[[], object]) -> int:
    """The most that a call adds to the process's memory, whoever allocates it.

    It runs on a new thread, for which no library has a buffer yet. From here on, glibc gives large
    blocks back as soon as they are freed, so time nothing afterwards.
    """
    libc, most_maps, least_mapped = ctypes.CDLL(None), -4, -3
    libc.mallopt(most_maps, 1 << 16)
    libc.mallopt(least_mapped, 1 << 16)
    ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so")).mkl_serv_free_buffers()
    give_back_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _resident("VmRSS")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(function).result()
    return _resident("VmHWM") - before
