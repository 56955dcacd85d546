"""A batch on a Ray cluster that is already running. Each of its workers forks, as we do here."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernfuse._errors import NoResourcesError, UnsupportedError
from kernfuse._judge import isolate
from kernfuse._judge.judging import Job
from kernfuse._judge.verdict import Verdict

_QUEUED = 1024
_warm_up_once = functools.cache(isolate.warm_up)


def _store(batch: str) -> Path:
    """Each node keeps references of its own."""
    return Path(tempfile.gettempdir(), f"kernfuse-{batch}")


def _judge(job: Job, caps: isolate.Caps, batch: str) -> Verdict:
    _warm_up_once()
    _store(batch).mkdir(0o700, exist_ok=True)
    caps = caps.shared_by(len(os.sched_getaffinity(0)))
    return isolate.judge(dataclasses.replace(job, store=str(_store(batch))), caps)


def _clean(batch: str) -> None:
    shutil.rmtree(_store(batch), ignore_errors=True)


def judge_all(
    jobs: dict[Any, Job], caps: isolate.Caps, width: int | None, address: str
) -> Iterator[tuple[Any, Verdict]]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray: Any = importlib.import_module("ray")
    except ImportError:
        raise UnsupportedError("--ray needs Ray: pip install 'kernfuse[ray]'") from None
    try:
        ray.init(address, log_to_driver=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise NoResourcesError(f"cannot reach Ray at {address}: {error}") from None
    batch, waiting, running = uuid.uuid4().hex, iter(jobs.items()), dict[Any, Any]()
    uses_gpus = "GPU" in ray.cluster_resources() and any(j.device != "sim" for j in jobs.values())
    remote = ray.remote(num_gpus=int(uses_gpus), max_calls=0)(_judge)
    try:
        while True:
            for name, job in itertools.islice(waiting, (width or _QUEUED) - len(running)):
                running[remote.remote(job, caps, batch)] = name
            if not running:
                break
            [ready], _ = ray.wait(list(running))
            yield running.pop(ready), ray.get(ready)
        on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        nodes = [on_node(node["NodeID"], soft=True) for node in ray.nodes() if node["Alive"]]
        clean = ray.remote(num_cpus=0)(_clean)
        ray.get([clean.options(scheduling_strategy=node).remote(batch) for node in nodes])
    except ray.exceptions.RayError as error:
        raise NoResourcesError(f"Ray failed; the same command continues: {error}") from None
    finally:
        ray.shutdown()
