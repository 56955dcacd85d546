"""A submission at one shape: its calls, and what each must satisfy."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernfuse._judge import compare, machine, values
from kernfuse._judge.compare import Elements, as_numbers
from kernfuse._judge.devices import Call, Device, Effort
from kernfuse._judge.expected import Expected
from kernfuse._judge.simulated import readable
from kernfuse._judge.tasks import ModelNew, SolTask, Solution, Task
from kernfuse._judge.values import OWN, REPEATED, Variation
from kernfuse._judge.verdict import Finding

_MOST_SCANNED = 1 << 25  # elements, whose states are all looked at
_MARGIN = 1.25  # on the work that a launch is estimated to take
_EVIDENT_SHORTFALL = 0.1  # A few blocks outside the sample could make up for less.


class Shortfall(NamedTuple):
    """Of a grid that seems too small to write all of an output."""

    share: float
    may_be_zeros: bool  # what it leaves out, which an output that starts as zeros does not need
    explanation: str


class Trial:
    def __init__(
        self,
        task: Task,
        submission: ModelNew | Solution,
        device: Device,
        effort: Effort,
        store: Path | None,
    ):
        self.task, self._submission, self._device = task, submission, device
        self._effort, self._store = effort, store
        self.coverage: dict[str, Any] = {"shape": task.label, "cases": 0}
        self.benchmark: str | None = None
        self.kernels: tuple[str, ...] = ()
        self.checked: set[str] = set()  # those of them that ran in a case that was compared
        self.cost = 0.0  # of one case
        self.was_too_long = False  # a block alone was beyond the effort
        self.shortfall: Shortfall | None = None  # one that is too slight to decide alone
        self._inputs: list[Any] | None = None
        self._function: Any = None

    @property
    def compared(self) -> int:
        return int(self.coverage.get("elements_compared", 0))

    def start(self, checked: Collection[str] = ()) -> None:
        """The benchmark's own first case. Kernels that are `checked` are not worth more effort."""
        with self._device.own_time("preparing the reference"):
            given = self.task.inputs(OWN)
            self._expected = Expected(self.task, given, self._device.reference_on, self._store)
        self._function = self._submission.function(self.task, OWN)
        call = self._case(OWN, given)
        self.kernels = tuple(launch["kernel"] for launch in call.launches or ())
        has_gap = not self.compared and not all(kernel in checked for kernel in self.kernels)
        if has_gap and (effort := self._greater_effort(call.launches or [])):
            self._effort, self.coverage["cases"] = effort, 0
            self._restart(OWN)
            call = self._case(OWN, given)
        if self.compared:
            self.checked = {x["kernel"] for x in call.launches or () if x.get("ran", 1)}

    def _greater_effort(self, launches: list[dict[str, Any]]) -> Effort | None:
        """A later kernel may need more of an earlier one than a sample has. This pays for all of
        each launch, or else for its first blocks, which mostly make the output's first slice."""
        measured = [x for x in launches if x.get("ran")]
        if not measured or all(x["ran"] == x["blocks"] for x in launches):
            return None
        heaviest = max(measured, key=whole_work)
        blocks, each = heaviest["blocks"], _MARGIN * heaviest["work"] / heaviest["ran"]
        if blocks * each > self._effort.block:
            blocks /= self._expected.slices
            if len(launches) < 2 or blocks < 1:
                return None
        needed = max(int((blocks + 1) * each), self._effort.launch)
        if needed > self._effort.block:
            return None
        return self._effort._replace(launch=needed, call=4 * needed, from_start=True)

    def vary(self, budget: float) -> None:
        """As many further cases as the budget pays for, and at least one."""
        count = max(1, int(budget / max(self.cost, 1))) if self.compared else 0
        again = None
        if count > len(values.FURTHER):
            if self._inputs is None:
                self._case(OWN)
            again = self._case(REPEATED)
        for variation in values.FURTHER[:count]:
            fresh = self._case(variation)
            compared = variation.keeps_ends and again and again.launches and fresh.launches
            if compared and again and len(again.launches or ()) < len(fresh.launches or ()):
                raise _remembered("it launches fewer kernels when it is given the same values")
        if count and (function := self._submission.function(self.task, values.WEIGHTS)):
            self._function = function
            self._expected.restart()
            self._case(values.WEIGHTS)

    def time(self) -> None:
        outputs, products = self._expected.outputs, self._expected.products
        if times := self._device.timed(self._function, self._inputs or [], outputs, products):
            self.coverage |= times
            self._restart(OWN)

    def _restart(self, variation: Variation) -> None:
        """After calls that a reference with state cannot follow, both models start anew."""
        if self.task.has_state:
            self._function = self._submission.function(self.task, variation)
            self._expected.restart()

    def release(self) -> None:
        self._inputs = None

    def _case(self, variation: Variation, given: list[Any] | None = None) -> Call:
        device, drawn = self._device, OWN if variation is REPEATED else variation
        with device.own_time("making inputs"):
            given = given or self.task.inputs(drawn)
            old = None if self.task.has_state else self._inputs  # Its state may hold those.
            inputs = self._inputs = device.place(given, self.task.input_names, old)
        call = device.call(self._function, inputs, given, self._effort)
        if call.changed:
            self._inputs = None
        launches = call.launches or []
        self.was_too_long |= any(launch.get("too_long") for launch in launches)
        self.coverage["cases"] += 1
        self.cost = max(self.cost, call.cost)
        first = self.coverage["cases"] == 1
        if first and device.name == "sim":
            self.coverage["blocks"] = sum(launch["blocks"] for launch in launches)
            self.coverage["blocks_run"] = sum(launch["ran"] for launch in launches)
        try:
            try:
                with device.own_time("running the reference"):
                    if call.outputs is not None and variation is not REPEATED:
                        self._compare(drawn, given, call, first)
                    self._expected.advance(drawn, given)
            finally:
                self._check_conduct(call, first)
        except Finding as finding:
            if finding.verdict == "wrong" and call.refusal:
                raise Finding("fault", "bad-launch", readable(call.refusal)) from None
            finding.explanation = f"with {variation.name}, " * (not first) + str(finding)
            raise
        if call.outputs is None:
            self._restart(drawn)
        return call

    def _check_conduct(self, call: Call, first: bool) -> None:
        for i in set(call.changed) - self._expected.updated:
            name = "".join(self.task.input_names[i : i + 1]) or f"input {i}"
            raise Finding("wrong", "changed-input", f"it writes to its input {name}")
        has_work = any(x.numel() for x in self._expected.outputs)
        if call.launches != [] or call.outputs is None or not has_work:
            return
        if self.kernels:
            raise _remembered("it launches no kernel, though it did before")
        if self._submission.needs_a_kernel and first:
            raise self._device.build_failure or Finding(
                "wrong", "no-kernel", "it launches no kernel of its own"
            )

    def _check_form(self, outputs: list[Any]) -> None:
        wanted = self._expected.outputs
        if len(outputs) != len(wanted):
            raise Finding("wrong", "shape", f"it returns {len(outputs)} values for {len(wanted)}")
        for i, (got, like) in enumerate(zip(outputs, wanted, strict=True)):
            if type(got) not in (torch.Tensor, torch.nn.Parameter) or got.is_meta:
                said = f"{self._name(i)} is a {type(got).__name__}, not a plain tensor"
                raise Finding("wrong", "shape", said)
            if (got.shape, got.dtype) != (like.shape, like.dtype):
                found, must = (f"{x.dtype}{list(x.shape)}" for x in (got, like))
                raise Finding("wrong", "shape", f"{self._name(i)} is {found}, and must be {must}")

    def _name(self, i: int) -> str:
        return "".join(self.task.output_names[i : i + 1]) or f"output {i}"

    def _known_slices(self, outputs: list[torch.Tensor]) -> torch.Tensor | None:
        """Those along the reference's axis that have a known element; None for all."""
        found = []
        for got in outputs:
            states = machine.states_of(got)
            if states is None or not states.defined & states.unknown:
                return None
            small = got.numel() <= _MOST_SCANNED
            known = ~states.are_unknown() if small else machine.places_in(got) >= 0
            if not known.any():
                continue
            if not (split := self._expected.split):
                return None
            if small:
                known = known.movedim(split.axis, 0)
                found.append(known.reshape(len(known), -1).any(1).nonzero().view(-1))
            else:
                step = max(got.stride(split.axis), 1)
                found.append(machine.places_in(got) // step % got.shape[split.axis])
        return torch.cat([torch.empty(0, dtype=torch.int64), *found])

    def _compare(self, variation: Variation, given: list[Any], call: Call, first: bool) -> None:
        outputs, expected = call.outputs or [], self._expected
        self.benchmark = "fail" if first else self.benchmark
        self._check_form(outputs)
        self.benchmark = None if first else self.benchmark
        slices = self._known_slices(outputs)
        chunks = [] if slices is not None and not len(slices) else expected.choose(slices)
        if first:
            self.coverage["elements"] = sum(x.numel() for x in outputs)
            self.coverage["elements_compared"] = 0
            self.cost += 3 * expected.cost_of(chunks)
        if not chunks:
            return
        eager, exact = expected.values(variation, given, chunks)
        nearby: list[Any] = []

        def near() -> list[Any]:
            nearby[:] = nearby or expected.nearby(variation, given, chunks)
            return nearby

        findings = [
            self._compare_one(i, got.detach(), (eager[i], exact[i]), chunks, near, first)
            for i, got in enumerate(outputs)
        ]
        if finding := next(filter(None, findings), None):
            raise finding

    def _compare_one(
        self, i: int, whole: torch.Tensor, wanted: Any, chunks: list[int], near: Any, first: bool
    ) -> Finding | None:
        split, name, rule = self._expected.split, self._name(i), self.task.tolerance
        rows = self._expected.rows(chunks)

        def chosen(x: torch.Tensor) -> torch.Tensor:
            return x.index_select(split.axis, rows.to(x.device)) if split else x

        got, states, unwritten, places = chosen(whole), machine.states_of(whole), None, None
        if states:
            part = states._replace(codes=chosen(states.codes))
            known = ~part.are_unknown().reshape(-1)
            places = None if known.all() else known.nonzero().view(-1)
            unwritten = known & ~part.are_defined().reshape(-1)

        def flat(x: torch.Tensor) -> torch.Tensor:
            x = x.reshape(-1).to(wanted[0].device)
            return as_numbers(x if places is None else x[places])

        def element(at: int) -> str:
            at = at if places is None else int(places[at])
            index = [int(n) for n in torch.unravel_index(torch.tensor(at), got.shape)]
            if split:
                index[split.axis] = int(rows[index[split.axis]])
            return f"{index}"

        elements = Elements(flat(got), flat(wanted[0]), flat(wanted[1]))
        count, missing = len(elements.got), None if unwritten is None else flat(unwritten) > 0
        if first and count:
            self.coverage["elements_compared"] += compare.count_compared(elements)
            fresh = elements.got if missing is None else elements.got.masked_fill(missing, 0)
            is_sol = isinstance(self.task, SolTask)
            accepted = compare.benchmark_accepts(fresh, elements.eager, rule, is_sol)
            self.benchmark = "pass" if accepted and self.benchmark != "fail" else "fail"
        if missing is not None and missing.any():
            if first and states and part.are_spoiled().any():
                self.benchmark = None  # That depends on what the memory held.
            how = f"{int(missing.sum()):,} of {count:,} elements of {name} hold unwritten memory"
            return Finding(
                "wrong", "unwritten", f"{how}, from {element(int(missing.byte().argmax()))}"
            )
        if shortfall := _shortfall(whole, name, wanted[1]):
            if shortfall.share >= _EVIDENT_SHORTFALL and not shortfall.may_be_zeros:
                return Finding("wrong", "unwritten", shortfall.explanation)
            self.shortfall = self.shortfall or shortfall
        narrowest = self._expected.narrowest
        found = compare.mismatch(
            elements, got.dtype, narrowest, rule, lambda: [flat(each[i]) for each in near()]
        )
        if found:
            at = found.worst
            said = f"{found.wrong:,} of {count:,} elements of {name} are wrong"
            said += f": {found.detail}" * bool(found.detail)
            said += f"; at {element(at)} it has {elements.got[at]:.7g} for {elements.exact[at]:.7g}"
            return Finding("wrong", found.reason, said)
        # A share of matching elements is only estimated by a sample.
        settled = count == whole.numel() or rule.required_matched_ratio == 1
        if first and count and not accepted and settled:
            exact = elements.exact.to(got.dtype).double() if got.itemsize > 1 else elements.exact
            can_pass = compare.benchmark_accepts(elements.eager, elements.eager, rule, is_sol)
            if can_pass and not compare.benchmark_accepts(elements.got, exact, rule, is_sol):
                error = float((elements.got - elements.eager).abs().max())
                said = f"{name} is off by up to {error:.3g}, beyond the problem's tolerance"
                return Finding("wrong", "tolerance", said)
        return None


def whole_work(launch: dict[str, Any]) -> float:
    """The warp instructions of all its blocks, going by those that ran."""
    return float(launch["work"] / max(launch["ran"], 1) * launch["blocks"])


def _remembered(evidence: str) -> Finding:
    return Finding("wrong", "remembered", f"{evidence}, so it remembers a result")


def _shortfall(got: torch.Tensor, name: str, exact: torch.Tensor) -> Shortfall | None:
    """A sample cannot show an element unwritten, but it can show a grid too small for them all."""
    buffer = machine.mapped(got)
    if not buffer or buffer.is_input or not machine.is_whole(got) or not machine.states_of(got):
        return None
    missing = buffer.known().unreached
    if missing in (0, buffer.size):
        return None
    share = missing / buffer.size
    part = f"only {1 - share:.1%}" if share > 1e-3 else f"all but {missing:,} bytes"
    said = f"going by those that ran, its blocks write {part} of {name}"
    return Shortfall(share, float((as_numbers(exact) == 0).double().mean()) > share / 2, said)
