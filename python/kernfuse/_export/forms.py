"""A PyTorch function as graphs with open sizes. One trace is a form: Python that branches on a size
or on a number needs several, and a call takes the first that accepts it."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch.overrides import TorchFunctionMode

from kernfuse import _native
from kernfuse._errors import BadInputError, UnsupportedError
from kernfuse._export.alike import computes_alike
from kernfuse._torch.builder import dtype_code
from kernfuse._torch.record import is_users
from kernfuse._torch.space import Space
from kernfuse._torch.symbols import expression
from kernfuse._torch.trace import SEED, Parameter, Traced, trace

MOST_FORMS = 64
_FAR_SIZES = (2, 65536)


class Case(NamedTuple):
    sizes: Mapping[str, int]
    numbers: Mapping[str, Any]


@dataclass
class Signature:
    function: Callable[..., Any]
    dtypes: dict[str, torch.dtype]  # by argument
    shapes: Callable[[Mapping[str, Any]], list[Any]]  # from sizes; None for a number
    keeps: Callable[[Parameter], bool]  # which other tensors stay parameters
    seeded: bool = True  # it may draw random numbers


@dataclass
class Form:
    signature: Signature
    traced: Traced
    case: Case  # that it was traced for
    sizes: dict[str, Any]  # ints or SymInts
    pinned: set[str]  # numbers that must be the case's
    reached: list[torch.Tensor]  # the tensors that it was not given, in the order of their use
    branches: set[Any]  # the tests of open sizes that the function's own Python made
    calls: list[Case] = field(default_factory=list)

    def open_sizes(self) -> list[str]:
        return [name for name, size in self.sizes.items() if not isinstance(expression(size), int)]

    def sizes_like(self, name: str) -> list[str]:
        """Those that tracing found to be equal to it."""
        size = expression(self.sizes[name])
        return [other for other in self.sizes if expression(self.sizes[other]) == size]

    def name_of(self, parameter: Parameter) -> str:
        at = parameter.position
        return parameter.name if at is None else list(self.signature.dtypes)[at]

    def examples(self, case: Case, weights: bool = False) -> tuple[Any, ...]:
        """One for each parameter. Tensors have no data, but for weights on request."""
        shapes = self.signature.shapes(case.sizes)
        sizes = {SEED: 0.0, **case.sizes, **case.numbers}
        for label, shape in zip(self.signature.dtypes, shapes, strict=True):
            sizes |= {f"{label}.shape[{dim}]": size for dim, size in enumerate(shape or ())}

        def example(p: Parameter) -> Any:
            if not isinstance(p.value, torch.Tensor):
                value = sizes[self.name_of(p)]
                return int(value) if isinstance(value, bool) else value
            if weights and p.position is None:
                return p.value.detach().cpu().contiguous()
            shape = tuple(p.value.shape if p.position is None else shapes[p.position])
            return dtype_code(p.value.dtype), shape, torch.empty(shape, device="meta").stride()

        return tuple(map(example, self.traced.parameters))

    def output_shapes(self, case: Case) -> list[list[int]] | None:
        """None if it does not accept the case."""
        if any(case.numbers[name] != self.case.numbers[name] for name in self.pinned):
            return None
        try:
            return _native.output_shapes(self.traced.builder.graph, self.examples(case))
        except BadInputError:
            return None

    def accepts(self, case: Case) -> bool:
        return self.output_shapes(case) is not None


def _max_pool1d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """PyTorch's own would fix every size of its input."""

    def pair(first: int, value: Any) -> list[int]:
        return [first, value if isinstance(value, int) else value[0]]

    window = (
        pair(1, kernel_size),
        pair(1, stride or kernel_size),
        pair(0, padding),
        pair(1, dilation),
    )
    return torch.max_pool2d(input.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


class _OnHost(TorchFunctionMode):
    """A reference may name the GPU that it expects. It is traced on the CPU all the same."""

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(arg: Any) -> Any:
            is_gpu = isinstance(arg, (str, torch.device)) and str(arg).partition(":")[0] == "cuda"
            return "cpu" if is_gpu else arg

        if f is torch.Tensor.cuda:
            return args[0]
        if getattr(f, "__name__", "") == "max_pool1d":
            return _max_pool1d(*args, **(kwargs or {}))
        return f(*map(moved, args), **{key: moved(arg) for key, arg in (kwargs or {}).items()})


@contextmanager
def _quietly() -> Iterator[None]:
    """Sizes are tried that a function may refuse, and PyTorch would log each refusal."""
    log = logging.getLogger("torch._subclasses.fake_tensor")
    with warnings.catch_warnings(), mock.patch.object(log, "disabled", True):
        warnings.simplefilter("ignore")
        yield


def _branches(space: Space) -> set[Any]:
    names = {symbol: sympy.Symbol(name) for symbol, name in space.names.items()}
    return {
        guard.expr.xreplace(names)
        for guard in space.environment.guards
        if (filename := getattr(guard.sloc.framework_loc, "filename", "")) and is_users(filename)
    }


def _traced(signature: Signature, case: Case, fixed: set[str], pinned: set[str]) -> Form:
    space, numbers = Space(), case.numbers
    sizes = {n: size if n in fixed else space.size(n, size) for n, size in case.sizes.items()}
    args = {
        name: space.number(numbers[name]) if shape is None else space.tensor(shape, dtype)
        for (name, dtype), shape in zip(
            signature.dtypes.items(), signature.shapes(sizes), strict=True
        )
    }

    def called(*given: Any) -> Any:
        values = (numbers[n] if n in pinned else arg for n, arg in zip(args, given, strict=True))
        with _OnHost():
            return signature.function(*values)

    def keeps(parameter: Parameter) -> bool:
        reached.append(parameter.value)
        return signature.keeps(parameter)

    reached: list[torch.Tensor] = []
    owner = getattr(signature.function, "__self__", signature.function)
    called.__self__ = owner  # type: ignore[attr-defined]
    with _quietly():
        traced = trace(called, list(args.values()), space, keeps, list(args), signature.seeded)
    lost = {n for n in numbers if n in traced.unmet or not args[n].node.expr.free_symbols}
    if lost - pinned:
        return _traced(signature, case, fixed, pinned | lost)
    if unmet := traced.unmet - pinned:
        more = unmet & set(sizes) or set(sizes)
        if more <= fixed:
            raise UnsupportedError(f"the function depends on {sorted(unmet)} in too complex a way")
        return _traced(signature, case, fixed | more, pinned)
    return Form(signature, traced, case, sizes, pinned, reached, _branches(space))


def form_for(signature: Signature, case: Case, fixed: set[str]) -> Form:
    """Numbers stay open unless the function looks at their values or their types."""
    flags = {name for name, value in case.numbers.items() if isinstance(value, bool)}
    plain = _traced(signature, case, fixed, set(case.numbers))
    if flags != set(case.numbers):
        with suppress(Exception):  # Python refuses a symbolic number in all kinds of ways.
            if computes_alike(form := _traced(signature, case, fixed, flags), plain):
                return form
    return plain


def open_form_for(signature: Signature, case: Case) -> Form:
    """PyTorch takes a size of 0 or 1 for a constant, so those are tried as 2 first."""
    if any(size < 2 for size in case.sizes.values()):
        with suppress(Exception):
            larger = Case({name: max(size, 2) for name, size in case.sizes.items()}, case.numbers)
            if (form := form_for(signature, larger, set())).accepts(case):
                return form
    return form_for(signature, case, set())


def _with(case: Case, names: Sequence[str], size: int) -> Case:
    return Case({**case.sizes, **dict.fromkeys(names, size)}, case.numbers)


def stands_for(form: Form, other: Form) -> bool:
    """At all sizes: the other trace neither does something else, nor asks anything more."""
    return other.branches <= form.branches and computes_alike(form, other)


def forms_for_ones(form: Form, cases: Sequence[Case]) -> list[Form]:
    """Tracing takes an open size not to be 1, without a guard. These are the forms for sizes of 1
    where the function then does something else, those with the most such sizes first. The form
    itself then refuses them."""
    names = form.open_sizes()
    patterns = {tuple(form.sizes_like(name)) for name in names} | {tuple(names)}
    patterns |= {tuple(name for name in names if case.sizes[name] == 1) for case in cases}
    found: list[tuple[tuple[str, ...], Form]] = []
    for pattern in sorted(patterns - {()}, key=lambda pattern: (len(pattern), pattern)):
        case = _with(form.case, pattern, 1)
        try:
            other = _traced(form.signature, case, set(case.sizes) - set(names), form.pinned)
        except Exception:  # The function itself refuses these sizes.
            continue
        is_hidden = any(set(fewer) < set(pattern) for fewer, _ in found)  # by that one's form
        if (
            is_hidden
            or form.output_shapes(case) != other.output_shapes(case)
            or not stands_for(form, other)
        ):
            found.append((pattern, other))
    for pattern, _ in found:
        margin = sum(expression(form.sizes[name]) - 1 for name in pattern) - 1
        why = f"the function takes another way where {' and '.join(pattern)} is 1"
        form.traced.builder.require(margin, why)
    return [other for _, other in reversed(found)]


def _further_cases(form: Form) -> Iterator[Case]:
    """Where the function may well take another branch."""
    for name in form.open_sizes():
        yield from (_with(form.case, form.sizes_like(name), size) for size in _FAR_SIZES)
    for name, value in form.case.numbers.items():
        if isinstance(value, bool):
            yield Case(form.case.sizes, {**form.case.numbers, name: not value})


def forms_for(signature: Signature, cases: Sequence[Case]) -> list[Form]:
    """Enough for every case, each of which is among the `calls` of the form that takes it."""
    forms: list[Form] = []
    for case in sorted(cases, key=lambda case: -min(case.sizes.values(), default=0)):
        if not any(form.accepts(case) for form in forms):
            if len(forms) == MOST_FORMS:
                raise UnsupportedError(f"its workloads need more than {MOST_FORMS} traces")
            forms.append(open_form_for(signature, case))
    for case in _further_cases(forms[0]):
        if not any(form.accepts(case) for form in forms):
            with suppress(Exception):  # The function itself may refuse these.
                forms.append(form_for(signature, case, set()))
    forms = [each for form in forms for each in (*forms_for_ones(form, cases), form)]
    for case in cases:
        if not any(form.accepts(case) for form in forms):  # a branch that only a size of 1 reaches
            forms.append(form_for(signature, case, set(case.sizes)))
        next(form for form in forms if form.accepts(case)).calls.append(case)
    return forms
