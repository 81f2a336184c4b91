"""The kernels that walk a job's tables. One call runs a whole network, a sequence, or many training steps.

The tables nest:  job > rounds > phases (a barrier follows each) > tasks (one thread each) > steps > stages > calls

A phase is fork-join. Threads claim its tasks atomically, and the caller works too. So it never waits for a worker to
start, only for one to finish what it has claimed, and a busy or sleeping worker costs nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import WorkBlock, zigzag
from nndsl.backends.cpu.codegen.bounds import tagged
from nndsl.backends.cpu.codegen.emitter import BIT, INDEX, WORD, Emitter, Local, Value
from nndsl.backends.cpu.codegen.records import CACHE_LINE, WORD_BYTES, Pointer, Slice, Word, size_of

# Addresses are read straight out of the caller's arrays: asking NumPy for each would cost more than a small network
# does. The offset is part of the binary interface that compiled extensions rely on.
ARRAY_DATA = object.__basicsize__
ABSOLUTE, WORKSPACE, EXTRA, FIRST_ARRAY = range(4)
"""A *space* is a region whose address comes with each call. `EXTRA` is a stream's state, the order of the rows in
training, or their lengths. The caller's inputs and outputs follow. What was relocated at load lies in `ABSOLUTE`,
whose address is 0.
"""
NO_BOUND = 2**62
MOTION_LANES = 8
"""The addresses that the runner updates at once: the 64-bit words in the widest vector."""
CHECKPOINTED = {1: -2, -1: -3}
"""In place of a ring mask, by the direction of the scan that makes it: a state keeps the current segment of its
steps, and then the last step of each segment."""
FLUSH_DENORMALS = 0x8040
"""The FTZ and DAZ bits of MXCSR."""
ARM_FLUSH_DENORMALS = 1 << 24
"""The FZ bit of FPCR, and of 32-bit ARM's FPSCR. It flushes both operands and results."""
SPINS_PER_YIELD = 256
"""A spinning thread yields now and then, since the one that it waits for may need its core."""
IDLE_SPINS = 20_000
"""A worker sleeps after so many spins without a job: about a millisecond."""


class JobRecord(NamedTuple):
    """The workspace holds the address of each space, the tensors, and for each thread its slots and its scratch."""

    rounds: Slice
    space_count: Word
    advances: Pointer  # for each space, how far it moves from one repeat to the next
    steps: Word  # the length of the sequence; in a stream, the most in one block
    is_stream: Word  # then a call may have any number of steps, and each repeat is a block of them
    lengths_stride: Word  # from the length of one chunk's longest row to that of the next; 0 if all have all steps
    segment_shift: Word  # checkpoints are 2 ** this steps apart; 0 if the job has none
    zeros: Pointer  # what a step outside the sequence reads
    slots_offset: Word  # of the first thread's, in the workspace
    scratch_offset: Word  # from a thread's slots
    thread_stride: Word
    run_task: Pointer


class RoundRecord(NamedTuple):
    phases: Slice  # of a `Slice` of `TaskRecord`s for each
    ticks: Word  # how often the phases run: more than once where threads meet within each step of a scan


class TaskRecord(NamedTuple):
    """Some steps, for one chunk of the batch, within these bounds. All a stage's ends are `NO_BOUND`, or none."""

    steps: Pointer  # not a `Slice`, so that tasks are flat and can be written as the rows of an array
    step_count: Word
    chunk: Word
    first_outer: Word
    last_outer: Word
    first_row: Word
    last_row: Word
    first_column: Word
    last_column: Word
    first_slice: Word  # of each step
    last_slice: Word


class StepRecord(NamedTuple):
    stages: Slice
    operands: Slice  # their slots are filled once, before the stages run
    first_time: Word
    time_count: Word
    direction: Word  # 1 or -1 in a scan, and else 0
    replay: Slice  # the stages that restore a segment
    slices: Word  # each goes through all its times before the next


class StageRecord(NamedTuple):
    """Makes its calls on each block of an (outer, rows, columns) space."""

    calls: Slice
    motions: Slice  # of groups of `Motion`s
    outer: Word
    rows: Word
    block_rows: Word
    columns: Word
    block_columns: Word
    is_one_block: Word  # then a task that has all of it skips the loops
    outer_is_time: Word  # then a stream's last block, or a chunk of short rows, may have fewer
    rows_per_step: Word  # likewise, unless it is 0


class CallRecord(NamedTuple):
    kernel: Pointer
    arguments: Pointer


class OperandRecord(NamedTuple):
    """How to find a tensor, at its first step. Its address goes to `slot`."""

    slot: Word
    space: Word
    start: Pointer  # within that space
    chunk_stride: Word
    thread_stride: Word


class Motion(NamedTuple):
    """How an operand moves with time. `MOTION_LANES` of them are stored field by field, and read as vectors.

    Their current addresses go to neighbouring slots, and the next `MOTION_LANES` slots hold those of their first steps.
    """

    slot: Word
    time_stride: Word
    delay: Word
    ring_mask: Word  # -1 unless its steps wrap around in a ring buffer, or it is `CHECKPOINTED`


class WorkQueue(NamedTuple):
    """The thread pool's shared state. Each field has a cache line of its own, against false sharing."""

    busy: Word
    unclaimed: Word
    from_the_back: Word
    finished: Word
    stopping: Word
    posted: Pointer
    yield_function: Pointer


class PostedPhase(NamedTuple):
    """The phase whose tasks are up for claiming."""

    job: Pointer
    spaces: Pointer
    clock: Word
    steps: Word
    tick: Word
    tasks: Pointer
    task_count: Word


def run_task(emit: Emitter, posting_address: Value, task_address: Value, thread: Value) -> None:
    """For each step, time and stage, fills the operands' slots, and makes the stage's calls on each block."""
    posting = posting_address.record(PostedPhase)
    task = task_address.record(TaskRecord)
    job = posting.job.record(JobRecord)
    own = posting.spaces + job.slots_offset + thread * job.thread_stride
    block = emit.stack(size_of(WorkBlock))
    put = partial(block.store_fields, WorkBlock)

    own_steps = Local(posting.steps)
    with emit.when(job.lengths_stride > 0):
        own_steps.value = posting.spaces.load(WORD, EXTRA * WORD_BYTES).load(WORD, task.chunk * job.lengths_stride)
    length = own_steps.value
    last_of_segment = (emit.constant(1) << job.segment_shift) - 1

    def locate(operands: Slice) -> None:
        with emit.each(OperandRecord, operands) as operand:
            address = posting.spaces.load(WORD, operand.space * WORD_BYTES) + operand.start
            address += task.chunk * operand.chunk_stride + thread * operand.thread_stride
            own.store(address, operand.slot * WORD_BYTES)

    def move(motions: Slice, time: Value) -> None:
        words = ir.VectorType(WORD, MOTION_LANES)
        size = MOTION_LANES * WORD_BYTES
        fields = len(Motion._fields)
        now, clock, steps, zeros = (word.splat(MOTION_LANES) for word in (time, posting.clock, length, job.zeros))
        with emit.range(motions.length) as number:
            entry = motions.start + number * fields * size
            motion = Motion(entry.load(), *(entry.load(words, field * size) for field in range(1, fields)))
            slots = own + motion.slot * WORD_BYTES
            step = now - motion.delay
            place = Local((motion.ring_mask < 0).where(step, (step + clock) & motion.ring_mask))
            with emit.when(job.segment_shift > 0):
                shift, last = (word.splat(MOTION_LANES) for word in (job.segment_shift, last_of_segment))
                done = motion.ring_mask.equals(CHECKPOINTED[1]).where(step, steps - 1 - step)
                kept = (done & last).equals(last).where(last + (done >> shift), done & last)
                place.value = (motion.ring_mask < -1).where(kept, place.value)
            address = slots.load(words, size) + place.value * motion.time_stride
            slots.store(((step + clock < 0) | (step >= steps)).where(zeros, address))

    def make_block(stage: StageRecord) -> None:
        with emit.each(CallRecord, stage.calls) as call:
            emit.call(call.kernel, call.arguments, block)

    def clipped(stage: StageRecord) -> StageRecord:
        outer = (stage.outer_is_time > 0).where(length, stage.outer)
        rows = (stage.rows_per_step > 0).where(length * stage.rows_per_step, stage.rows)
        return stage._replace(outer=outer, rows=rows)

    def one_block(stage: StageRecord) -> None:
        put(outer=0, first_row=0, rows=stage.rows, strip=0, first_column=0, columns=stage.columns)
        make_block(stage)

    def all_blocks(stage: StageRecord, time: Value) -> None:
        rows = stage.rows.at_most(task.last_row)
        columns = stage.columns.at_most(task.last_column)
        strips = Local(emit.constant(1))
        with emit.while_(lambda: task.first_column + strips.value * stage.block_columns < columns):
            strips.value += 1
        with (
            emit.range(task.first_outer, stage.outer.at_most(task.last_outer)) as outer,
            emit.range(strips.value) as strip,
            emit.range(task.first_row, rows, stage.block_rows) as row,
        ):
            column = task.first_column + zigzag(strip, strips.value, time) * stage.block_columns
            put(outer=outer, first_row=row, rows=(rows - row).at_most(stage.block_rows))
            put(strip=strip, first_column=column, columns=(columns - column).at_most(stage.block_columns))
            make_block(stage)

    def run_stages(stages: Slice, time: Value) -> None:
        with emit.each(StageRecord, stages) as whole:
            stage = clipped(whole)
            move(stage.motions, time)
            put(pitch=stage.block_columns * emit.vector_bytes, time=time)
            emit.either(is_whole & (stage.is_one_block > 0), lambda: one_block(stage), lambda: all_blocks(stage, time))

    is_whole = task.last_row.equals(NO_BOUND)
    put(slots=own, scratch=own + job.scratch_offset, clock=posting.clock, steps=length)
    with emit.each(StepRecord, Slice(task.steps, task.step_count)) as step:
        locate(step.operands)
        slices = emit.range(task.first_slice, step.slices.at_most(task.last_slice))
        with slices as slice_, emit.range(step.time_count.at_most(length - posting.tick)) as tick:
            put(slice=slice_)
            time = step.first_time.at_most(length - 1) + (posting.tick + tick) * step.direction
            # The segment in which a scan starts is still there.
            at_checkpoint = (step.replay.length > 0) & (tick > 0) & ((job.steps - tick) & last_of_segment).equals(0)
            with emit.when(at_checkpoint), emit.range(last_of_segment) as number:
                run_stages(step.replay, time + (last_of_segment - number) * step.direction)
            run_stages(step.stages, time)


def run_job(
    emit: Emitter,
    job_address: Value,
    arrays: Value,
    repeats: Value,
    clock: Value,
    queue_address: Value,
    unwrap: Any = None,
) -> None:
    """The C entry point: `int64 run_job(job, arrays, repeats, clock, queue)`, all of 64 bits. It calls no library.

    `job` is a relocated `JobRecord`, and `arrays` has the address of each space from `WORKSPACE` on. `clock` counts the
    steps that a stream has run, and its `repeats` are the steps to run now. With a `queue` of 0, the calling thread
    does all the work.
    """
    job = job_address.record(JobRecord)
    queue = _queue(queue_address)

    def start_of(space: Value | int) -> Value:
        given = arrays.load(WORD, (space - WORKSPACE) * WORD_BYTES)
        start = unwrap(given) if unwrap else given
        return tagged(start, space) if emit.target.checked else start

    spaces = start_of(WORKSPACE)
    spaces.store(0)
    with emit.range(WORKSPACE, job.space_count) as space:
        spaces.store(start_of(space), space * WORD_BYTES)
    has_workers = Local(emit.constant(False, BIT))
    with emit.when(queue_address > 0):
        has_workers.value = _compare_and_swap(queue.busy, emit.constant(0), emit.constant(1))
    posting = emit.stack(size_of(PostedPhase))
    is_stream = job.is_stream > 0
    with _flushing_denormals(emit), emit.range(repeats, step=is_stream.where(job.steps, 1)) as done:
        steps = is_stream.where((repeats - done).at_most(job.steps), job.steps)
        with (
            emit.each(RoundRecord, job.rounds) as round_,
            emit.range(round_.ticks.at_most(steps)) as tick,
            emit.each(Slice, round_.phases) as tasks,
        ):
            posting.store_fields(PostedPhase, job=job_address, spaces=spaces, tick=tick)
            posting.store_fields(PostedPhase, clock=clock + is_stream.where(done, 0), steps=steps)
            posting.store_fields(PostedPhase, tasks=tasks.start, task_count=tasks.length)
            is_shared = has_workers.value & (tasks.length > 1)
            emit.either(is_shared, lambda: _fork_join(emit, queue, posting), lambda: _run_all(emit, posting))
        with emit.range(job.space_count * WORD_BYTES, step=WORD_BYTES) as offset:
            spaces.store(spaces.load(WORD, offset) + job.advances.load(WORD, offset), offset)
    with emit.when(has_workers.value):
        _store_release(queue.busy, emit.constant(0))


def run_job_from_python(emit: Emitter, _self: Value, arguments: Value, _count: Value) -> Value:
    """A `METH_FASTCALL` shim with `run_job` inlined. It takes job, repeats, clock and queue, and then NumPy arrays."""
    numbers = [emit.named("PyLong_AsLongLong", WORD, arguments.load(WORD, n * WORD_BYTES)) for n in range(4)]
    job, repeats, clock, queue = numbers
    interpreter = emit.named("PyEval_SaveThread", WORD)
    arrays = arguments + len(numbers) * WORD_BYTES
    run_job(emit, job, arrays, repeats, clock, queue, unwrap=lambda array: array.load(WORD, ARRAY_DATA))
    emit.named("PyEval_RestoreThread", ir.VoidType(), interpreter)
    return emit.named("PyLong_FromLongLong", WORD, repeats)


def serve(emit: Emitter, queue_address: Value, thread: Value) -> None:
    """A worker's loop. It returns, to sleep in Python, once no job has come for about a millisecond."""
    queue = _queue(queue_address)
    idle = Local(emit.constant(0))

    def take_task() -> None:
        posting = queue.posted.load()
        _run(posting, posting.record(PostedPhase).task_count - 1 - _fetch_add(queue.from_the_back, 1), thread)
        _fetch_add(queue.finished, 1)
        idle.value = emit.constant(0)

    def rest() -> None:
        idle.value += 1
        _pause(emit, queue, idle.value)

    def is_wanted() -> Value:
        return ((idle.value < IDLE_SPINS) | (_load_acquire(queue.busy) > 0)) & _load_acquire(queue.stopping).equals(0)

    with _flushing_denormals(emit), emit.while_(is_wanted):
        emit.either(_claim(queue), take_task, rest)


def _fork_join(emit: Emitter, queue: WorkQueue, posting: Value) -> None:
    """The caller takes tasks from the front and workers from the back, so each tends to meet the same weights again."""
    count = posting.record(PostedPhase).task_count
    mine = Local(emit.constant(0))
    queue.posted.store(posting)
    _store_release(queue.from_the_back, emit.constant(0))
    _store_release(queue.finished, emit.constant(0))
    _store_release(queue.unclaimed, count)
    with emit.while_(lambda: _load_acquire(queue.unclaimed) > 0), emit.when(_claim(queue)):
        _run(posting, mine.value, emit.constant(0))
        mine.value += 1
    spins = Local(emit.constant(0))
    with emit.while_(lambda: _load_acquire(queue.finished) + mine.value < count):
        spins.value += 1
        _pause(emit, queue, spins.value)


def _run_all(emit: Emitter, posting: Value) -> None:
    with emit.range(posting.record(PostedPhase).task_count) as task:
        _run(posting, task, emit.constant(0))


def _run(posting_address: Value, task: Value, thread: Value) -> None:
    posting = posting_address.record(PostedPhase)
    task_address = posting.tasks + task * size_of(TaskRecord)
    thread.emitter.call(posting.job.record(JobRecord).run_task, posting_address, task_address, thread)


def _queue(address: Value) -> WorkQueue:
    return WorkQueue(*(address + field * CACHE_LINE for field in range(len(WorkQueue._fields))))


def _claim(queue: WorkQueue) -> Value:
    left = _load_acquire(queue.unclaimed)
    claimed = Local(left > 0)
    with left.emitter.when(left > 0):
        claimed.value = _compare_and_swap(queue.unclaimed, left, left - 1)
    return claimed.value


def _pause(emit: Emitter, queue: WorkQueue, spins: Value) -> None:
    """A spin-wait hint. On ARM it is `isb sy`, as in Rust's `spin_loop`: `yield` is a no-op on a core with no SMT."""
    if emit.target.is_x86:
        emit.named("llvm.x86.sse2.pause", ir.VoidType())
    elif emit.target.is_arm64:
        emit.named("llvm.aarch64.isb", ir.VoidType(), emit.constant(0b1111, INDEX))
    with emit.when((spins & SPINS_PER_YIELD - 1).equals(0)):
        emit.call(queue.yield_function.load())


def _load_acquire(address: Value) -> Value:
    return address.new(address.emitter.builder.load_atomic(address.pointer(WORD), "acquire", WORD_BYTES))


def _store_release(address: Value, value: Value) -> None:
    address.emitter.builder.store_atomic(value.llvm, address.pointer(WORD), "release", WORD_BYTES)


def _fetch_add(address: Value, amount: int) -> Value:
    return address.new(address.emitter.builder.atomic_rmw("add", address.pointer(WORD), WORD(amount), "acq_rel"))


def _compare_and_swap(address: Value, expected: Value, value: Value) -> Value:
    builder = address.emitter.builder
    outcome = builder.cmpxchg(address.pointer(WORD), expected.llvm, value.llvm, "acq_rel", "acquire")
    return address.new(builder.extract_value(outcome, 1))


@contextmanager
def _flushing_denormals(emit: Emitter) -> Iterator[None]:
    """Decaying states and unused lanes drift into denormals, each of which can cost an x86 a hundred cycles.

    The caller gets its own mode back. WebAssembly has no such mode, and nor has an ARM with no floating-point unit.
    """
    target = emit.target
    if target.is_x86:
        slot = emit.stack(WORD_BYTES)
        pointer = slot.new(slot.pointer(ir.IntType(8)))
        emit.named("llvm.x86.sse.stmxcsr", ir.VoidType(), pointer)
        before = slot.load(INDEX)
        flushing = before | FLUSH_DENORMALS

        def set_mode(mode: Value) -> object:
            slot.store(mode)
            return emit.named("llvm.x86.sse.ldmxcsr", ir.VoidType(), pointer)

    elif target.is_arm64 or target.triple.endswith("eabihf"):  # 32-bit ARM's hard-float ABI
        register, type_ = ("llvm.aarch64.{}.fpcr", WORD) if target.is_arm64 else ("llvm.arm.{}.fpscr", INDEX)
        before = emit.named(register.format("get"), type_)
        flushing = before | ARM_FLUSH_DENORMALS

        def set_mode(mode: Value) -> object:
            return emit.named(register.format("set"), ir.VoidType(), mode)

    else:
        yield
        return
    set_mode(flushing)
    yield
    set_mode(before)
