import fault_cases
import pytest
from support import assert_same_run, compiled

CASES = [name.removeprefix("case_") for name in vars(fault_cases) if name.startswith("case_")]


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("name", CASES)
def test_fault_case(name, device):
    case = getattr(fault_cases, f"case_{name}")
    (f, calls), (_, eager_calls) = case(), case()
    ours = compiled(f, device)
    for args, eager_args in zip(calls, eager_calls, strict=True):
        report = assert_same_run(f, ours, args, eager_args)
        assert report.programs and not report.fallbacks
