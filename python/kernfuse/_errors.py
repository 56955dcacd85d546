"""The library's statuses as exceptions. Each is also the built-in one that callers would catch."""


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


_BY_STATUS: dict[int, type[Error]] = {1: IndexFaultError, 2: BadInputError, 3: UnsupportedError}


def make_error(status: int, message: str) -> Error:
    kind = _BY_STATUS.get(status, Error)
    if kind is IndexFaultError and "division" in message:
        kind = DivisionFaultError
    return kind(message)
