"""The library's statuses as exceptions. Each is also the built-in one that callers would catch."""

from typing import Any


class Error(RuntimeError):
    """Anything that kernfuse refuses or fails to do."""

    __module__ = "kernfuse"


class IndexFaultError(Error, IndexError):
    pass


class DivisionFaultError(Error, ZeroDivisionError):
    pass


class BadInputError(Error, ValueError):
    pass


class UnsupportedError(Error, NotImplementedError):
    pass


class NoResourcesError(Error):
    pass


class CheckError(Error, AssertionError):
    """A candidate failed `kernfuse.check`."""

    report: dict[str, Any]
    inputs: tuple[Any, ...]


_FAULT = 1
_BY_STATUS: dict[int, type[Error]] = {2: BadInputError, 3: UnsupportedError, 4: NoResourcesError}


def make_error(status: int, message: str) -> Error:
    # What the simulator finds in a kernel is no mistake in the caller's indices.
    if status == _FAULT and "division by zero" in message:
        return DivisionFaultError(message)
    if status == _FAULT and "index is out of range" in message:
        return IndexFaultError(message)
    return _BY_STATUS.get(status, Error)(message)
