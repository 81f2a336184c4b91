"""The CPU's cost model, in cycles of a core that does two vector FMAs in each, and the chunks that it suggests.

A *chunk* is the rows of the batch that one thread takes through a phase. Where there are partial sums, chunks depend on
shapes alone, so that results are the same on any number of threads.
"""

from collections.abc import Iterable
from typing import NamedTuple

from nndsl.passes.event_primitives import Encoding, EventProduct, EventUpdate, ListEvents, MergeEvents
from nndsl.passes.layout import divide_up, round_up
from nndsl.passes.primitives import (
    Accumulated,
    Batched,
    PartialSum,
    PermutedSparseOuter,
    PermutedSparseProduct,
    RingCopy,
    WinogradTransform,
)
from nndsl.passes.quantization import Quantize
from nndsl.schedule.plan import SLOW_FUNCTIONS, Plan, Stage, goes_by_rows, operation
from nndsl.tensor.bands import FlashAttention
from nndsl.tensor.contractions import Lookup, Outer, Product, SparseOuter, SparseProduct
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.elementwise import Map, joined
from nndsl.tensor.movement import Fold, Take, Transpose
from nndsl.tensor.program import Extents, Tensor
from nndsl.tensor.stencils import DepthwiseProduct, Stencil
from nndsl.tensor.views import view_of

CYCLES_WORTH_THREADS = 20_000  # below this, one thread runs a job
CYCLES_SURELY_WORTH_THREADS = 2_000_000  # above this all do; in between, the autotuner decides
L1_ELEMENTS = 2**13  # 32 kB of float32
L2_ELEMENTS = 2**17  # 512 kB of float32
CYCLES_TO_FETCH = 2  # one vector of weights from L2
WANTED_CHUNKS = 8  # with partial sums, where the number may not depend on the threads
CHUNKS_PER_THREAD = 2  # so that a thread which finishes early can take another
MOST_CHUNK_ROWS = 96
RAGGED_CHUNK_STEPS = 256  # of all its rows: fewer would not pay for reading large weights, and more add padding
FEW_IMAGES = 4  # chunks of at most so many images are sized to balance the threads
COST_OF_A_CHUNK = 0.3  # in rows: each chunk reads the weights again
TILES_WORTH_THEIR_WEIGHTS = 16  # Winograd tiles in a chunk: its weights are several times those of a convolution
ASSUMED_ACTIVITY = 0.002  # the share of units that fire in a step: 20 Hz, in steps of 0.1 ms
CYCLES_TO_SCATTER = 2  # one pair of an event: a load, an add and a store
CYCLES_TO_UPDATE = 6  # one plastic pair of an event, with the gathers of its traces
CYCLES_TO_MERGE = 10  # one list of events, which is mostly a single vector
ASSUMED_CACHED_STEPS = 256  # in a KV cache: one job serves a stream however far it has come


class Chunks(NamedTuple):
    rows: int
    number: int


def transposes_source(tensor: Tensor) -> bool:
    """Whether a sparse product has more entries than sources, so that a transpose costs less than its gathers."""
    return type(tensor.primitive) is SparseProduct and tensor.operands[1].type.size >= tensor.operands[0].type.size


def transposes_rows(tensor: Tensor) -> bool:
    """As `transposes_source`, but for the gradient of a sparse weight too."""
    is_gradient = type(tensor.primitive) is SparseOuter and tensor.type.size >= tensor.operands[0].type.size
    return is_gradient or transposes_source(tensor)


def cycles(stage: Stage, extents: Extents, lanes: int) -> float:
    stores = sum(
        _vectors(tensor, extents, lanes) for tensor in stage.stored if not isinstance(tensor.primitive, Encoding)
    )
    return sum(_cycles(tensor, extents, lanes) for tensor in stage.tensors) + stores


def total_cycles(plan: Plan, extents: Extents, lanes: int) -> float:
    return sum(cycles(stage, extents, lanes) for stage in plan.stages)


def choose_chunks(plan: Plan, extents: Extents, lanes: int, threads: int, is_ragged: bool = False) -> Chunks:
    """Enough rows to pay for reading the weights, few enough to stay in the cache and to give every core some.

    If it `is_ragged`, a chunk runs to the end of its longest row, so even one thread wants several.
    """
    batch = extents.batch
    one = Extents(extents.steps, 1)
    stages = [stage for stage in plan.stages if goes_by_rows(stage.tensors[0])]
    sums = [x for stage in stages for x in stage.sums]
    work = sum(cycles(stage, one, lanes) for stage in stages)
    products = [x for x in sums if isinstance(x.primitive, Product)]
    dense = [x for x in products if x.type.positions == 1]
    weights = sum(x.operands[1].type.size for x in dense)

    def least_rows(tensors: Iterable[Tensor]) -> int:
        """More, the larger these GEMMs' share of the work, and the further from the core their weights lie."""
        share = sum(_cycles(x, one, lanes) for x in tensors) / max(work, 1)
        if share <= 0.3:
            return min(4, divide_up(batch, 2)) if share > 0.02 else 1
        if weights > 2 * L2_ELEMENTS:
            return min(128, max(32, batch // 2))
        return 8 if weights <= L2_ELEMENTS else 16

    # Where a product takes all steps at once, each step is a row.
    in_scans = {x for step in plan.steps if step.direction for stage in step.stages for x in stage.sums}
    stepwise = (x for x in dense if x in in_scans or not x.type.time or view_of(x.operands[0]).delay)
    least = max(least_rows(stepwise), divide_up(least_rows(dense), extents.steps))
    for x in sums:
        if isinstance(x.primitive, Batched):
            images = divide_up(TILES_WORTH_THEIR_WEIGHTS * x.primitive.pitch, x.type.positions)
            least = max(least, min(batch // 2, images))
        elif transposes_source(x):  # each row takes a lane
            least = max(least, min(lanes, batch))
    footprint = sum(_vectors(x, one, lanes) * lanes for stage in stages for x in stage.stored if x.type.batch)
    most = max(least, min(MOST_CHUNK_ROWS, L2_ELEMENTS // max(footprint, 1)))
    is_small = total_cycles(plan, extents, lanes) < CYCLES_WORTH_THREADS
    partial_sums = [x for stage in stages for x in stage.tensors if isinstance(x.primitive, PartialSum)]
    has_partial_sums = bool(partial_sums)
    if sum(x.type.size for x in partial_sums if isinstance(operation(x), Accumulated)) > L2_ELEMENTS:
        least = max(least, divide_up(batch, WANTED_CHUNKS))  # each chunk has a copy of them, to clear and to add up
        most = max(most, least)
    # Weights that change at each step are dear to pass between cores. In one chunk, each core keeps to its own columns.
    is_mostly_weights = weights > batch * sum(x.type.channels for x in dense) and len(dense) == len(products)
    if plan.program.updates and threads > 1 and is_mostly_weights and extents.steps == 1 and not has_partial_sums:
        return Chunks(batch, 1)
    wanted = WANTED_CHUNKS if has_partial_sums else 1 if threads == 1 else CHUNKS_PER_THREAD * threads
    if is_ragged:
        wanted = max(wanted, WANTED_CHUNKS)
        most = max(most, RAGGED_CHUNK_STEPS // extents.steps * (weights > L2_ELEMENTS))
    rows = most if is_small else min(most, max(least, batch // wanted))
    count = divide_up(batch, rows)
    rows = divide_up(batch, round_up(count, 2) if count > 1 else 1)  # an even number of equal chunks
    rows = min(batch, round_up(rows, 2) if rows > 2 else rows)
    if len(dense) < len(products) and rows <= FEW_IMAGES and not has_partial_sums:
        rows = min(range(1, rows + 1), key=lambda n: _longest_share(batch, n, threads) * (1 + COST_OF_A_CHUNK / n))
    return Chunks(rows, divide_up(batch, rows))


def _longest_share(batch: int, rows: int, threads: int) -> int:
    """The rows of the thread that has the most."""
    whole, rest = divmod(batch, rows)
    return divide_up(whole, threads) * rows + rest * (whole % threads == 0)


def _vectors(tensor: Tensor, extents: Extents, lanes: int) -> int:
    steps, batch, positions, channels = extents.of(tensor.type)
    return steps * batch * positions * divide_up(channels, lanes)


def _cycles(tensor: Tensor, extents: Extents, lanes: int) -> float:
    """The vectors that a primitive makes or reads, times a rough count of the cycles for each."""
    made = _vectors(tensor, extents, lanes)
    last = _vectors(tensor.operands[-1], extents, lanes)
    match operation(tensor):
        case Map(function=function):
            return made * (10 if function in SLOW_FUNCTIONS else 0.5)
        case Product():
            steps = extents.steps if view_of(tensor.operands[0]).delay else 1
            fetches = last * steps * CYCLES_TO_FETCH * (tensor.operands[1].type.size > L1_ELEMENTS)
            return max(made / divide_up(tensor.type.channels, lanes) * last / 2, fetches) + last * 1.5
        case Einsum() as einsum:
            return made / divide_up(tensor.type.channels, lanes) * divide_up(einsum.size(einsum.axes), lanes)
        case Outer():
            return last / divide_up(tensor.operands[1].type.channels, lanes) * made / 2
        case Batched(of=Product()):
            return made * (tensor.operands[0].type.channels / 2 + 2) + last * 1.5
        case Batched():
            return last * tensor.operands[0].type.channels / 2
        case WinogradTransform():
            return max(made, _vectors(tensor.operands[0], extents, lanes)) * 5
        case PermutedSparseProduct():
            return made * tensor.operands[1].type.positions * 2
        case PermutedSparseOuter():
            return last * tensor.type.positions * 2
        case SparseProduct():
            return made * tensor.operands[1].type.positions * lanes
        case SparseOuter():
            return last * tensor.type.positions * lanes
        case DepthwiseProduct(index=index):
            steps, batch, _, channels = extents.of(joined(*(x.type.sized(1) for x in tensor.operands)))
            return steps * batch * index.values.size * divide_up(channels, lanes) * 2
        case FlashAttention(band=band, heads=heads):
            seen = max(extents.steps, ASSUMED_CACHED_STEPS * isinstance(tensor.operands[2].primitive, RingCopy))
            own = round_up(extents.steps, lanes) if extents.steps > 1 else 1  # in prefill, each takes a lane
            pairs = own * extents.batch * min(seen, 1 + sum(band))
            return pairs * (tensor.operands[1].type.channels + 10 * heads) / lanes
        case Stencil(index=index):
            return made * (2 + len(index.values[0]))
        case EventProduct(pairs=pairs):
            rows = made / divide_up(tensor.type.channels, lanes)
            return made + rows * pairs.count * ASSUMED_ACTIVITY * CYCLES_TO_SCATTER
        case EventUpdate():
            return made * ASSUMED_ACTIVITY * lanes * CYCLES_TO_UPDATE
        case MergeEvents():
            return len(tensor.operands) * extents.steps * extents.batch * CYCLES_TO_MERGE
        case ListEvents():
            return last
        case Lookup():
            return made * CYCLES_TO_FETCH
        case Take() | Transpose() | Fold() | Quantize():
            return max(made, last) * 3
    return max(made, last)
