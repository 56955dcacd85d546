"""Metal has no f64. Expressions that name it are left out there, and its tests are refused."""

import re

import pytest

# Dynamo passes a float that changes as an f64 tensor.
OF_F64 = re.compile(r"\[.*(f64|float64)|test_python_floats_become_inputs")


def lacks_f64(device):
    return "apple" in device


def runnable(expressions, device):
    return [text for text in expressions if not (lacks_f64(device) and "f64" in text)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as error:
        if OF_F64.search(item.name) and "Metal has no f64" in str(error):
            pytest.skip("refused, since Metal has no f64")
        raise
