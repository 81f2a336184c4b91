"""The records that Python writes and kernels read. Each field is one 64-bit word; strides and offsets count bytes.

Sizes, strides and offsets are all data, so one kernel serves every layer that has the same equations. The records nest:

    job > rounds > phases (a barrier follows each) > tasks (one thread each) > steps > stages > kernel calls
"""

from typing import Any, NamedTuple

CACHE_LINE = 64
INDEX_BYTES = 4
MOTION_LANES = 8
"""The runner updates so many addresses at once: 64-bit words in the widest vector."""
BLOCK_BYTES = 16 * 1024
"""Of sums between a GEMM and its epilogue: half of a 32 kB L1, which leaves the rest for the operands."""
SUM_BYTES = BLOCK_BYTES + 2 * 1024 + CACHE_LINE
"""From one sum's block to the next in the scratch: room for the largest, and such that they meet in few cache sets."""

Word = Any
"""An `int` while a table is written, and an emitted `Value` while a kernel reads it."""

ABSOLUTE, WORKSPACE, EXTRA, FIRST_ARRAY = range(4)
"""The spaces that an address can lie in. `EXTRA` is a stream's state, or the order of the rows in training."""


class JobRecord(NamedTuple):
    """`advances` holds, for each space, how far it moves from one repeat to the next."""

    rounds: Word
    round_count: Word
    space_count: Word
    advances: Word
    steps: Word
    zeros: Word
    threads_offset: Word
    thread_stride: Word
    scratch_offset: Word
    run_task: Word


class RoundRecord(NamedTuple):
    """Goes through its phases `ticks` times: more than once where threads meet within each step of a scan."""

    phases: Word
    phase_count: Word
    ticks: Word


class PhaseRecord(NamedTuple):
    tasks: Word
    task_count: Word


NO_BOUND = 2**62


class Task(NamedTuple):
    """Some steps, for one chunk of the batch, within these bounds of each stage. All ends are `NO_BOUND`, or none."""

    steps: Word
    step_count: Word
    chunk: Word
    first_outer: Word
    last_outer: Word
    first_row: Word
    last_row: Word
    first_column: Word
    last_column: Word


class StepRecord(NamedTuple):
    """The `fixed` operands are worked out once; each stage's `Motion` moves some at every step of time."""

    stages: Word
    stage_count: Word
    fixed: Word
    fixed_count: Word
    first_time: Word
    time_count: Word
    direction: Word


class StageRecord(NamedTuple):
    """Calls its kernels on each block of an (outer, rows, columns) space. A column is one vector wide."""

    calls: Word
    call_count: Word
    moving: Word
    moving_count: Word
    outer: Word
    rows: Word
    block_rows: Word
    columns: Word
    block_columns: Word
    is_one_block: Word


class Operand(NamedTuple):
    """How to find a tensor, at its first step; its address goes to `slot`."""

    slot: Word
    space: Word
    offset: Word
    chunk_stride: Word
    thread_stride: Word


class Motion(NamedTuple):
    """How `MOTION_LANES` operands move with time: each field is so many words.

    A step outside the sequence reads as zeros. Their addresses go to neighbouring slots, which those of their
    first steps follow.
    """

    slot: Word
    time_stride: Word
    delay: Word
    ring_mask: Word


class Call(NamedTuple):
    kernel: Word
    arguments: Word


class WorkBlock(NamedTuple):
    """What a kernel is to work on. Sums pass to the epilogue through `scratch`, whose rows are `pitch` apart.

    `strip` counts the blocks of these rows that the task has made before, at this step of this stage.
    """

    slots: Word
    scratch: Word
    pitch: Word
    outer: Word
    first_row: Word
    rows: Word
    first_column: Word
    columns: Word
    time: Word
    clock: Word
    strip: Word


class Access(NamedTuple):
    slot: Word
    outer_stride: Word
    row_stride: Word
    column_stride: Word


class Axis(NamedTuple):
    """An axis that a kernel sums along, with the strides of its two operands."""

    length: Word
    first_stride: Word
    second_stride: Word


DIRECT = -1


class KernelArguments(NamedTuple):
    """The arguments of every kernel but the epilogues. The meaning of `details` is the kernel's own.

    `result` is an offset in the scratch. If it is `DIRECT`, the sums go to memory, where the last operand lies.
    """

    operands: Word
    last_operand: Word
    axes: Word
    result: Word
    details: Word


class GemmDetails(NamedTuple):
    """The left operand's element (row, k) lies at `row_offsets[row] + depth_offsets[k]`: this is implicit im2col.

    With `in_stretches`, each block of the depth is summed from zero, which bounds the rounding error.
    `bias` numbers an operand that is added to the finished sums, or is 0. `relu` follows that.
    A `BlockDiagonal` has `groups` entries in `slices`. `prefetches` is a `Prefetch`, and `skips` a `ZeroSkipping` or 0.
    """

    row_offsets: Word
    depth_offsets: Word
    depth_block: Word
    in_stretches: Word
    ports: Word
    bias: Word
    relu: Word
    groups: Word
    slices: Word
    prefetches: Word
    skips: Word


LANES_IN_A_PICK = 8


class ZeroSkipping(NamedTuple):
    """Rows that have more than `most_active` terms which are not zero go to the `plain_kernel`.

    `picks` has `LANES_IN_A_PICK` bytes for each number of as many bits: the places of its ones.
    """

    most_active: Word
    plain_kernel: Word
    picks: Word


PREFETCHED_LINES = 2


class Prefetch(NamedTuple):
    """What a GEMM prefetches while it works: `PREFETCHED_LINES` at each turn of the microkernel's k-loop.

    A list of offsets follows for each tile of a column, after its own length in bytes, and then a 0. They count from
    that column of an `operand`, at the next block of the depth or, during the last one, from `wrap` on.
    """

    operand: Word = 0
    depth_stride: Word = 0
    wrap: Word = 0


class Slice(NamedTuple):
    """For each vector of a `BlockDiagonal`'s matrix: where its left operand starts, and the channels that it makes."""

    left_offset: Word
    first: Word
    end: Word


class StencilDetails(NamedTuple):
    """Each position has `width` entries in `index` and `weights`, of which `counts` says how many are real.

    For `paired`, `weights` is a second index.
    """

    index: Word
    weights: Word
    counts: Word
    width: Word
    positions_per_row: Word
    first_unit: Word
    second_unit: Word


class SparseDetails(NamedTuple):
    """`index` has `depth` vectors for each column, of which `counts` says how many are used.

    In waves its numbers are bytes, and count from the vector whose offset `starts` gives.
    """

    index: Word
    starts: Word
    counts: Word
    depth: Word


class TransformDetails(NamedTuple):
    """Tables of 32-bit offsets, which count elements; -1 reads `zeros`, or writes nowhere."""

    sources: Word
    targets: Word
    zeros: Word


class BandDetails(NamedTuple):
    """`timings` has one for each operand. `width` is a head's, and `room` is that of each buffer in the scratch."""

    before: Word
    after: Word
    steps: Word
    timings: Word
    width: Word
    room: Word


class Timing(NamedTuple):
    """How a kernel finds any step of an operand. The stride is 0 where the runner has found the step already."""

    stride: Word
    ring_mask: Word


class TakeDetails(NamedTuple):
    """`moves` has `MOVE_FIELDS` 32-bit numbers for each move, and `squares` has `SQUARE_FIELDS`.

    `gathers` has the indexes of gathered and of shuffled moves, from the offset `pattern` on. A whole move has
    its number of vectors there instead.
    A square has `width` lines in the source and `height` in the target, each a stride from the last.
    The stage has `2 ** parts_shift` columns. Shuffled examples lie far apart, so their first bytes are fetched early.
    """

    example_stride: Word
    moves: Word
    move_count: Word
    gathers: Word
    squares: Word
    square_count: Word
    source_stride: Word
    target_stride: Word
    is_short: Word
    parts_shift: Word = 0
    bytes_to_fetch: Word = 0


TAKE_PARTS = 16
"""The columns of a `Take` are so many equal parts of its tables."""
MOVE_FIELDS = ("kind", "source", "target", "read_lanes", "written_lanes", "pattern")
SQUARE_FIELDS = ("source", "target", "width", "height")
WHOLE_MOVE, MASKED_MOVE, GATHERED_MOVE, SHUFFLED_MOVE = range(4)


class WorkQueue(NamedTuple):
    """The thread pool's shared state. Each field has a cache line of its own, against false sharing."""

    busy: Word
    unclaimed: Word
    from_the_back: Word
    finished: Word
    stopping: Word
    posted: Word
    yield_function: Word


class PostedPhase(NamedTuple):
    """The phase whose tasks are up for claiming."""

    job: Word
    spaces: Word
    clock: Word
    tick: Word
    tasks: Word
    task_count: Word
