"""What the simulator's tests share."""

import importlib.util
import os
import shutil

import pytest
from command import ROOT

CUDA = ROOT / "tests" / "cuda"


def require(tool):
    """Skips the test without `tool`, except in CI, where nothing may go untested."""
    if shutil.which(tool) if tool == "nvcc" else importlib.util.find_spec(tool):
        return
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{tool} is not installed")
