"""Partitions a plan's work into tasks for threads. How it is cut changes no result.

With enough rows, each thread takes chunks of the batch through a whole phase (data parallelism). Otherwise the threads
split each stage, with a barrier after it (intra-operator parallelism).
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nndsl.backends.cpu.jobs.blocking import ROWS_FOR_A_TILE, blocking_of, direction_of
from nndsl.backends.cpu.kernels.runner import NO_BOUND
from nndsl.backends.cpu.target import Target
from nndsl.passes.event_primitives import ListEvents, has_events
from nndsl.passes.layout import divide_up, round_up
from nndsl.passes.quantization import DENSE_PRODUCTS, Quantize
from nndsl.schedule.costs import Chunks, cycles, transposes_rows
from nndsl.schedule.event_scans import band_units
from nndsl.schedule.plan import Plan, Stage, Step, is_computed
from nndsl.tensor.bands import FlashAttention
from nndsl.tensor.program import Extents

# About a microsecond each: a few cache lines must pass between cores to claim a task, and at a barrier.
CYCLES_WORTH_A_TASK = 3_000
CYCLES_AT_A_BARRIER = 3_000
TASKS_PER_THREAD = 4
"""With several tasks for each, the other threads can take over from one that is late."""

TaskBounds = tuple[int, ...]
EVERYTHING: TaskBounds = (0, NO_BOUND) * 4


class TaskGroup(NamedTuple):
    """A task for each of these chunks, which all have `rows` rows."""

    steps: tuple[Step, ...]
    rows: int
    chunks: range = range(1)
    bounds: TaskBounds = EVERYTHING


class Round(NamedTuple):
    """The groups of each phase run side by side. With `ticks`, the phases repeat, for one step of time each."""

    phases: list[list[TaskGroup]]
    ticks: int | None = None


@dataclass(frozen=True)
class Partitioner:
    plan: Plan
    extents: Extents
    chunks: Chunks
    threads: int
    target: Target

    @cached_property
    def is_by_chunks(self) -> bool:
        """Whether each thread takes whole chunks. Otherwise all threads share each stage of one chunk at a time."""
        if self.chunks.number == 1 or self.chunks.number >= self.threads:
            return self.chunks.number > 1
        steps = [step for phase in self.plan.phases if phase.by_rows for step in phase.steps]
        rows = self.chunks.rows
        together = sum(self._cycles_of(round_) for round_ in self._stage_by_stage(steps, rows, range(1)))
        return self._cycles(steps, rows) < together * self.chunks.number

    def rounds(self) -> Iterator[Round]:
        whole, rest = divmod(self.extents.batch, self.chunks.rows)
        sizes = [(self.chunks.rows, range(whole))] + ([(rest, range(whole, whole + 1))] if rest else [])
        for phase in self.plan.phases:
            if not phase.by_rows:
                yield Round([self._side_by_side(phase.steps)])
            elif self.is_by_chunks:
                yield Round([[TaskGroup(phase.steps, rows, chunks) for rows, chunks in sizes]])
            else:
                for rows, chunk in ((rows, chunk) for rows, chunks in sizes for chunk in chunks):
                    yield from self._stage_by_stage(phase.steps, rows, range(chunk, chunk + 1))

    def _stage_by_stage(self, steps: Sequence[Step], rows: int, chunk: range) -> Iterator[Round]:
        def shared_out(step: Step) -> list[list[TaskGroup]]:
            if step.replay or step.slices > 1:
                pieces = min(step.slices, self.threads, max(1, int(self._cycles([step], rows) // CYCLES_WORTH_A_TASK)))
                ends = itertools.pairwise(step.slices * piece // pieces for piece in range(pieces + 1))
                return [[TaskGroup((step,), rows, chunk, (*EVERYTHING[:-2], *each)) for each in ends]]
            parts = [Step((stage,), direction_of(step)) for stage in step.stages]
            tasks = [[TaskGroup((part,), rows, chunk, bounds) for bounds in self._pieces(part, rows)] for part in parts]
            return _by_level(_with_lists(tasks)) if has_events(self.plan.program) else tasks

        phases = {step: shared_out(step) for step in steps}
        for is_large, alike in itertools.groupby(steps, lambda step: max(map(len, phases[step])) > 1):
            if is_large:
                for _, (step, *siblings) in itertools.groupby(alike, _sources):
                    together = [_interleaved(phases[x][0] for x in (step, *siblings))] if siblings else phases[step]
                    yield Round(together, self.extents.steps if direction_of(step) and step.slices == 1 else None)
            else:
                yield Round([[TaskGroup(tuple(alike), rows, chunk)]])

    def _side_by_side(self, steps: Sequence[Step]) -> list[TaskGroup]:
        """Neighbouring small steps make one task. Large ones come in pieces."""
        rows = self.extents.batch
        large = []
        small = defaultdict(list)
        done = 0.0
        for step in steps:
            if len(pieces := self._pieces(step, rows)) > 1:
                large.append([TaskGroup((step,), rows, bounds=part) for part in pieces])
            else:
                small[done // (2 * CYCLES_WORTH_A_TASK) if self.threads > 1 else 0].append(step)
                done += self._cycles([step], rows)
        return _interleaved([*large, [TaskGroup(tuple(group), rows) for group in small.values()]])

    def _pieces(self, step: Step, rows: int) -> list[TaskBounds]:
        """Cuts so that no two threads read the same weights or, where images are larger, the same rows."""
        if self.threads == 1 or step.stages[0].accumulates:
            return [EVERYTHING]
        has_setup_cost = step.direction or any(map(transposes_rows, step.stages[0].sums))
        most = self.threads * (1 if has_setup_cost else TASKS_PER_THREAD)
        work = self._cycles([step], rows, ticks=1 if step.direction else None)
        worthwhile = int(work // CYCLES_WORTH_A_TASK)
        wanted = max(1, min(most, max(min(worthwhile, self.threads), worthwhile // TASKS_PER_THREAD)))
        blocking = blocking_of(step.stages[0], self.extents._replace(batch=rows), bool(step.direction), self.target)
        rows_first = _is_mostly_rows(step.stages[0], rows)
        cuts = {}
        narrowest = min(blocking.block_columns, self.target.widest_tile)
        lowest = ROWS_FOR_A_TILE if rows_first else blocking.block_rows
        if not step.direction and (step.stages[0].nest or isinstance(step.stages[0].tensors[0].primitive, Quantize)):
            lowest = 1  # they have no tiles to fill
        if isinstance(step.stages[0].tensors[0].primitive, FlashAttention):
            narrowest = 1  # a head
            if step.stages[0].tensors[2:]:
                lowest = blocking.rows  # all its rows add to the gradient of the queries
        if band_units(step.stages[0]) or isinstance(step.stages[0].tensors[0].primitive, ListEvents):
            narrowest = blocking.block_columns
        has_one_axis = blocking.outer == 1 and blocking.rows <= lowest and not step.direction
        axes = {"columns": (blocking.columns, narrowest), "outer": (blocking.outer, 1), "rows": (blocking.rows, lowest)}
        for name in ("outer", "rows", "columns") if rows_first else axes:
            length, unit = axes[name]
            size = round_up(divide_up(length, wanted), unit)
            if name == "columns" and has_one_axis and wanted >= self.threads:
                size = self._balanced(length, size, unit, step.stages[0])
            cuts[name] = [(start, start + size) for start in range(0, length, size)]
            wanted = divide_up(wanted, len(cuts[name]))
        pieces = itertools.product(*map(cuts.__getitem__, axes))
        return [(*outer, *rows, *columns, *EVERYTHING[-2:]) for columns, outer, rows in pieces]

    def _balanced(self, length: int, size: int, unit: int, stage: Stage) -> int:
        """Where no other axis evens out the pieces, one for each thread may be better, though its last tile is half.

        Only dense products have tiles of any width: others, such as split-K's, always make all their vectors.
        """
        least = divide_up(unit, 2) if all(type(x.primitive) in DENSE_PRODUCTS for x in stage.sums) else unit
        share = divide_up(length, self.threads)
        sizes = size, round_up(share, unit), round_up(share, least)
        return min(sizes, key=lambda each: each * divide_up(divide_up(length, each), self.threads))

    def _cycles(self, steps: Sequence[Step], rows: int, ticks: int | None = None) -> float:
        extents = Extents(ticks or self.extents.steps, rows)
        return sum(cycles(stage, extents, self.target.lanes) for step in steps for stage in step.all_stages)

    def _cycles_of(self, round_: Round) -> float:
        return sum(
            self._cycles(groups[0].steps, groups[0].rows) / min(self.threads, len(groups))
            + CYCLES_AT_A_BARRIER * (round_.ticks or 1)
            for groups in round_.phases
        )


def _interleaved(stages: Iterable[list[TaskGroup]]) -> list[TaskGroup]:
    """The first halves of all come first. Threads claim from opposite ends, so each keeps to its own part of each."""
    placed = [((n + 0.5) / len(groups), group) for groups in stages for n, group in enumerate(groups)]
    return [group for _, group in sorted(placed, key=lambda entry: entry[0])]


def _with_lists(stages: list[list[TaskGroup]]) -> list[list[TaskGroup]]:
    """Each thread goes on to list the events of its own bands, which saves a barrier, and keeps them in its cache."""
    chains: dict[Stage, list[TaskGroup]] = {}
    for tasks in stages:
        stage = tasks[0].steps[0].stages[0]
        if maker := next((x for x in chains if _lists_bands_of(stage, x)), None):
            chains[maker] = [task._replace(steps=task.steps + tasks[0].steps) for task in chains[maker]]
        else:
            chains[stage] = tasks
    return list(chains.values())


def _lists_bands_of(stage: Stage, maker: Stage) -> bool:
    """Whether it lists the events of one of the `maker`'s results, whose bands are whole segments of the list."""
    listing = stage.tensors[0].primitive
    if type(listing) is not ListEvents or stage.tensors[0].operands[0] not in maker.stored:
        return False
    return (band := band_units(maker)) > 0 and band % listing.segment_units == 0


def _by_level(stages: list[list[TaskGroup]]) -> list[list[TaskGroup]]:
    """Independent stages of a step, such as those of several populations, share a phase, which saves barriers.

    A stage waits for one whose results it reads, and for one that reads a past which it may overwrite. Where none of a
    level is worth sharing out, they make one task.
    """
    stored = [{x for step in tasks[0].steps for x in step.stages[0].stored} for tasks in stages]
    reads = [[view for step in tasks[0].steps for view in step.stages[0].reads] for tasks in stages]
    levels: list[int] = []
    for later, views in enumerate(reads):
        needs = {view.base for view in views if not view.delay}
        before = (n for n in range(later) if needs & stored[n] or any(x.base in stored[later] for x in reads[n]))
        levels.append(max((levels[n] + 1 for n in before), default=0))
    phases = []
    for level in range(max(levels) + 1):
        alike = [tasks for tasks, own in zip(stages, levels, strict=True) if own == level]
        as_one = alike[0][0]._replace(steps=tuple(x for tasks in alike for x in tasks[0].steps), bounds=EVERYTHING)
        phases.append(_interleaved(alike) if max(map(len, alike)) > 1 else [as_one])
    return phases


def _sources(step: Step) -> Hashable:
    """Neighbours that read the same tensors, as queries, keys and values do, need no barrier between them.

    Neither reads the other's results, and none of those can have been given the memory of what both read.
    """
    if direction_of(step) or step.stages[0].accumulates:
        return step
    return frozenset(view.base for view in step.stages[0].reads if is_computed(view.base))


def _is_mostly_rows(stage: Stage, rows: int) -> bool:
    weights = sum(view.base.type.size for view in stage.reads if not view.base.type.batch)
    return stage.type.batch and stage.type.positions > 1 and weights < rows * stage.type.size
