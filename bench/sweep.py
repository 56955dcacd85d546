"""Runs many cases in a worker process, so that a crash or a hang costs only its own case.

Each outcome is appended to a file of JSON lines, from which a later run resumes.
"""

from __future__ import annotations

import argparse
import faulthandler
import json
import multiprocessing
import os
import random
import re
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Outcome = dict[str, Any]  # It has a "verdict", and a "detail" unless all is well.
Case = Callable[[], Outcome]

FAILURES = ("wrong", "error", "crash", "timeout", "unstable")


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "kernfuse"


def add_arguments(parser: argparse.ArgumentParser, timeout: int) -> None:
    parser.add_argument("--device", default="cpu", help="cpu (the default), sim or another")
    parser.add_argument("--only", metavar="PATTERN", default="", help="a regular expression")
    parser.add_argument("--share", type=float, default=1, help="of the cases, such as 0.1")
    parser.add_argument("--seed", type=int, default=0, help="of every choice among them")
    parser.add_argument(
        "--record", type=Path, metavar="FILE", help="keep outcomes here, and resume"
    )
    parser.add_argument(
        "--again",
        metavar="VERDICTS",
        default="",
        help="run recorded cases again: 'failed', 'all', or verdicts with commas between",
    )
    parser.add_argument(
        "--timeout", type=float, default=timeout, help=f"seconds for a case (default {timeout})"
    )


def first_line(error: BaseException) -> str:
    inner = getattr(error, "inner_exception", error)  # Dynamo wraps a backend's errors.
    return f"{type(inner).__name__}: {next(iter(str(inner).splitlines()), '')}"


def read_record(path: Path | None) -> dict[str, Outcome]:
    """The newest outcome of each case. A line that an interruption cut short is passed over."""
    outcomes = {}
    for line in path.read_text().splitlines() if path and path.exists() else ():
        try:
            outcome = json.loads(line)
            outcomes[outcome["case"]] = outcome
        except (json.JSONDecodeError, KeyError, TypeError):
            continue
    return outcomes


def append_record(path: Path, outcome: Outcome) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        start = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write(f"{start}{json.dumps(outcome)}\n".encode())


def _work(cases: Iterable[Case], results: Connection) -> None:
    faulthandler.enable()
    for case in cases:
        try:
            results.send(case())
        except Exception as error:
            traceback.print_exc()
            results.send({"verdict": "error", "detail": first_line(error)})


def isolated(cases: list[Case], timeout: float) -> Iterator[Outcome]:
    """The caller must not have started OpenMP's threads, which do not survive a fork."""
    done = 0
    while done < len(cases):
        results, sender = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=_work, args=(cases[done:], sender))
        worker.start()
        sender.close()
        try:
            while done < len(cases):
                done += 1
                if not results.poll(timeout):
                    yield {"verdict": "timeout", "detail": f"no outcome after {timeout:g} s"}
                    break
                yield results.recv()
        except EOFError:
            worker.join()
            code = worker.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            yield {"verdict": "crash", "detail": cause}
        finally:
            worker.kill()
            worker.join()


def run(
    cases: Mapping[str, Case], settings: Mapping[str, Any], options: argparse.Namespace
) -> Iterator[Outcome]:
    """Every chosen case's outcome, in order. Those recorded under other settings do not count."""
    again = FAILURES if options.again == "failed" else options.again.split(",")
    names = [name for name in cases if re.search(options.only, name)]
    names = [n for n in names if random.Random(f"{options.seed} {n}").random() < options.share]
    known = {
        name: outcome
        for name, outcome in read_record(options.record).items()
        if outcome.get("settings") == settings and not {"all", outcome["verdict"]} & set(again)
    }
    fresh = isolated([cases[name] for name in names if name not in known], options.timeout)
    for name in names:
        if name not in known:
            known[name] = {"case": name, **next(fresh), "settings": settings}
            if options.record:
                append_record(options.record, known[name])
        yield known[name]
