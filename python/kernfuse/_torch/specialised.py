"""A function traced and compiled for one signature, with what must still hold to reuse it."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import GlobalStateGuard, TensorGuards
from torch._functorch.aot_autograd import aot_module_simplified
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils import _pytree as pytree

from kernfuse._errors import UnsupportedError
from kernfuse._torch.capture import Capture
from kernfuse._torch.inference import Recorded
from kernfuse._torch.overlap import check_apart
from kernfuse._torch.record import SYMBOLIC, Recorder, is_traced
from kernfuse._torch.settings import Settings
from kernfuse._torch.space import Space
from kernfuse._torch.training import aot_arguments, backward_without_autocast

_COMPUTED = (torch.Tensor, *SYMBOLIC)
_CONSTANTS = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    enum.Enum,
    torch.dtype,
    torch.device,
)


def _guards(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    sizes: Any = [list(tensor.shape) for tensor in tensors]
    strides: Any = [list(tensor.stride()) for tensor in tensors]
    return TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def _modes() -> list[Any]:
    """The default device is one of them."""
    modes = _get_current_function_mode_stack()
    return [(type(mode), getattr(mode, "device", None)) for mode in modes]


def _rebuilder(leaves: list[Any], structure: Any) -> Callable[[Sequence[Any]], Any]:
    """From a program's outputs to what the function returned."""
    computed = [isinstance(leaf, _COMPUTED) for leaf in leaves]
    for leaf in leaves:
        if not isinstance(leaf, (*_COMPUTED, *_CONSTANTS, torch.Size)):
            raise UnsupportedError(
                f"the function returns a {type(leaf).__name__}, which is no tensor, container or "
                "constant: leave it out, or register its class with torch.utils._pytree"
            )
    if all(computed) and structure.is_leaf():
        return operator.itemgetter(0)
    if all(computed) and structure == pytree.tree_structure(tuple(leaves)):
        return tuple
    kept = [None if made else leaf for leaf, made in zip(leaves, computed, strict=True)]

    def rebuild(outputs: Sequence[Any]) -> Any:
        rest = iter(outputs)
        filled = [next(rest) if made else x for x, made in zip(kept, computed, strict=True)]
        return pytree.tree_unflatten(filled, structure)

    return rebuild


def _check_gradients_arrive(results: Sequence[Any]) -> None:
    """No mode sees the arguments of an autograd.Function, so a real tensor may have got by."""
    pending, seen = [getattr(result, "grad_fn", None) for result in results], set()
    while pending:
        if (step := pending.pop()) is None or step in seen:
            continue
        seen.add(step)
        pending += [earlier for earlier, _ in step.next_functions]
        if hasattr(step, "variable") and not is_traced(step.variable):
            raise UnsupportedError(
                "an autograd.Function is given a tensor that needs a gradient, and is neither an "
                "argument nor in a module: pass it as an argument"
            )


class Specialised:
    rebuild: Callable[[Sequence[Any]], Any]

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, settings: Settings
    ) -> None:
        leaves, structure = pytree.tree_flatten((args, kwargs))
        given = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

        def call(capture: Capture, stand_ins: Sequence[Any]) -> list[Any]:
            rest = iter(stand_ins)
            filled = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            results, shape = capture.call(function, *pytree.tree_unflatten(filled, structure))
            self.rebuild = _rebuilder(results, shape)
            computed = [result for result in results if isinstance(result, _COMPUTED)]
            self._returned = len(computed)
            return computed + capture.assigned

        if forward_ad._current_level >= 0:
            raise UnsupportedError("jit has no forward-mode gradients")
        recorder, capture = _record(call, given)
        self._found, self._updated = capture.tensors, set(recorder.updated)
        tensors = given + self._found
        self._state, self._modes = capture.state, _modes()
        self._same_modules = self._state.guard() if self._state.modules else None
        self.arity, self.same_tensors = len(tensors), _guards(tensors)
        self._each = [_guards([tensor]) for tensor in tensors]
        self.same_switches = GlobalStateGuard().check
        self.is_quick = False
        self._function: Callable[..., Any]
        if recorder.needs_aot:
            self._function = self._through_aot(call, tensors, settings)
            return
        allocates = any(_takes_default_device(node) for node in recorder.graph.nodes)
        self._function = recorded = Recorded(recorder, settings)
        if recorded.schedule.fixed_call:
            self.fixed_call = recorded.schedule.fixed_call
            self.is_quick = not (self._found or self._same_modules or allocates)

    def _same_with_repeats(self, tensors: list[torch.Tensor]) -> bool:
        """PyTorch's guard refuses a tensor that comes twice."""
        repeats = len(set(map(id, tensors))) < len(tensors)
        return repeats and all(same(x) for same, x in zip(self._each, tensors, strict=True))

    def accepts(self, given: list[torch.Tensor]) -> bool:
        tensors = given + self._found
        return (
            (self.same_tensors(*tensors) or self._same_with_repeats(tensors))
            and self.same_switches()
            and forward_ad._current_level < 0
            and self._modes == _modes()
            and (not self._same_modules or self._same_modules())
        )

    def run(self, given: list[torch.Tensor]) -> Any:
        tensors = given + self._found
        if self._updated:
            check_apart(tensors, self._updated)
        outputs = self._function(*tensors)
        if self._state.assigns:
            self._state.assign(outputs[self._returned :])
            outputs = outputs[: self._returned]
        return self.rebuild(outputs)

    def _through_aot(
        self, call: Callable[..., list[Any]], tensors: list[torch.Tensor], settings: Settings
    ) -> Any:
        count, space = len(tensors) - len(self._found), Space()

        def forward(*inputs: Any) -> list[Any]:
            stand_ins = dict(zip(map(id, self._found), inputs[count:], strict=True))
            self._state.lend(stand_ins)  # An autograd.Function takes its arguments unseen.
            capture = Capture(lambda tensor: _stand_in(stand_ins, tensor), state=self._state)
            results = call(capture, inputs[:count])
            _check_gradients_arrive(results)
            return results

        fakes = [space.like(tensor).requires_grad_(tensor.requires_grad) for tensor in tensors]
        with space.mode:
            fakes = [x if t.is_leaf else x.clone() for x, t in zip(fakes, tensors, strict=True)]
        module = torch.nn.Module()
        module.forward = forward
        with backward_without_autocast():
            return aot_module_simplified(module, fakes, **aot_arguments(settings))  # type: ignore[arg-type]


def _takes_default_device(node: torch.fx.Node) -> bool:
    return node.op == "get_attr" or ("device" in node.kwargs and not node.all_input_nodes)


def _stand_in(stand_ins: dict[int, torch.Tensor], tensor: torch.Tensor) -> torch.Tensor:
    if id(tensor) not in stand_ins:
        raise UnsupportedError("the function uses other tensors each time that it is called")
    return stand_ins[id(tensor)]


def _record(call: Callable[..., list[Any]], given: list[torch.Tensor]) -> tuple[Recorder, Capture]:
    space = Space()
    recorder, gradients = Recorder(space.mode), torch.is_grad_enabled()

    def stand_in(tensor: torch.Tensor) -> Any:
        fake = recorder.unseen(space.like, tensor)
        if gradients and tensor.requires_grad and not tensor.is_leaf:  # It may be updated.
            recorder.needs_aot = "an input has a history"
        return recorder.add_input(fake, tensor.requires_grad and tensor.is_leaf)

    capture = Capture(stand_in, recorder.apply)
    with torch.inference_mode(False), torch.set_grad_enabled(gradients), recorder.running():
        results = call(capture, list(map(stand_in, given)))
        sign = "requires_grad" if gradients else "grad_fn"  # The function may enable them itself.
        if any(getattr(result, sign, None) for result in results):
            recorder.needs_aot = "a result has a gradient"
        recorder.finish(results)
    return recorder, capture
