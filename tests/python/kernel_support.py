"""What the tests of hand-written kernels share."""

import kernfuse
import pytest
import torch

DTYPES = {
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": torch.bfloat16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "bool": torch.bool,
}


@pytest.fixture
def load(tmp_path, device):
    """Turns text into a callable for the device under test."""

    def from_text(text, fn=None, device=device):
        (tmp_path / "k.kf").write_text(text)
        return kernfuse.load(tmp_path / "k.kf", fn=fn, device=device)

    return from_text


def assert_equal(got, wanted, what=""):
    wanted = torch.as_tensor(wanted).to(got.dtype).expand(got.shape)
    if got.dtype.itemsize == 1:
        got, wanted = got.view(torch.uint8), wanted.contiguous().view(torch.uint8)
    torch.testing.assert_close(
        got, wanted, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{what}: {text}"
    )
