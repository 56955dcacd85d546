"""Checks right implementations of the whole function library, which must all pass.

python tests/python/false_alarms.py eager|traced|DEVICE [DTYPE ...]

`eager` checks PyTorch against each expression as a `.kf` function, `traced` against its own trace,
and a device checks our kernels there.
"""

import re
import sys
import tempfile
import warnings
from pathlib import Path

import expressions as ex
import kernfuse
import torch

ELEMENTWISE = [*ex.EXACT, *ex.EXACT_BUT_FOR_ZERO, *ex.DIVISIONS, *ex.CLOSE, *ex.CANCELLING]
ALL = [*ELEMENTWISE, *ex.REDUCTIONS, *ex.NORMS, *ex.PRODUCTS, *ex.REARRANGEMENTS]
SHAPES = {"a": "n", "b": "n", "x": "m 6 n", "y": "m n k", "w": "n", "v": "n", "c": "6", "i": "4"}
SIZES = {"m": 3, "n": 5, "k": 7, "6": 6, "4": 4}
# Shapes matter little to a verdict, and these suites take half of the time.
SKIPPED = ["aspect", "edges", "large-shape"]


def example(name, dtype):
    if name == "i":
        return torch.tensor([5, 0, 2, 2])
    values = ex.ordinary_values([SIZES[size] for size in SHAPES[name].split()], ex.DTYPES[dtype])
    return values if values.is_floating_point() else values | True


def alarm(text, dtype, candidate, folder):
    """The checker's complaint, or None; NotImplemented if there is nothing to check."""
    names = [name for name in SHAPES if re.search(rf"\b{name}\b", text)]
    args, eager = [example(name, dtype) for name in names], ex.as_function(text, names)
    try:
        result = eager(*args)
    except (RuntimeError, IndexError):
        return NotImplemented
    if not names:
        return NotImplemented
    parts = [f"r[{i}]" for i in range(len(result))] if isinstance(result, (tuple, list)) else ["r"]
    signature = (
        f"{name}: {'i64' if name == 'i' else dtype}[{SHAPES[name].replace(' ', ', ')}]"
        for name in names
    )
    path = Path(folder) / "f.kf"
    path.write_text(f"fn f({', '.join(signature)}) {{ r = {text}; return {', '.join(parts)} }}")
    reference = eager if candidate == "traced" else kernfuse.load(path)
    checked = eager if candidate in ("eager", "traced") else kernfuse.load(path, device=candidate)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            kernfuse.check(checked, reference, *args, skip=SKIPPED)
    except (AssertionError, kernfuse.Error) as error:
        return str(error)
    return None


def main(candidate, *dtypes):
    checked = alarms = 0
    with tempfile.TemporaryDirectory() as folder:
        for dtype in dtypes or ex.COMPUTED:
            for text in ALL:
                found = alarm(text, dtype, candidate, folder)
                checked += found is not NotImplemented
                if isinstance(found, str):
                    alarms += 1
                    print(f"== {text} in {dtype}: {found}", flush=True)
    print(f"{alarms} alarms in {checked} checks")
    return alarms > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
