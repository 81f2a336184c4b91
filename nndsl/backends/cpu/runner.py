"""The kernels that walk a job's tables. One call runs a whole network, a sequence, or many training steps.

Threads claim tasks atomically, and the caller works too. So it never waits for a helper to start, only for one to
finish what it has claimed, and a busy or sleeping helper costs nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from nndsl.backends.cpu import records
from nndsl.backends.cpu.blocks import in_turn
from nndsl.backends.cpu.bounds import in_region
from nndsl.backends.cpu.emitter import INDEX, WORD, WORD_BYTES, Emitter, Value, Variable
from nndsl.backends.cpu.records import (
    ABREAST,
    CACHE_LINE,
    NO_BOUND,
    WORKSPACE,
    Block,
    Board,
    Job,
    Motion,
    Operand,
    Posting,
    Task,
)

# Addresses are read straight out of the caller's arrays: asking NumPy for each would cost more than a small network
# does. The offset is part of the binary interface that compiled extensions rely on.
ARRAY_DATA = object.__basicsize__
NUMBER_ARGUMENTS = 4
FLUSH_DENORMALS = 0x8040
SPINS_PER_YIELD = 256
IDLE_SPINS = 20_000


def run_task(emit: Emitter, posting_address: Value, task_address: Value, thread: Value) -> None:
    posting, task = posting_address.record(Posting), task_address.record(Task)
    job: Job = posting.job.record(Job)
    own = posting.spaces + job.threads_offset + thread * job.thread_stride
    block = emit.stack(len(Block._fields))

    def put(**fields: Value | int) -> None:
        for name, value in fields.items():
            block.store(value, Block._fields.index(name) * WORD_BYTES)

    def locate(table: Value, count: Value) -> None:
        with emit.range(count) as number:
            operand = table.record(Operand, number)
            address = posting.spaces.load(WORD, operand.space * WORD_BYTES) + operand.offset
            address += task.chunk * operand.chunk_stride + thread * operand.thread_stride
            own.store(address, operand.slot * WORD_BYTES)

    def move(table: Value, count: Value, time: Value) -> None:
        words, size, fields = ir.VectorType(WORD, ABREAST), ABREAST * WORD_BYTES, len(Motion._fields)
        now, clock, steps, zeros = (word.spread(ABREAST) for word in (time, posting.clock, job.steps, job.zeros))
        with emit.range(count) as number:
            entry = table + number * fields * size
            motion = Motion(entry.load(), *(entry.load(words, field * size) for field in range(1, fields)))
            slots, step = own + motion.slot * WORD_BYTES, now - motion.delay
            place = (motion.ring_mask < 0).where(step, (step + clock) & motion.ring_mask)
            address = slots.load(words, size) + place * motion.time_stride
            slots.store(((step + clock < 0) | (step >= steps)).where(zeros, address))

    def make_block(stage: records.Stage) -> None:
        with emit.range(stage.call_count) as number:
            call = stage.calls.record(records.Call, number)
            emit.call(call.kernel, call.arguments, block)

    def one_block(stage: records.Stage) -> None:
        put(outer=0, first_row=0, rows=stage.rows, strip=0, first_column=0, columns=stage.columns)
        make_block(stage)

    def all_blocks(stage: records.Stage, time: Value) -> None:
        rows, columns = stage.rows.at_most(task.last_row), stage.columns.at_most(task.last_column)
        strips = Variable(emit.constant(1))
        with emit.while_(lambda: task.first_column + strips.value * stage.block_columns < columns):
            strips.value += 1
        with (
            emit.range(stage.outer.at_most(task.last_outer), task.first_outer) as outer,
            emit.range(strips.value) as strip,
            emit.range(rows, task.first_row, stage.block_rows) as row,
        ):
            column = task.first_column + in_turn(strip, strips.value, time) * stage.block_columns
            put(outer=outer, first_row=row, rows=(rows - row).at_most(stage.block_rows))
            put(strip=strip, first_column=column, columns=(columns - column).at_most(stage.block_columns))
            make_block(stage)

    is_whole = task.last_row.equals(NO_BOUND)
    put(slots=own, scratch=own + job.scratch_offset, clock=posting.clock)
    with emit.range(task.step_count) as step_number:
        step = task.steps.record(records.Step, step_number)
        locate(step.fixed, step.fixed_count)
        with emit.range(step.time_count) as tick, emit.range(step.stage_count) as stage_number:
            stage = step.stages.record(records.Stage, stage_number)
            time = step.first_time + (posting.tick + tick) * step.direction
            move(stage.moving, stage.moving_count, time)
            put(pitch=stage.block_columns * emit.machine.vector_bytes, time=time)
            emit.either(is_whole & (stage.is_one_block > 0), lambda: one_block(stage), lambda: all_blocks(stage, time))


def run_job(emit: Emitter, _self: Value, arguments: Value, _count: Value) -> Value:
    """A built-in function. After its numbers comes an array for each space from `WORKSPACE` on. Board 0 is none."""
    job_address, repeats, clock, board_address = (
        emit.named("PyLong_AsLongLong", WORD, arguments.load(WORD, n * WORD_BYTES)) for n in range(NUMBER_ARGUMENTS)
    )
    arrays = arguments + (NUMBER_ARGUMENTS - WORKSPACE) * WORD_BYTES
    job, board = job_address.record(Job), _board(board_address)

    def start_of(space: Value | int) -> Value:
        start = arrays.load(WORD, space * WORD_BYTES).load(WORD, ARRAY_DATA)
        return in_region(start, space) if emit.machine.checked else start

    spaces = start_of(WORKSPACE)
    spaces.store(0)
    with emit.range(job.space_count, WORKSPACE) as space:
        spaces.store(start_of(space), space * WORD_BYTES)
    interpreter = emit.named("PyEval_SaveThread", WORD)
    has_helpers = Variable(emit.constant(0).equals(1))
    with emit.when(board_address > 0):
        has_helpers.value = _swap_if(board.busy, emit.constant(0), emit.constant(1))
    posting = emit.stack(len(Posting._fields))
    with _flushing_denormals(emit), emit.range(repeats):
        with emit.range(job.round_count) as round_number:
            round_ = job.rounds.record(records.Round, round_number)
            with emit.range(round_.ticks) as tick, emit.range(round_.phase_count) as number:
                phase = round_.phases.record(records.Phase, number)
                for field, value in enumerate(Posting(job_address, spaces, clock, tick, *phase)):
                    posting.store(value, field * WORD_BYTES)
                is_shared = has_helpers.value & (phase.task_count > 1)
                emit.either(is_shared, lambda: _share(emit, board, posting), lambda: _run_all(emit, posting))
        with emit.range(job.space_count * WORD_BYTES, step=WORD_BYTES) as offset:
            spaces.store(spaces.load(WORD, offset) + job.advances.load(WORD, offset), offset)
    with emit.when(has_helpers.value):
        _publish(board.busy, emit.constant(0))
    emit.named("PyEval_RestoreThread", ir.VoidType(), interpreter)
    return emit.named("PyLong_FromLongLong", WORD, repeats)


def serve(emit: Emitter, board_address: Value, thread: Value) -> None:
    """A helper's loop. It returns, to sleep in Python, once no job has come for about a millisecond."""
    board, idle = _board(board_address), Variable(emit.constant(0))

    def help_out() -> None:
        posting = board.posted.load()
        _run(posting, posting.record(Posting).task_count - 1 - _add(board.from_the_back, 1), thread)
        _add(board.finished, 1)
        idle.value = emit.constant(0)

    def rest() -> None:
        idle.value += 1
        _pause(emit, board, idle.value)

    def is_wanted() -> Value:
        return ((idle.value < IDLE_SPINS) | (_observe(board.busy) > 0)) & _observe(board.stopping).equals(0)

    with _flushing_denormals(emit), emit.while_(is_wanted):
        emit.either(_claim(board), help_out, rest)


def _share(emit: Emitter, board: Board, posting: Value) -> None:
    """The caller takes tasks from the front and helpers from the back, so each tends to meet the same weights again."""
    count, mine = posting.record(Posting).task_count, Variable(emit.constant(0))
    board.posted.store(posting)
    _publish(board.from_the_back, emit.constant(0))
    _publish(board.finished, emit.constant(0))
    _publish(board.unclaimed, count)
    with emit.while_(lambda: _observe(board.unclaimed) > 0), emit.when(_claim(board)):
        _run(posting, mine.value, emit.constant(0))
        mine.value += 1
    spins = Variable(emit.constant(0))
    with emit.while_(lambda: _observe(board.finished) + mine.value < count):
        spins.value += 1
        _pause(emit, board, spins.value)


def _run_all(emit: Emitter, posting: Value) -> None:
    with emit.range(posting.record(Posting).task_count) as task:
        _run(posting, task, emit.constant(0))


def _run(posting_address: Value, task: Value, thread: Value) -> None:
    posting = posting_address.record(Posting)
    task_address = posting.tasks + task * len(Task._fields) * WORD_BYTES
    thread.emitter.call(posting.job.record(Job).run_task, posting_address, task_address, thread)


def _board(address: Value) -> Board:
    return Board(*(address + field * CACHE_LINE for field in range(len(Board._fields))))


def _claim(board: Board) -> Value:
    left = _observe(board.unclaimed)
    claimed = Variable(left > 0)
    with left.emitter.when(left > 0):
        claimed.value = _swap_if(board.unclaimed, left, left - 1)
    return claimed.value


def _pause(emit: Emitter, board: Board, spins: Value) -> None:
    if emit.machine.is_x86:
        emit.named("llvm.x86.sse2.pause", ir.VoidType())
    with emit.when((spins & SPINS_PER_YIELD - 1).equals(0)):
        emit.call(board.yield_function.load())


def _observe(address: Value) -> Value:
    return address.new(address.emitter.builder.load_atomic(address.pointer(WORD), "acquire", WORD_BYTES))


def _publish(address: Value, value: Value) -> None:
    address.emitter.builder.store_atomic(value.llvm, address.pointer(WORD), "release", WORD_BYTES)


def _add(address: Value, amount: int) -> Value:
    """Gives the value from before."""
    return address.new(address.emitter.builder.atomic_rmw("add", address.pointer(WORD), WORD(amount), "acq_rel"))


def _swap_if(address: Value, expected: Value, value: Value) -> Value:
    builder = address.emitter.builder
    outcome = builder.cmpxchg(address.pointer(WORD), expected.llvm, value.llvm, "acq_rel", "acquire")
    return address.new(builder.extract_value(outcome, 1))


@contextmanager
def _flushing_denormals(emit: Emitter) -> Iterator[None]:
    """Decaying states and unused lanes drift into denormals, each of which can cost an x86 a hundred cycles."""
    if not emit.machine.is_x86:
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
