"""Runs the core problems, KernelBench and the models, and writes the page of figures.

It takes about two hours on two cores, and resumes from its records. It needs the package's `test`
and `bench` extras.

Example: python -m bench ~/KernelBench --records figures --page docs/benchmarks.md
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

from bench import page, sweep


def commands(checkout: Path | None) -> dict[str, list[str]]:
    return {
        "core": ["bench.speed"],
        "cached": ["bench.speed", "--cached"],
        "kernelbench": ["bench.kernelbench", str(checkout), "--levels", "1,2"],
        "models": ["bench.models", "--onnx"],
        "scaling": ["bench.scaling"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("checkout", type=Path, nargs="?", help="of KernelBench")
    parser.add_argument("--records", type=Path, default=sweep.state_folder() / "figures")
    parser.add_argument(
        "--page", type=Path, default=Path("benchmarks.md"), help="a chart goes beside it"
    )
    parts = list(commands(None))
    parser.add_argument(
        "--parts", nargs="*", choices=parts, default=parts, help="none: only the page"
    )
    options = parser.parse_args()
    if "kernelbench" in options.parts and not options.checkout:
        parser.error("give a checkout of KernelBench, or --parts without kernelbench")
    records = {part: options.records / f"{part}.jsonl" for part in parts}
    failed = [
        part
        for part, words in commands(options.checkout).items()
        if part in options.parts
        and subprocess.call([sys.executable, "-m", *words, "--record", str(records[part])])
    ]
    page.write(
        options.page,
        {part: list(sweep.read_record(path).values()) for part, path in records.items()},
    )
    print(f"wrote {options.page}" + "".join(f"; {part} FAILED" for part in failed))
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
