"""A tensor-kernel compiler. `torch.compile(f, backend="kernfuse")` needs no import."""

from kernfuse import _native
from kernfuse._check import check
from kernfuse._cuda import synchronize
from kernfuse._errors import Error
from kernfuse._export import export
from kernfuse._jit import jit
from kernfuse._load import load
from kernfuse._report import explain

__all__ = ["Error", "check", "explain", "export", "jit", "load", "synchronize"]
__version__ = _native.version
