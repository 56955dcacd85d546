"""`kernfuse check PROBLEM --kernel FILE` and `kernfuse check --batch FILE`."""

from __future__ import annotations

import argparse
import gc
import json
import math
from pathlib import Path

from kernfuse._errors import BadInputError

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # Importing PyTorch makes millions.


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


_positive.__name__ = "positive number"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kernfuse check",
        usage="%(prog)s (PROBLEM --kernel FILE | --batch FILE -o FILE) [flags]",
        description="Judge submissions to KernelBench or SOL-ExecBench. This runs the problem's "
        "and the submission's code with your rights: it is no sandbox.",
        epilog="Example: kernfuse check problems/rms_norm --kernel solution.json",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("problem", nargs="?", metavar="PROBLEM", help="a KernelBench .py, or a definition's folder")
    add("--kernel", metavar="FILE", help="model_new.py or solution.json")
    add("--batch", metavar="FILE", help="candidates, one JSON object to a line")
    add("-o", dest="out", metavar="FILE", help="a batch's verdicts; one that exists is continued")
    add("--precision", choices=["fp32", "fp16", "bf16"], default="fp32", help="KernelBench's cast")
    add("--device", choices=["sim", "cuda"], help="default: cuda if there is a GPU")
    add("--suites", action="store_true", help="also run the checker's suites, at other shapes")
    add("--timeout", type=_positive, default=120, metavar="SECONDS", help="for each (default: 120)")
    add("--memory", type=_positive, default=0, metavar="GB", help="for each (default: its share)")
    add("--jobs", type=int, metavar="N", help="how many at once (default: one for each core)")
    add("--ray", metavar="ADDRESS", help="run a batch on the Ray cluster at HOST:PORT")
    add("--json", action="store_true", help="print the report as JSON")
    return parser


def main(words: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(words)
    if options.batch and (options.problem or options.kernel or not options.out):
        parser.error("--batch needs -o, and takes neither a problem nor --kernel")
    if not options.batch and (options.out or options.ray or options.jobs is not None):
        parser.error("-o, --jobs and --ray need --batch")
    if not options.batch and not (options.problem and options.kernel):
        parser.error("a problem and --kernel are needed")
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs must be at least 1")

    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from kernfuse._judge import batch, isolate, judging

    isolate.freeze()

    caps = isolate.Caps(options.timeout, options.memory)
    job = judging.Job(
        options.problem, options.kernel, None, options.precision, options.device, options.suites
    )
    if options.batch:
        counts = batch.run(
            Path(options.batch), Path(options.out), job, caps, options.jobs, options.ray
        )
        print(json.dumps(counts) if options.json else batch.summary(counts))
        return 0
    verdict = isolate.judge(job, caps)
    if verdict.reason == "bad-input":
        if options.json:
            print(json.dumps({"error": verdict.explanation}))
        raise BadInputError(verdict.explanation)
    print(json.dumps(verdict.as_json(), indent=2) if options.json else verdict)
    return verdict.status
