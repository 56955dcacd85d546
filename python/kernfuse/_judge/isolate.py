"""Each submission in a process of its own, with caps on its time and memory.

The processes are forked from one that has imported PyTorch, and has run no submission itself.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import faulthandler
import gc
import importlib
import json
import os
import resource
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from kernfuse._errors import BadInputError
from kernfuse._judge.devices import cpp_extension
from kernfuse._judge.judging import Job, Judging
from kernfuse._judge.verdict import Finding, Verdict

K = TypeVar("K")
_OWN_SECONDS = 1200  # for references and slow builds, which are not the submission's fault
_LOOK_SECONDS = 0.05
_SET_PARENT_DEATH_SIGNAL = 1
_LAST_WORDS = 600  # bytes of what it printed


class Caps(NamedTuple):
    seconds: float = 120
    gigabytes: float = 0  # 0 for a share of the machine's memory

    def shared_by(self, count: int) -> Caps:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
        return self._replace(gigabytes=self.gigabytes or 0.8 * memory / count)


def freeze() -> None:
    """A collection of garbage in a fork would copy every page."""
    gc.freeze()
    atexit.unregister(gc.unfreeze)
    atexit.register(gc.unfreeze)  # Triton's bindings report what is left at the exit as leaks.


def warm_up() -> None:
    """Imports what most submissions need, before the forks that then share it."""
    for name in ("torch._dynamo", "kernfuse._judge.triton_driver"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    cpp_extension()
    freeze()


def _work(job: Job, folder: Path, pipe: int) -> None:
    def tell(kind: str, value: Any) -> None:
        message = json.dumps([kind, value]).encode() + b"\n"
        while message:
            message = message[os.write(pipe, message) :]

    os.setsid()
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="replace")  # noqa: SIM115
    tempfile.tempdir = os.environ["TMPDIR"] = os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
    torch.set_num_threads(1)  # OpenMP's other threads do not survive a fork.
    (folder / "source").mkdir()
    try:
        verdict = Judging(job, folder / "source", tell).verdict()
    except BadInputError as error:
        verdict = Verdict("unsupported", "bad-input", str(error))
    except Finding as finding:
        verdict = Verdict(finding.verdict, finding.reason, finding.explanation)
    except Exception:
        verdict = Verdict(
            "unsupported", "internal", f"the judge failed: {traceback.format_exc(-4)}"
        )
    tell("verdict", verdict.as_json())
    tell("end", None)


def _resident_bytes(pid: int) -> int:
    """Of a process and its descendants, without mapped files."""
    try:
        pages = Path(f"/proc/{pid}/statm").read_text().split()
        tasks = Path(f"/proc/{pid}/task").iterdir()
        children = [int(n) for task in tasks for n in (task / "children").read_text().split()]
    except OSError:
        return 0
    own = (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE")
    return own + sum(map(_resident_bytes, children))


class _Process:
    def __init__(self, job: Job, caps: Caps):
        self._job, self._caps = job, caps
        self._folder = Path(tempfile.mkdtemp(prefix="kernfuse-", dir=job.store))
        self.pipe, end = os.pipe()
        sys.stdout.flush()
        self._pid = os.fork()
        if not self._pid:
            try:
                _work(job, self._folder, end)
            finally:
                os._exit(0)
        os.close(end)
        os.set_blocking(self.pipe, False)
        self._start = self._since = time.monotonic()
        self._spent = {"own": 0.0, "submission": 0.0}
        self._phases: list[str] = []
        self._heard, self._has_ended = b"", False
        self._verdict: Verdict | None = None

    def _listen(self) -> None:
        now = time.monotonic()
        self._spent["own" if self._phases else "submission"] += now - self._since
        self._since = now
        with contextlib.suppress(BlockingIOError):
            while more := os.read(self.pipe, 1 << 16):
                self._heard += more
        *lines, self._heard = self._heard.split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # A submission can write anywhere.
                kind, value = json.loads(line)
                if kind == "phase":
                    self._phases = [*self._phases, value] if value else self._phases[:-1]
                self._verdict = Verdict(**value) if kind == "verdict" else self._verdict
                self._has_ended |= kind == "end"

    def _trouble(self, ending: Any) -> Finding | None:
        if ending:
            how = f"exited with status {ending.si_status}"
            if ending.si_code != os.CLD_EXITED:
                how = f"died of {signal.Signals(ending.si_status).name}"
            with open(self._folder / "log", "a+b") as log:
                log.seek(max(log.tell() - _LAST_WORDS, 0))
                words = log.read().decode(errors="replace").strip()
            return Finding("fault", "crash", f"its process {how}" + f": {words}" * bool(words))
        if _resident_bytes(self._pid) > self._caps.gigabytes * 1e9:
            return Finding("fault", "memory", f"it took more than {self._caps.gigabytes:.3g} GB")
        if self._spent["submission"] > self._caps.seconds:
            return Finding("timeout", "time", f"it ran for more than {self._caps.seconds:g} s")
        if self._spent["own"] > _OWN_SECONDS:
            return Finding("timeout", "time", f"it ran for more than {_OWN_SECONDS} s")
        return None

    def look(self) -> Verdict | None:
        """Its verdict, once there is one."""
        ending = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        self._listen()
        trouble = None if self._has_ended else self._trouble(ending)
        verdict = self._verdict
        if trouble and verdict and not self._job.any_shape:
            verdict.notes.append(f"at other shapes {trouble}")
        elif trouble and self._phases:
            said = f"while the judge was {self._phases[-1]}, {trouble}"
            verdict = Verdict("unsupported", trouble.reason, said)
        elif trouble:
            verdict = Verdict(trouble.verdict, trouble.reason, trouble.explanation)
        elif not self._has_ended:
            return None
        if verdict:
            verdict.seconds = round(time.monotonic() - self._start, 2)
        return verdict

    def close(self) -> None:
        for kill in (os.killpg, os.kill):  # It may not have made its group yet.
            with contextlib.suppress(ProcessLookupError):
                kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self.pipe)
        shutil.rmtree(self._folder, ignore_errors=True)


def judge_all(jobs: Iterable[tuple[K, Job]], caps: Caps, width: int) -> Iterator[tuple[K, Verdict]]:
    """Verdicts as they come, from `width` processes at a time."""
    caps = caps.shared_by(width)
    waiting, running = iter(jobs), dict[_Process, K]()
    try:
        while True:
            while len(running) < width and (item := next(waiting, None)):
                running[_Process(item[1], caps)] = item[0]
            if not running:
                return
            if select.select([process.pipe for process in running], [], [], _LOOK_SECONDS)[0]:
                time.sleep(_LOOK_SECONDS / 10)  # A pipe that was closed is always ready.
            for process in list(running):
                if verdict := process.look():
                    key = running.pop(process)
                    process.close()
                    yield key, verdict
    finally:
        for process in running:
            process.close()


def judge(job: Job, caps: Caps) -> Verdict:
    [(_, verdict)] = judge_all([(None, job)], caps, 1)
    return verdict
