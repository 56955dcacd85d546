import os
import zlib

import pytest
import torch
from command import ROOT
from cuda_tools import require
from kernel_support import load  # noqa: F401
from without_f64 import pytest_runtest_call  # noqa: F401

# Without --device, every test runs on the CPU, and this share of the conformance suite elsewhere.
CONFORMANCE = "test_functions test_core_problems test_updates test_fault_cases test_load"
CONFORMANCE += " test_ordered test_random"
CONFORMANCE += " test_kernels test_kernel_vectors test_kernel_tiles"
SHARES = {"sim": 1, "sim+cuda": 0.1, "fibers:gfx942": 0.02, "fibers:apple7": 0.02, "opencl": 0.01}
SHARES["cpu+cc"] = 0

os.environ["KERNFUSE_TEST_FIBERS"] = str(ROOT / "tests/fibers/compile")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="a kernfuse device for all tests, or DEVICE+CODEGEN; may be repeated",
    )


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" not in metafunc.fixturenames or any("device" in mark.args[0] for mark in marks):
        return
    others = list(SHARES) if metafunc.module.__name__ in CONFORMANCE.split() else []
    devices = metafunc.config.getoption("--device") or ["cpu", *others]
    metafunc.parametrize("device", devices, indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_sampled(item):
        device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        if item.get_closest_marker("everywhere"):
            return True
        return zlib.crc32(item.name.encode()) % 100 < 100 * SHARES.get(device, 1)

    if not config.getoption("--device"):
        items[:] = filter(is_sampled, items)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNFUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def library(monkeypatch):
    """Leaves products to PyTorch unless `strict` is set, whatever the CPU."""
    monkeypatch.setattr("kernfuse._torch.products._ours_is_faster", lambda *_: False)


@pytest.fixture
def device(request, monkeypatch):
    name, _, codegen = request.param.partition("+")
    if codegen:
        monkeypatch.setenv("KERNFUSE_CODEGEN", codegen)
    if codegen == "cuda":
        require("nvcc")  # NVRTC lies beside it.
    if name.startswith("fibers"):
        require("clang-19")
    return name
