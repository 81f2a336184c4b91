"""The kernels that walk a job's tables. One call runs a whole network, a sequence, or many training steps.

A phase is fork-join. Threads claim its tasks atomically, and the caller works too. So it never waits for a worker to
start, only for one to finish what it has claimed, and a busy or sleeping worker costs nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from nndsl.backends.cpu.codegen import abi
from nndsl.backends.cpu.codegen.abi import (
    CACHE_LINE,
    MOTION_LANES,
    NO_BOUND,
    WORKSPACE,
    JobRecord,
    Motion,
    Operand,
    PostedPhase,
    Task,
    WorkBlock,
    WorkQueue,
)
from nndsl.backends.cpu.codegen.blocks import zigzag
from nndsl.backends.cpu.codegen.bounds import in_region
from nndsl.backends.cpu.codegen.emitter import INDEX, WORD, WORD_BYTES, Emitter, Value, Variable

# Addresses are read straight out of the caller's arrays: asking NumPy for each would cost more than a small network
# does. The offset is part of the binary interface that compiled extensions rely on.
ARRAY_DATA = object.__basicsize__
NUMBER_ARGUMENTS = 4
FLUSH_DENORMALS = 0x8040
"""The FTZ and DAZ bits of MXCSR."""
SPINS_PER_YIELD = 256
"""A spinning thread yields now and then, since the one that it waits for may need its core."""
IDLE_SPINS = 20_000
"""About a millisecond."""


def run_task(emit: Emitter, posting_address: Value, task_address: Value, thread: Value) -> None:
    posting, task = posting_address.record(PostedPhase), task_address.record(Task)
    job: JobRecord = posting.job.record(JobRecord)
    own = posting.spaces + job.threads_offset + thread * job.thread_stride
    block = emit.stack(len(WorkBlock._fields))

    def put(**fields: Value | int) -> None:
        for name, value in fields.items():
            block.store(value, WorkBlock._fields.index(name) * WORD_BYTES)

    def locate(table: Value, count: Value) -> None:
        with emit.range(count) as number:
            operand = table.record(Operand, number)
            address = posting.spaces.load(WORD, operand.space * WORD_BYTES) + operand.offset
            address += task.chunk * operand.chunk_stride + thread * operand.thread_stride
            own.store(address, operand.slot * WORD_BYTES)

    def move(table: Value, count: Value, time: Value) -> None:
        words, size, fields = ir.VectorType(WORD, MOTION_LANES), MOTION_LANES * WORD_BYTES, len(Motion._fields)
        now, clock, steps, zeros = (word.splat(MOTION_LANES) for word in (time, posting.clock, job.steps, job.zeros))
        with emit.range(count) as number:
            entry = table + number * fields * size
            motion = Motion(entry.load(), *(entry.load(words, field * size) for field in range(1, fields)))
            slots, step = own + motion.slot * WORD_BYTES, now - motion.delay
            place = (motion.ring_mask < 0).where(step, (step + clock) & motion.ring_mask)
            address = slots.load(words, size) + place * motion.time_stride
            slots.store(((step + clock < 0) | (step >= steps)).where(zeros, address))

    def make_block(stage: abi.StageRecord) -> None:
        with emit.range(stage.call_count) as number:
            call = stage.calls.record(abi.Call, number)
            emit.call(call.kernel, call.arguments, block)

    def one_block(stage: abi.StageRecord) -> None:
        put(outer=0, first_row=0, rows=stage.rows, strip=0, first_column=0, columns=stage.columns)
        make_block(stage)

    def all_blocks(stage: abi.StageRecord, time: Value) -> None:
        rows, columns = stage.rows.at_most(task.last_row), stage.columns.at_most(task.last_column)
        strips = Variable(emit.constant(1))
        with emit.while_(lambda: task.first_column + strips.value * stage.block_columns < columns):
            strips.value += 1
        with (
            emit.range(stage.outer.at_most(task.last_outer), task.first_outer) as outer,
            emit.range(strips.value) as strip,
            emit.range(rows, task.first_row, stage.block_rows) as row,
        ):
            column = task.first_column + zigzag(strip, strips.value, time) * stage.block_columns
            put(outer=outer, first_row=row, rows=(rows - row).at_most(stage.block_rows))
            put(strip=strip, first_column=column, columns=(columns - column).at_most(stage.block_columns))
            make_block(stage)

    is_whole = task.last_row.equals(NO_BOUND)
    put(slots=own, scratch=own + job.scratch_offset, clock=posting.clock)
    with emit.range(task.step_count) as step_number:
        step = task.steps.record(abi.StepRecord, step_number)
        locate(step.fixed, step.fixed_count)
        with emit.range(step.time_count) as tick, emit.range(step.stage_count) as stage_number:
            stage = step.stages.record(abi.StageRecord, stage_number)
            time = step.first_time + (posting.tick + tick) * step.direction
            move(stage.moving, stage.moving_count, time)
            put(pitch=stage.block_columns * emit.target.vector_bytes, time=time)
            emit.either(is_whole & (stage.is_one_block > 0), lambda: one_block(stage), lambda: all_blocks(stage, time))


def run_job(emit: Emitter, _self: Value, arguments: Value, _count: Value) -> Value:
    """A built-in function. After its numbers comes an array for each space from `WORKSPACE` on. The queue may be 0."""
    job_address, repeats, clock, queue_address = (
        emit.named("PyLong_AsLongLong", WORD, arguments.load(WORD, n * WORD_BYTES)) for n in range(NUMBER_ARGUMENTS)
    )
    arrays = arguments + (NUMBER_ARGUMENTS - WORKSPACE) * WORD_BYTES
    job, queue = job_address.record(JobRecord), _queue(queue_address)

    def start_of(space: Value | int) -> Value:
        start = arrays.load(WORD, space * WORD_BYTES).load(WORD, ARRAY_DATA)
        return in_region(start, space) if emit.target.checked else start

    spaces = start_of(WORKSPACE)
    spaces.store(0)
    with emit.range(job.space_count, WORKSPACE) as space:
        spaces.store(start_of(space), space * WORD_BYTES)
    interpreter = emit.named("PyEval_SaveThread", WORD)
    has_workers = Variable(emit.constant(0).equals(1))
    with emit.when(queue_address > 0):
        has_workers.value = _compare_and_swap(queue.busy, emit.constant(0), emit.constant(1))
    posting = emit.stack(len(PostedPhase._fields))
    with _flushing_denormals(emit), emit.range(repeats):
        with emit.range(job.round_count) as round_number:
            round_ = job.rounds.record(abi.RoundRecord, round_number)
            with emit.range(round_.ticks) as tick, emit.range(round_.phase_count) as number:
                phase = round_.phases.record(abi.PhaseRecord, number)
                for field, value in enumerate(PostedPhase(job_address, spaces, clock, tick, *phase)):
                    posting.store(value, field * WORD_BYTES)
                is_shared = has_workers.value & (phase.task_count > 1)
                emit.either(is_shared, lambda: _fork_join(emit, queue, posting), lambda: _run_all(emit, posting))
        with emit.range(job.space_count * WORD_BYTES, step=WORD_BYTES) as offset:
            spaces.store(spaces.load(WORD, offset) + job.advances.load(WORD, offset), offset)
    with emit.when(has_workers.value):
        _store_release(queue.busy, emit.constant(0))
    emit.named("PyEval_RestoreThread", ir.VoidType(), interpreter)
    return emit.named("PyLong_FromLongLong", WORD, repeats)


def serve(emit: Emitter, queue_address: Value, thread: Value) -> None:
    """A worker's loop. It returns, to sleep in Python, once no job has come for about a millisecond."""
    queue, idle = _queue(queue_address), Variable(emit.constant(0))

    def work() -> None:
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
        emit.either(_claim(queue), work, rest)


def _fork_join(emit: Emitter, queue: WorkQueue, posting: Value) -> None:
    """The caller takes tasks from the front and workers from the back, so each tends to meet the same weights again."""
    count, mine = posting.record(PostedPhase).task_count, Variable(emit.constant(0))
    queue.posted.store(posting)
    _store_release(queue.from_the_back, emit.constant(0))
    _store_release(queue.finished, emit.constant(0))
    _store_release(queue.unclaimed, count)
    with emit.while_(lambda: _load_acquire(queue.unclaimed) > 0), emit.when(_claim(queue)):
        _run(posting, mine.value, emit.constant(0))
        mine.value += 1
    spins = Variable(emit.constant(0))
    with emit.while_(lambda: _load_acquire(queue.finished) + mine.value < count):
        spins.value += 1
        _pause(emit, queue, spins.value)


def _run_all(emit: Emitter, posting: Value) -> None:
    with emit.range(posting.record(PostedPhase).task_count) as task:
        _run(posting, task, emit.constant(0))


def _run(posting_address: Value, task: Value, thread: Value) -> None:
    posting = posting_address.record(PostedPhase)
    task_address = posting.tasks + task * len(Task._fields) * WORD_BYTES
    thread.emitter.call(posting.job.record(JobRecord).run_task, posting_address, task_address, thread)


def _queue(address: Value) -> WorkQueue:
    return WorkQueue(*(address + field * CACHE_LINE for field in range(len(WorkQueue._fields))))


def _claim(queue: WorkQueue) -> Value:
    left = _load_acquire(queue.unclaimed)
    claimed = Variable(left > 0)
    with left.emitter.when(left > 0):
        claimed.value = _compare_and_swap(queue.unclaimed, left, left - 1)
    return claimed.value


def _pause(emit: Emitter, queue: WorkQueue, spins: Value) -> None:
    if emit.target.is_x86:
        emit.named("llvm.x86.sse2.pause", ir.VoidType())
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
    """Decaying states and unused lanes drift into denormals, each of which can cost an x86 a hundred cycles."""
    if not emit.target.is_x86:
        yield
        return
    before, during = emit.stack(1), emit.stack(1)

    def control(instruction: str, address: Value) -> None:
        emit.named(f"llvm.x86.sse.{instruction}", ir.VoidType(), address.new(address.pointer(ir.IntType(8))))

    control("stmxcsr", before)
    during.store(before.load(INDEX) | FLUSH_DENORMALS)
    control("ldmxcsr", during)
    yield
    control("ldmxcsr", before)
