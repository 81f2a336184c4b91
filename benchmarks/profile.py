"""Where a call's time goes on one thread: each kernel of each stage, by the processor's cycle counter."""

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from numba import cfunc, int64, types
from numba.extending import intrinsic

from nndsl.backends.cpu.codegen.emitter import WORD, Emitter, Value
from nndsl.backends.cpu.codegen.records import WORD_BYTES, address
from nndsl.backends.cpu.jobs.job import CpuJob
from nndsl.backends.cpu.jobs.selection import fused_epilogue
from nndsl.backends.cpu.target import host_target
from nndsl.schedule.nests import nest_of
from nndsl.schedule.plan import Stage, operation

LEAST_SHARE = 0.01


@intrinsic
def _timed_call(typing_context, record, block):
    """`record` is a kernel, its arguments, and the ticks that it has taken."""

    def generate(context, builder, signature, arguments):
        emit = Emitter(builder, host_target(4))
        record, block = (Value(emit, argument) for argument in arguments)
        start = emit.named("llvm.readcyclecounter", WORD)
        emit.call(record.load(), record.load(WORD, WORD_BYTES), block)
        taken = emit.named("llvm.readcyclecounter", WORD) - start
        record.store(record.load(WORD, 2 * WORD_BYTES) + taken, 2 * WORD_BYTES)
        return context.get_dummy_value()

    return types.void(record, block), generate


@cfunc(int64(int64, int64))
def _stopwatch(record, block):
    _timed_call(record, block)
    return 0


def profile(work: Callable[[], object], seconds: float) -> Iterator[str]:
    """Lines of Markdown. The stopwatch adds some 20 ns to each call of a kernel."""
    work()
    calls = [
        (
            _name(stage, number == written.calls.length - 1),
            job.words[written.calls.start.offset // WORD_BYTES + 2 * number :][:2],
        )
        for job in gc.get_objects()
        if type(job) is CpuJob and hasattr(job, "words")
        for stage, written in job.stages
        for number in range(written.calls.length)
    ]
    records = np.zeros((len(calls), 3), np.int64)
    for record, (_, call) in zip(records, calls, strict=True):
        record[:2] = call
        call[:] = (_stopwatch.address, address(record))
    least = np.full(len(calls), np.inf)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        records[:, 2] = 0
        work()
        least = np.minimum(least, records[:, 2])
    for record, (_, call) in zip(records, calls, strict=True):
        call[:] = record[:2].tolist()
    ticks: dict[str, float] = defaultdict(float)
    for (name, _), taken in zip(calls, least, strict=True):
        ticks[name] += taken
    yield f"| kernel | share of {least.sum():,.0f} ticks |\n| --- | ---: |"
    yield from (f"| {name} | {part:.1%} |" for name, n in ticks.items() if (part := n / least.sum()) >= LEAST_SHARE)


def _name(stage: Stage, is_last: bool) -> str:
    if stage.nest:
        loops = " ".join("x".join(map(str, loop.sizes)) for loop in nest_of(stage)[0].loops)
        return f"{len(stage.tensors)} equations in loops of {loops}"
    if is_last and (stage.sums or stage.equations) and not (fused_epilogue(stage) or stage.row_by_row):
        return f"{len(stage.equations)} equations, {len(stage.stored)} stored, {stage.type}"
    kinds = (f"{type(operation(x)).__name__} of {x.operands[0].type}" for x in stage.sums or stage.tensors)
    return f"{', '.join(dict.fromkeys(kinds))} to {stage.type}"
