"""The parts of the `kernfuse` command that need PyTorch. The C program hands over to this one."""

from __future__ import annotations

import importlib
import importlib.util
import io
import sys

from kernfuse._errors import BadInputError, Error

_MODULES = {"solve": "kernfuse._solve.command", "check": "kernfuse._judge.command"}


def main(words: list[str]) -> int:
    try:
        if importlib.util.find_spec("torch") is None:
            raise Error(f"'{words[0]}' needs PyTorch here: pip install 'kernfuse[torch]'")
        # As in the C program, asking for help wins, even in the place of a flag's value.
        rest = ["--help"] if {"-h", "--help"} & set(words) else words[1:]
        status: int = importlib.import_module(_MODULES[words[0]]).main(rest)
        return status
    except Error as error:
        print(f"kernfuse: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInputError) else 3
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):  # A path or a name may not be in its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))
