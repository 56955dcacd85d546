"""The options of `torch.compile` and `jit`."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch.fx import Graph

from kernfuse._errors import BadInputError, UnsupportedError
from kernfuse._torch.builder import Builder
from kernfuse._torch.symbols import Symbols

_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class Settings(NamedTuple):
    strict: bool = False
    device: str = "cpu"  # for CPU tensors
    mode: str = "default"

    @property
    def replays(self) -> bool:
        return self.mode in ("reduce-overhead", "max-autotune")

    @property
    def tunes(self) -> bool:
        return self.mode.startswith("max-autotune")

    @property
    def uses_libraries(self) -> bool:
        """A library's call would cut in two the CUDA graph that is replayed."""
        return not self.strict and not self.replays


def checked(options: dict[str, Any]) -> Settings:
    defaults = Settings()._asdict()
    for name, value in options.items():
        if name not in defaults:
            raise BadInputError(f"kernfuse has no option '{name}': it has {', '.join(defaults)}")
        kind = type(defaults[name])
        if not isinstance(value, kind):
            raise BadInputError(f"the option '{name}' must be a {kind.__name__}, not {value!r}")
    settings = Settings(**options)
    if settings.mode not in _MODES:
        raise UnsupportedError(
            f"kernfuse has no mode '{settings.mode}': it has {', '.join(_MODES)}"
        )
    if settings.device != defaults["device"]:
        check_set_up(settings)
    return settings


def check_set_up(settings: Settings) -> None:
    """Raises what would stop any program: a missing device, or tuning records that are too new."""
    Builder(Symbols(Graph())).compile(settings.device)
