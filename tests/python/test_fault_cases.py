import fault_cases
import pytest
from support import assert_same_run, compiled

CASES = [name.removeprefix("case_") for name in vars(fault_cases) if name.startswith("case_")]

# The ops that kernfuse lacks. Every other case runs under `strict`.
LEFT_TO_PYTORCH = {
    "reductions_of_zero_dim_tensors": {"cumsum"},
    "duplicate_indices_accumulate_before_read": {"index_add", "index_put"},
    "cumsum_of_computed_mask": {"cumsum"},
}


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("name", CASES)
def test_fault_case(name, device):
    case = getattr(fault_cases, f"case_{name}")
    (f, calls), (_, eager_calls) = case(), case()
    ours = compiled(f, device, strict=name not in LEFT_TO_PYTORCH)
    for args, eager_args in zip(calls, eager_calls, strict=True):
        report = assert_same_run(f, ours, args, eager_args)
        assert report.programs
        left = {fallback.op.split(".")[1] for fallback in report.fallbacks}
        assert left == LEFT_TO_PYTORCH.get(name, set())
