"""Writing a file so that it is either as it was or complete."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from kernfuse._errors import BadInputError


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
        raise BadInputError(f"{path}: {error.strerror}") from None
    finally:
        if part.exists():
            part.unlink()
