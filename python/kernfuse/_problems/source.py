"""Reading a problem's files, and running its Python."""

from __future__ import annotations

import io
import json
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from kernfuse._errors import BadInputError, UnsupportedError

_MOST_BYTES = 2 << 30
_UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|(\0[^\0]){2}|([^\0]\0){2}")
_MARK = "\ufeff"  # Files that were joined, or put into JSON, keep their byte order marks.
_REQUIRED = object()
_KINDS = {dict: "an object", list: "a list", str: "text", int: "an integer", bool: "true or false"}


def read_text(path: Path) -> str:
    if "\0" in str(path):
        raise BadInputError(f"cannot read {str(path)!r}: a path cannot hold a NUL")
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > _MOST_BYTES:
                raise UnsupportedError(f"{path}: a file may have at most {_MOST_BYTES} bytes")
            if _UTF16.match(file.peek(4)):
                raise BadInputError(f"{path}: the text is UTF-16: save it as UTF-8")
            with io.TextIOWrapper(file, "utf-8-sig") as text:
                return text.read()
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{path}:{line}: the text is not UTF-8: save it as that") from None


def parse_json(text: str, path: Path | str, line: int = 0) -> Any:
    try:
        return json.loads(text.removeprefix(_MARK))
    except json.JSONDecodeError as error:
        raise BadInputError(f"{path}:{line or error.lineno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        flaw = "has too long a number" if isinstance(error, ValueError) else "is nested too deeply"
        raise BadInputError(f"{path}{f':{line}' if line else ''}: its JSON {flaw}") from None


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line that is not blank, with its place."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.removeprefix(_MARK).strip():
            yield f"{path}:{number}", parse_json(line, path, number)


def member(holder: Any, key: str, kind: Any, where: object, default: Any = _REQUIRED) -> Any:
    """A field of a JSON object. `kind` is its type, where float stands for any number."""
    if not isinstance(holder, dict):
        raise BadInputError(f"{where}: an object with '{key}' is expected")
    value = holder.get(key)
    if value is None and default is not _REQUIRED:
        return default
    if type(value) not in ((bool, int, float) if kind is float else (kind,)):
        raise BadInputError(f"{where}: '{key}' must be {_KINDS.get(kind, 'a number')}")
    return value


def line_in(error: BaseException, name: str) -> int | None:
    """The innermost line of the source called `name` that led to `error`."""
    if isinstance(error, SyntaxError) and error.filename == name:
        return error.lineno
    frames = traceback.walk_tb(error.__traceback__)
    return next((n for f, n in reversed(list(frames)) if f.f_code.co_filename == name), None)


def described(error: BaseException, name: str) -> str:
    line = line_in(error, name)
    message = error.msg if isinstance(error, SyntaxError) else error
    return f"{name}{f':{line}' if line else ''}: {type(error).__name__}: {message}"


def run_source(source: str, name: str, start: dict[str, Any] | None = None) -> dict[str, Any]:
    """Runs Python as a module whose lines tracebacks and `inspect` can show. Returns its names."""
    source = source.removeprefix(_MARK)
    module = ModuleType(f"kernfuse_source_{abs(hash(name))}")
    vars(module).update({k: v for k, v in (start or {}).items() if not k.startswith("__")})
    module.__file__ = name
    sys.modules[module.__name__] = module
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return vars(module)


def run_problem_source(source: str, name: str, needs: list[str]) -> dict[str, Any]:
    try:
        names = run_source(source, name)
    except (Exception, SystemExit) as error:
        raise BadInputError(described(error, name)) from error
    for needed in needs:
        if not callable(names.get(needed)):
            raise BadInputError(f"{name}: it does not define '{needed}'")
    return names
