"""Translates a whole program. Each cycle becomes `RNN`, `LSTM` or `GRU` if it has their form, and else a `Scan`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx
from onnx import helper
from typing_extensions import override

from nndsl.onnx.exporting.builder import END, FLOAT, INT64, NodeInput, OnnxTensor
from nndsl.onnx.exporting.clocks import Clock
from nndsl.onnx.exporting.lowering import undelayed
from nndsl.onnx.exporting.recurrent import standard_operator
from nndsl.onnx.exporting.state import Past
from nndsl.onnx.exporting.translator import Translator
from nndsl.tensor.program import Tensor
from nndsl.tensor.scans import Scan, sequence


def translate_program(translator: Translator) -> None:
    source = translator.source
    outputs = {output.tensor for output in source.program.outputs.values()}
    for item in sequence(source.program):
        if not isinstance(item, Scan):
            translator.translate(item)
            continue
        members = set(item.tensors)
        results = [x for x in item.tensors if x in outputs or not members.issuperset(source.users[x])]
        translator.build.scope = source.owners[results[0]]
        if not standard_operator(translator, item, results):
            ScanBody(translator, item).emit(results)


class _LoopState(NamedTuple):
    first: str
    following: Callable[[], str]  # emits its next value, once the whole step is translated
    final: str


class ScanBody(Translator):
    """One step of a cycle, as tensors of (batch, ...). What it reads from outside is computed before, for all steps."""

    timed_lead = 1

    def __init__(self, outer: Translator, scan: Scan) -> None:
        super().__init__(outer.build.subgraph(), outer.source, outer.state)
        self.outer = outer
        self.scan = scan
        self._declared: dict[str, onnx.ValueInfoProto] = {}
        self._slices: dict[str, str] = {}  # for a tensor outside, the body's input that takes one step of it
        self._states: dict[str, _LoopState] = {}

    def emit(self, results: Sequence[Tensor]) -> None:
        build = self.outer.build
        for tensor in self.scan.tensors:
            self.translate(tensor)
        outputs = [self._output(state.following(), self._rank(name)) for name, state in self._states.items()]
        outputs += [self._output(x.name, 1 + x.rank) for x in map(self.value, results)]
        nodes, foreign = self.build.needed(outputs)
        # A `Scan` counts its steps by its inputs, so it needs one.
        slices = {whole: step for whole, step in self._slices.items() if step in foreign}
        slices = slices or {self.clocks.all_steps: self.now}
        body_inputs = [self._declared[name] for name in (*self._states, *slices.values())]
        gathered = [build.local("steps") for _ in results]
        build.add(
            "Scan",
            [*(state.first for state in self._states.values()), *slices],
            [*(state.final for state in self._states.values()), *gathered],
            captured=[name for name in foreign if name not in self._declared],
            body=helper.make_graph(nodes, build.local("step"), body_inputs, [self._declared[name] for name in outputs]),
            num_scan_inputs=len(slices),
            scan_input_axes=[1] * len(slices),
            scan_input_directions=[int(self.scan.backward)] * len(slices),
            scan_output_axes=[1] * len(results),
            scan_output_directions=[int(self.scan.backward)] * len(results),
        )
        for tensor, name in zip(results, gathered, strict=True):
            self.outer.translated[tensor] = OnnxTensor(name, 2, self.value(tensor).dims)

    @override
    def has(self, tensor: Tensor) -> bool:
        return super().has(tensor) or self.outer.has(tensor)

    @override
    def fetch(self, tensor: Tensor) -> OnnxTensor:
        if tensor in self.translated:
            return self.translated[tensor]
        x = self.outer.fetch(tensor)
        return OnnxTensor(self._slice(x.name, 1 + x.rank), 1, x.dims) if x.lead == 2 else x

    @property
    @override
    def now(self) -> str:
        return self._slice(self.clocks.all_steps, 1, INT64)

    @override
    def delayed(self, tensor: Tensor, steps: int, clock: Clock) -> OnnxTensor:
        """A state holds the last step, or a queue of the last few. Going backward, a row begins in its padding."""
        build = self.build
        dims = self.source.shape(tensor)[1:]
        has_queue = abs(steps) > 1
        past = self.state.past(tensor, clock)

        def advanced() -> str:
            x = self.masked(self.value(tensor, dims), clock) if steps < 0 else self.value(tensor, dims)
            if not has_queue:
                return x.name
            return build("Concat", build("Slice", state, [1], [END], [1]), build("Unsqueeze", x.name, [1]), axis=1)

        def following() -> str:
            """What goes on to the next call stands still in the padding."""
            if not (past and self.clocks.is_padded(clock)):
                return advanced()
            return build(
                "Where", build.widened(self.valid(self.now, clock, 1), self._rank(state) - 1), advanced(), state
            )

        leading: list[NodeInput] = [self.clocks.extents(1), [abs(steps)]] if has_queue else [self.clocks.extents(1)]
        first = past.latest(steps) if past else self._zeros(leading, tensor)
        state = self._state(first, len(leading), tensor, following)
        if past:
            past.ends_with(self._states[state].final, steps)
        return OnnxTensor(build("Gather", state, 0, axis=1) if has_queue else state, 1, dims)

    @override
    def history(self, tensor: Tensor, clock: Clock, past: Past | None) -> OnnxTensor:
        """For a tensor of the cycle, a state has room for all steps, and each step writes its own."""
        if tensor not in self.translated:
            return self.outer.history(tensor, clock, past)
        build = self.build
        like = undelayed(tensor)
        x = self.masked(self.value(tensor, self.source.shape(like)[1:]), clock)
        room = self._zeros([self.clocks.extents(2)], like)
        first = self.outer.build("Concat", past.whole, room, axis=1) if past else room
        state = self._state(first, 2, like, lambda: written)
        if past:
            past.keep(self._states[state].final)
        steps = self.clocks.steps_from(past.first) if past else self.clocks.all_steps
        here = build.widened(build("Equal", build.widened(self.now, 1), steps), x.rank)
        written: str = build("Where", here, build("Unsqueeze", x.name, [1]), state)
        return OnnxTensor(written, 2, x.dims)

    def _zeros(self, leading: Sequence[NodeInput], like: Tensor) -> str:
        """In the main graph, with the `leading` sizes and then the shape of `like`."""
        build = self.outer.build
        return build("Expand", 0.0, build("Concat", *leading, self.source.sizes(like), axis=0))

    def _state(self, first: str, lead: int, like: Tensor, following: Callable[[], str]) -> str:
        """It has `lead` axes, and then the shape of `like`."""
        state = self._declare("state", lead + len(self.source.shape(like)))
        self._states[state] = _LoopState(first, following, self.outer.build.local("final"))
        return state

    def _slice(self, whole: str, rank: int, element: int = FLOAT) -> str:
        if whole not in self._slices:
            self._slices[whole] = self._declare("slice", rank, element)
        return self._slices[whole]

    def _output(self, tensor: str, rank: int) -> str:
        name = self._declare("result", rank)
        self.build.add("Identity", [tensor], [name])
        return name

    def _rank(self, name: str) -> int:
        return len(self._declared[name].type.tensor_type.shape.dim)

    def _declare(self, kind: str, rank: int, element: int = FLOAT) -> str:
        name = self.build.local(kind)
        self._declared[name] = helper.make_tensor_value_info(name, element, [None] * rank)
        return name
