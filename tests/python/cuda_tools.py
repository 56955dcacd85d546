"""What the tests of the simulator and of GPUs share."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from command import COMMAND, ROOT

CUDA = ROOT / "tests" / "cuda"
STAND_IN = Path(os.environ.get("KERNFUSE_STAND_IN", COMMAND.parent / "tests" / "c" / "stand_in"))


def require(tool):
    """Skips the test without `tool`, except in CI, where nothing may go untested."""
    if shutil.which(tool) or importlib.util.find_spec(tool):
        return
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{tool} is not installed")


def stand_in():
    """The stand-in for NVIDIA's driver, which is built with the C tests."""
    if not (STAND_IN / "libcuda.so.1").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("build cuda_stand_in")
    return STAND_IN / "libcuda.so.1"


def or_hardware(device):
    """scripts/gpu-check names a GPU here, to run the tests that were written for `sim`."""
    return os.environ.get("KERNFUSE_TEST_GPU", device) if device == "sim" else device
