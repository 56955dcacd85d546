"""What ptxas and the simulator show of each memory-bound core problem at its full size.

It needs no GPU, and fails if a target is missed. Example: python -m bench.gpu_evidence --only norm
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
COMMAND = os.environ.get("KERNFUSE_COMMAND", str(ROOT / "build" / "kernfuse"))
CHIPS = "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"
ACTIVATIONS = "tanh swish selu hardsigmoid softplus softsign elu hardtanh"
FULL_ROWS = {
    **dict.fromkeys(ACTIVATIONS.split(), 4096),
    **{"min": 128, "l1norm": 32768, "l2norm": 32768},
    **dict.fromkeys(["rms_norm", "layer_norm", "softmax"], 8192),
}
SAMPLE, TIMINGS = 24, 9
# The rest of the bytes are at the ends of rows, outside the main loop.
LEAST_WIDE, MOST_TRAFFIC, MOST_MILLISECONDS = 0.99, 1.05, 5


@dataclass(frozen=True)
class Problem:
    name: str
    flags: tuple[str, ...]

    def report(self, command: str, *flags: str, codegen: str = "ptx") -> Any:
        words = [COMMAND, command, *self.flags, *flags, "--json"]
        env = os.environ | {"KERNFUSE_CODEGEN": codegen}
        return json.loads(output_of(words, env))


def output_of(words: list[str], env: dict[str, str] | None = None, both: bool = False) -> str:
    try:
        result = subprocess.run(words, env=env, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise SystemExit(f"{words[0]} was not found") from None
    if result.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout + result.stderr if both else result.stdout


def problems() -> list[Problem]:
    found = []
    for stem, rows in FULL_ROWS.items():
        path = ROOT / "examples" / f"{stem}.kf"
        functions = re.findall(r"^fn (\w+)\(x:", path.read_text(), re.MULTILINE)
        for function in functions:
            name = function if function.startswith(stem) else f"{stem}_{function}"
            found.append(Problem(name, (str(path), f"--fn={function}", f"--dim=rows={rows}")))
    return found


def assembled(problem: Problem, chip: str, codegen: str, folder: Path) -> tuple[int, int]:
    """The vector entry's registers, and the bytes that any entry spills or keeps on its stack."""
    report = problem.report("emit", f"--target={codegen}", f"--arch={chip}")
    source = folder / ("k.ptx" if codegen == "ptx" else "k.cu")
    source.write_text(report["source"])
    tool = ["ptxas", "-v"] if codegen == "ptx" else ["nvcc", "-cubin", "-Xptxas=-v"]
    log = output_of([*tool, f"-arch={chip}", str(source), "-o", str(folder / "k.cubin")], both=True)
    used = dict(re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", log, re.DOTALL))
    spills = re.findall(r"(\d+) bytes (?:stack frame|spill stores)", log)
    registers = max(int(used[kernel["name"]]) for kernel in report["entries"][0]["kernels"])
    return registers, max(map(int, spills))


def bytes_by_buffer(launch: Any) -> Counter[str]:
    ways = ("loads", "stores")
    return Counter(
        {
            b["name"]: sum(b[way]["bytes_moved"] for way in ways if way in b)
            for b in launch["buffers"]
        }
    )


def simulated(problem: Problem, codegen: str) -> tuple[float, float, int]:
    """The share of streamed bytes in 16-byte accesses, traffic over the minimum, and conflicts."""
    tensors = problem.report("emit", "--target=ptx")["entries"][0]["tensors"]
    once = {
        tensor["name"]: int(tensor["shape"][0]) * int(re.sub(r"\D", "", tensor["dtype"])) // 8
        for tensor in tensors
        if len(tensor["shape"]) == 1
    }
    ends, sample = (
        problem.report("bench", "--device=sim:sm_90", f"--sample={blocks}", codegen=codegen)
        for blocks in (2, SAMPLE)
    )
    moved, widths = float(sum(once.values())), Counter[str]()
    for outer, launch in zip(ends["launches"], sample["launches"], strict=True):
        # The first and the last block count as they are, and the others stand for the rest.
        others = launch["blocks_run"] - outer["blocks_run"]
        scale = (launch["grid"][0] - outer["blocks_run"]) / max(others, 1)
        for name, total in bytes_by_buffer(launch).items():
            at_ends = bytes_by_buffer(outer)[name]
            moved += 0 if name in once else at_ends + (total - at_ends) * scale
        for buffer in launch["buffers"]:
            for way in () if buffer["name"] in once else ("loads", "stores"):
                widths.update(buffer.get(way, {}).get("bytes_by_width", {}))
    conflicts = sum(launch["bank_conflicts"] for launch in sample["launches"])
    return widths["16"] / widths.total(), moved / sample["bytes"], conflicts


def milliseconds(problem: Problem) -> float:
    """From the graph to PTX, and on through the simulator's reading of it: an upper bound."""
    reports = [problem.report("explain", "--device=sim:sm_90") for _ in range(TIMINGS)]
    return min(float(report["compile_ms"]) / len(report["kernels"]) for report in reports)


def print_line(name: str, *cells: str) -> None:
    print(f"| {name:<31} | {' | '.join(f'{cell:>9}' for cell in cells)} |", flush=True)


def judge(problem: Problem, codegen: str, timed: bool, folder: Path) -> list[str]:
    """Prints the problem's line, and returns the targets that it misses."""
    registers, spills = zip(*(assembled(problem, c, codegen, folder) for c in CHIPS), strict=True)
    wide, traffic, conflicts = simulated(problem, codegen)
    time = milliseconds(problem) if timed else 0
    cells = f"{wide:.1%}", f"{traffic:.3f}", str(conflicts), f"{time:.1f}" if timed else "-"
    print_line(problem.name, *map(str, (*registers, max(spills))), *cells)
    misses = {
        "spills": max(spills) > 0,
        "128-bit": wide < LEAST_WIDE,
        "traffic": not 1 / MOST_TRAFFIC <= traffic <= MOST_TRAFFIC,
        "conflicts": conflicts > 0,
        "ms": time > MOST_MILLISECONDS,
    }
    return [f"{problem.name} ({what})" for what, missed in misses.items() if missed]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_evidence", description=__doc__)
    parser.add_argument(
        "--only", metavar="WORDS", default="", help="names that hold any of these, with commas"
    )
    parser.add_argument("--codegen", choices=["ptx", "cuda"], default="ptx", help="the printer")
    parser.add_argument("--untimed", action="store_true", help="leave out the time to compile")
    options = parser.parse_args()
    chosen = [p for p in problems() if any(word in p.name for word in options.only.split(","))]
    if not chosen:
        parser.error(f"there are only {', '.join(problem.name for problem in problems())}")
    print("Registers by chip. Traffic is over the minimum on sm_90; ms is from graph to PTX.\n")
    columns = *CHIPS, "spills", "128-bit", "traffic", "conflicts", "ms"
    print_line("problem", *columns)
    print_line("---", *["--:"] * len(columns))
    timed = not options.untimed and options.codegen == "ptx"
    with tempfile.TemporaryDirectory() as folder:
        misses = [m for p in chosen for m in judge(p, options.codegen, timed, Path(folder))]
    if misses:
        raise SystemExit(f"\nMISSED: {', '.join(misses)}")
    print("\nEvery target is met.")


if __name__ == "__main__":
    main()
