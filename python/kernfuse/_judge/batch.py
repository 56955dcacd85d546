"""A file of candidates to a file of verdicts, which a later run continues."""

from __future__ import annotations

import dataclasses
import fcntl
import json
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

from kernfuse._errors import BadInputError, NoResourcesError
from kernfuse._judge import isolate
from kernfuse._judge.judging import Job
from kernfuse._judge.verdict import VERDICTS, Verdict
from kernfuse._problems.kernelbench import PRECISIONS
from kernfuse._problems.source import member, parse_json, read_json_lines

_PROGRESS_SECONDS = 5


def _job(where: str, line: Any, folder: Path, common: Job) -> Job:
    problem, kernel = member(line, "problem", str, where), member(line, "kernel", str, where, None)
    text = line.get("source")
    if (kernel is None) == (text is None) or not isinstance(text, (str, dict, type(None))):
        raise BadInputError(f"{where}: it needs either 'kernel', a path, or 'source', the content")
    precision = member(line, "precision", str, where, common.precision)
    if precision not in PRECISIONS:
        raise BadInputError(f"{where}: 'precision' must be one of {', '.join(PRECISIONS)}")
    name = "model_new.py" if problem.endswith(".py") else "solution.json"
    return dataclasses.replace(
        common,
        problem=str(folder / problem),
        kernel=name if kernel is None else str(folder / kernel),
        text=json.dumps(text) if isinstance(text, dict) else text,
        precision=precision,
    )


def _candidates(path: Path, common: Job) -> dict[Any, Job]:
    """By their ids, which are their lines' numbers unless they say otherwise."""
    jobs: dict[Any, Job] = {}
    for where, line in read_json_lines(path):
        job = _job(where, line, path.absolute().parent, common)
        name = line.get("id", int(where.rpartition(":")[2]))
        if type(name) not in (str, int):
            raise BadInputError(f"{where}: 'id' must be text or an integer")
        if name in jobs:
            raise BadInputError(f"{where}: an earlier line has the id {name!r}")
        jobs[name] = job
    return jobs


def _finished(out: IO[bytes], path: Path, jobs: dict[Any, Job]) -> dict[Any, str]:
    """The verdicts so far. A last line that a kill cut short is dropped."""
    out.seek(0)
    *lines, rest = out.read().split(b"\n")
    done = {}
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        line = parse_json(text.decode("utf-8-sig", errors="replace"), path, number)
        verdict = member(line, "verdict", str, f"{path}:{number}")
        if type(line.get("id")) not in (str, int) or line["id"] not in jobs:
            raise BadInputError(f"{path}:{number}: this verdict is for no candidate of the batch")
        done[line["id"]] = verdict
    if not (rest.startswith(b'{"id": ') or b'{"id": '.startswith(rest)):
        raise BadInputError(f"{path}:{len(lines) + 1}: this is not a verdict")
    out.truncate(out.tell() - len(rest))
    return done


def summary(counts: dict[str, int]) -> str:
    return ", ".join(f"{n} {verdict}" for verdict, n in counts.items() if n) or "no verdicts"


def _counts(done: dict[Any, str]) -> dict[str, int]:
    counted = Counter(done.values())
    return {verdict: counted[verdict] for verdict in VERDICTS}


def _locally(
    jobs: dict[Any, Job], caps: isolate.Caps, width: int | None, store: Path
) -> Iterator[tuple[Any, Verdict]]:
    store.mkdir(exist_ok=True)
    uses_gpu = any(job.device != "sim" for job in jobs.values()) and torch.cuda.device_count()
    width = width or (1 if uses_gpu else len(os.sched_getaffinity(0)))
    isolate.warm_up()
    stored = ((name, dataclasses.replace(job, store=str(store))) for name, job in jobs.items())
    yield from isolate.judge_all(stored, caps, width)


def run(
    path: Path, out_path: Path, common: Job, caps: isolate.Caps, width: int | None, ray: str | None
) -> dict[str, int]:
    jobs = _candidates(path, common)
    if out_path.exists() and out_path.samefile(path):
        raise BadInputError(f"{out_path}: the verdicts would go into the file of candidates")
    store = out_path.absolute().with_name(f"{out_path.name}.kernfuse")
    try:
        out = open(out_path, "a+b", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise BadInputError(f"cannot write {out_path}: {error.strerror}") from None
    with out:
        try:
            fcntl.lockf(out, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Unlike flock's, no child holds it.
        except OSError:
            raise BadInputError(f"{out_path}: another batch is writing it") from None
        done = _finished(out, out_path, jobs)
        left = {name: job for name, job in jobs.items() if name not in done}
        if ray:
            from kernfuse._judge import cluster

            verdicts = cluster.judge_all(left, caps, width, ray)
        else:
            verdicts = _locally(left, caps, width, store)
        shown = -float("inf")
        for name, verdict in verdicts if left else ():
            _append(out, out_path, json.dumps({"id": name, **verdict.as_json()}).encode() + b"\n")
            done[name] = verdict.verdict
            if time.monotonic() - shown > _PROGRESS_SECONDS or len(done) == len(jobs):
                print(f"{len(done)} of {len(jobs)}: {summary(_counts(done))}", file=sys.stderr)
                shown = time.monotonic()
        shutil.rmtree(store, ignore_errors=True)
    return _counts(done)


def _append(out: IO[bytes], path: Path, line: bytes) -> None:
    try:
        while line:
            line = line[out.write(line) :]
    except OSError as error:
        raise NoResourcesError(f"cannot write {path}: {error.strerror}") from None
