"""Runs the built `kernfuse` command."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
COMMAND = Path(os.environ.get("KERNFUSE_COMMAND", ROOT / "build" / "kernfuse")).resolve()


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

    def report(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def error(self, *words, status=2):
        return self(*words, status=status).stderr

    def source(self, text):
        (self.folder / "f.kf").write_text(text)
        return "f.kf"
