"""Writing a file so that it is either as it was or complete."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from pathlib import Path

from kernfuse._errors import BadInputError, Error, NoResourcesError

_MISTAKES = errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EACCES


def write_failure(path: object, error: OSError) -> Error:
    """A wrong path is the caller's mistake, and a full disk is not."""
    kind = BadInputError if error.errno in _MISTAKES else NoResourcesError
    return kind(f"{path}: {error.strerror}")


def replace_file(path: str | os.PathLike[str], contents: bytes) -> None:
    """Links and permissions stay as they were."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise BadInputError(f"{path}: it is not a file")
    part = target.with_name(f"kernfuse-{secrets.token_hex(8)}.part")
    try:
        with open(part, "xb") as file:
            if target.exists():
                shutil.copymode(target, part)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        part.replace(target)
    except OSError as error:
        raise write_failure(path, error) from None
    finally:
        if part.exists():
            part.unlink()
