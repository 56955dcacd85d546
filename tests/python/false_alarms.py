"""Checks right implementations of the whole function library, which must all pass.

python tests/python/false_alarms.py eager|traced|DEVICE [DTYPE ...]
python tests/python/false_alarms.py kernels

`eager` checks PyTorch against each expression as a `.kf` function, `traced` against its own trace,
and a device checks our kernels there. `kernels` checks every right CUDA and Triton kernel that the
tests have, and prints each one's CPU time.
"""

import itertools
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import expressions as ex
import kernfuse
import torch
from command import ROOT, Command
from test_sim_corpus import CASES, TRITON, compile_triton, triton_flags

ELEMENTWISE = [*ex.EXACT, *ex.EXACT_BUT_FOR_ZERO, *ex.DIVISIONS, *ex.CLOSE, *ex.CANCELLING]
ALL = [*ELEMENTWISE, *ex.REDUCTIONS, *ex.NORMS, *ex.PRODUCTS, *ex.REARRANGEMENTS]
SHAPES = {"a": "n", "b": "n", "x": "m 6 n", "y": "m n k", "w": "n", "v": "n", "c": "6", "i": "4"}
SIZES = {"m": 3, "n": 5, "k": 7, "6": 6, "4": 4}
# Shapes matter little to a verdict, so they are kept small, and expressions are checked in batches.
SKIPPED = ["aspect", "edges", "large-shape"]
LARGEST = {"a": {"n": 601}, "b": {"n": 601}, "x": {"m": 5, "n": 67}, "y": {"k": 9}, "w": {"n": 67}}
BATCH = 10


def example(name, dtype):
    if name == "i":
        return torch.tensor([5, 0, 2, 2])
    values = ex.ordinary_values([SIZES[size] for size in SHAPES[name].split()], ex.DTYPES[dtype])
    return values if values.is_floating_point() else values | True


def parameters(text):
    return tuple(name for name in SHAPES if re.search(rf"\b{name}\b", text))


def results(text, dtype):
    """The expression's tensors, as expressions. There are none if eager refuses it."""
    names = parameters(text)
    try:
        result = ex.as_function(text, names)(*(example(name, dtype) for name in names))
    except (RuntimeError, IndexError):
        return []
    several = isinstance(result, (tuple, list))
    return [f"({text})[{i}]" for i in range(len(result))] if several else [f"({text})"]


def alarm(texts, dtype, candidate, folder):
    """The checker's complaint, or None. The expressions have the same parameters."""
    names = parameters(texts[0])
    parts = ", ".join(part for text in texts for part in results(text, dtype))
    signature = (
        f"{name}: {'i64' if name == 'i' else dtype}[{SHAPES[name].replace(' ', ', ')}]"
        for name in names
    )
    path = Path(folder) / "f.kf"
    path.write_text(f"fn f({', '.join(signature)}) {{ return {parts} }}")
    eager = ex.as_function(f"[{parts}]", names)
    reference = eager if candidate == "traced" else kernfuse.load(path)
    checked = eager if candidate in ("eager", "traced") else kernfuse.load(path, device=candidate)
    ranges = {size: (0, most) for name in names for size, most in LARGEST.get(name, {}).items()}
    options = {"skip": SKIPPED, "ranges": None if candidate == "traced" else ranges}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            kernfuse.check(checked, reference, *(example(name, dtype) for name in names), **options)
    except (AssertionError, kernfuse.Error) as error:
        return str(error)
    return None


def library_alarms(candidate, dtypes, folder):
    for dtype in dtypes or ex.COMPUTED:
        texts = sorted((t for t in ALL if parameters(t) and results(t, dtype)), key=parameters)
        for _, group in itertools.groupby(texts, parameters):
            while batch := list(itertools.islice(group, BATCH)):
                found = alarm(batch, dtype, candidate, folder)
                alone = {t: found and alarm([t], dtype, candidate, folder) for t in batch}
                if found and not any(alone.values()):
                    alone[batch[0]] = f"only together with {batch[1:]}: {found}"
                yield from ((f"{text} in {dtype}", found) for text, found in alone.items())
        print(f"{dtype}: done", flush=True)


def kernel_alarms(folder):
    kf = Command(Path(folder))
    kernels = {case.id: case.values[0] for case in CASES if not case.values[1]}
    shared_bytes = compile_triton(kf)
    kernels |= {f"triton-{row[0]}": triton_flags(shared_bytes, *row) for row in TRITON}
    for path in sorted((ROOT / "bench" / "textbook").glob("*.cu")):
        for words, launch in re.findall(r"^// problem (.*?): (.*)", path.read_text(), re.MULTILINE):
            flags = [path.with_suffix(".kf"), "--kernel", path, "--launch", launch]
            kernels[f"{path.stem}-{words.split()[0]}"] = [*flags, "--fn", *words.split()]
    for name, flags in kernels.items():
        before = sum(os.times()[2:4])
        try:
            kf("check", *flags)
            yield name, None
        except AssertionError as error:
            yield name, str(error)
        print(f"{name}: {sum(os.times()[2:4]) - before:.1f} s", flush=True)


def main(candidate, *dtypes):
    checked = alarms = 0
    with tempfile.TemporaryDirectory() as folder:
        of_library = library_alarms(candidate, dtypes, folder)
        for name, found in kernel_alarms(folder) if candidate == "kernels" else of_library:
            checked += 1
            if found:
                alarms += 1
                print(f"== {name}: {found}", flush=True)
    print(f"{alarms} alarms in {checked} checks")
    return alarms > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
