"""A plan: a program cut into stages that each make one pass over memory, in phases that threads can share.

It is right for every batch size and length.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from nndsl.passes.event_primitives import Encoding
from nndsl.passes.primitives import Accumulated, PartialSum, PoolOfChannels, Restore, WinogradTransform
from nndsl.passes.quantization import Quantize
from nndsl.tensor.bands import TimeBanded
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.movement import Delay, Stack, Take, Transpose, Unfold
from nndsl.tensor.printer import namer, show_tensor
from nndsl.tensor.program import Primitive, Program, Tensor, Type
from nndsl.tensor.views import View, view_of

Streaming = Literal["one scan", "blocks"]
"""How a stream is planned. "one scan" runs all that has time step by step. "blocks" does so only for ring buffers and
their readers, except that attention takes a whole block at once (prefill) where its KV cache has room for one.
"""
SLOW_FUNCTIONS = frozenset({"exp", "log", "tanh", "sigmoid", "softplus", "erf", "sin", "cos", "power", "hash"})
SCANS = {1: "scan forward", -1: "scan backward"}


def is_computed(tensor: Tensor) -> bool:
    """Whether a stage makes it. The others are leaves, or views of another tensor."""
    return bool(tensor.operands) and not isinstance(tensor.primitive, Delay | Unfold)


def is_elementwise(tensor: Tensor) -> bool:
    return isinstance(tensor.primitive, Map | Broadcast)


def stands_alone(tensor: Tensor) -> bool:
    """Whether it is written straight to memory, in blocks of its own shape, and so can have no epilogue."""
    return isinstance(tensor.primitive, Take | Stack | Transpose | TimeBanded | WinogradTransform | Quantize | Encoding)


def needs_nest(tensor: Tensor) -> bool:
    return isinstance(operation(tensor), Einsum | Accumulated | Restore)


def goes_by_rows(tensor: Tensor) -> bool:
    return tensor.type.batch or isinstance(tensor.primitive, PartialSum)


def inputs_of(tensor: Tensor) -> tuple[Tensor, ...]:
    """The operands that it reads. The second of a `Restore` is only where it writes."""
    return tensor.operands[:1] if isinstance(tensor.primitive, Restore) else tensor.operands


def operation(tensor: Tensor) -> Primitive:
    return tensor.primitive.of if isinstance(tensor.primitive, PartialSum | PoolOfChannels) else tensor.primitive


@dataclass(frozen=True, eq=False)
class Stage:
    """Tensors of one type, made a block at a time: first the `sums`, then the `equations` (the epilogue).

    If `row_by_row`, a block is one whole row, and its sums never leave the registers. In a `nest`, a block has whole
    rows of tensors of any widths, and its only sums stay within a row and count among the equations.
    """

    tensors: tuple[Tensor, ...]
    stored: tuple[Tensor, ...]
    row_by_row: bool = False
    nest: bool = False
    slices: int = 1  # of the outermost axis of a nest, each of which goes through a whole scan alone

    @property
    def type(self) -> Type:
        first = self.tensors[0]
        return first.operands[0].type if isinstance(operation(first), Accumulated) else first.type

    @cached_property
    def accumulates(self) -> bool:
        return any(isinstance(operation(tensor), Accumulated) for tensor in self.tensors)

    @cached_property
    def sums(self) -> tuple[Tensor, ...]:
        return () if self.nest else tuple(x for x in self.tensors if not (is_elementwise(x) or stands_alone(x)))

    @cached_property
    def equations(self) -> tuple[Tensor, ...]:
        return self.tensors if self.nest else tuple(filter(is_elementwise, self.tensors))

    @cached_property
    def reads(self) -> tuple[View, ...]:
        """What it takes from memory."""
        own = set(self.tensors)
        return tuple(view_of(x) for tensor in self.tensors for x in inputs_of(tensor) if x not in own)


@dataclass(frozen=True, eq=False)
class Step:
    """Stages that run in order: once, or if `direction` is 1 or -1, at each step of time.

    On coming to a checkpoint, a scan first runs its `replay` the other way, over the steps up to the next one.
    """

    stages: tuple[Stage, ...]
    direction: int = 0
    replay: tuple[Stage, ...] = ()

    @property
    def slices(self) -> int:
        return self.stages[0].slices

    @property
    def all_stages(self) -> tuple[Stage, ...]:
        return self.replay + self.stages


@dataclass(frozen=True, eq=False)
class Phase:
    """If `by_rows`, any chunk of the batch can go through all steps alone. Otherwise the steps are independent."""

    steps: tuple[Step, ...]
    by_rows: bool

    @property
    def stages(self) -> Iterator[Stage]:
        return (stage for step in self.steps for stage in step.all_stages)


@dataclass(frozen=True, eq=False)
class Plan:
    program: Program
    phases: tuple[Phase, ...]
    streaming: Streaming | None

    @cached_property
    def checkpointed(self) -> dict[Tensor, int]:
        """The states that a scan replays, each with the direction of the scan that makes it."""
        restored = ((x, step) for step in self.steps for stage in step.replay for x in stage.stored)
        return {x.operands[1]: -step.direction for x, step in restored if isinstance(x.primitive, Restore)}

    @property
    def steps(self) -> Iterator[Step]:
        return (step for phase in self.phases for step in phase.steps)

    @property
    def stages(self) -> Iterator[Stage]:
        return (stage for phase in self.phases for stage in phase.stages)


def show_plan(plan: Plan, heading: str | None = None) -> str:
    name = namer(plan.program)
    staged = {tensor for stage in plan.stages for tensor in stage.tensors}
    lines = [show_tensor(x, name) for x in plan.program.tensors if x not in staged and name(x).startswith("%")]
    for phase in plan.phases:
        lines.append(heading or f"phase, split by {'rows' if phase.by_rows else 'weights'}:")
        for step in phase.steps:
            indent = "    " if step.direction else "  "
            lines += [f"  {SCANS[step.direction]}:"] if step.direction else []
            for stage in step.all_stages:
                kind = f"{'replayed ' * (stage in step.replay)}{'loop nest' if stage.nest else 'stage'}"
                lines.append(f"{indent}{kind}, storing {', '.join(map(name, stage.stored))}:")
                lines += [f"{indent}  {show_tensor(tensor, name)}" for tensor in stage.tensors]
    return "\n".join(lines) + "\n"
