"""Runs the built `kernfuse` command."""

import functools
import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
COMMAND = Path(os.environ.get("KERNFUSE_COMMAND", ROOT / "build" / "kernfuse")).resolve()
IN_PYTHON = {"solve": "kernfuse._solve.command", "check --batch": "kernfuse._judge.command"}


@functools.cache
def help_of(name):
    """Those that hand over to Python are asked in this process, which has PyTorch loaded."""
    if name in IN_PYTHON:
        return importlib.import_module(IN_PYTHON[name])._parser().format_help()
    return subprocess.check_output([COMMAND, *name.split(), "--help"], text=True)


def commands():
    return sorted({*re.findall(r"^  (\w+) ", help_of(""), re.MULTILINE), *IN_PYTHON})


def flags_of(name):
    return set(re.findall(r"^  (--?[a-z][a-z-]*)", help_of(name), re.MULTILINE)) - {"-h"}


class Command:
    """Works in a folder of its own, with a cache of its own."""

    def __init__(self, folder, with_gpus=False):
        self.folder = folder
        self.env = {**os.environ, "KERNFUSE_CACHE_DIR": str(folder / "cache")}
        if not with_gpus:  # Tests then go the same way on every machine.
            self.env["CUDA_VISIBLE_DEVICES"] = ""

    def __call__(self, *words, status=0, **options):
        result = subprocess.run(
            [COMMAND, *map(str, words)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
            **options,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def use_this_python(self):
        self.env["KERNFUSE_PYTHON"] = sys.executable
        self.env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))

    def report(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def error(self, *words, status=2):
        return self(*words, status=status).stderr

    def source(self, text):
        (self.folder / "f.kf").write_text(text)
        return "f.kf"
