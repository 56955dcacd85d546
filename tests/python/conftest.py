import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the kernfuse device that the tests run on")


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
def device(request):
    return request.config.getoption("--device")
