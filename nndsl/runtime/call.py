"""A call of a model, with all its checks. Repeated calls take `fast_path.py` instead."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph
from nndsl.lower import programs
from nndsl.lower.attention import room_for
from nndsl.lower.forward import Mode
from nndsl.lower.randomness import SEED
from nndsl.memory import check_memory
from nndsl.runtime import settling
from nndsl.runtime.engine import CompiledProgram, memoized, whole_number
from nndsl.runtime.fast_path import fast_path_for
from nndsl.runtime.fetches import fetches_for
from nndsl.runtime.inputs.batch import Batch, Clock, check_steps, data_of, lengths_by_clock
from nndsl.runtime.state import ModelState
from nndsl.tensor.contractions import Product, SparseProduct
from nndsl.tensor.program import Array, Extents, Program

WORK_IN_A_BLOCK = 2**33  # multiply-adds: about a tenth of a second
WORK_FOR_A_VALUE = 4  # what an elementwise operation counts as
FEWEST_ROWS = 64  # fewer would not pay for reading the weights, or keep all cores busy


def call(
    model: ModelState, x: object, lengths: object, read: str | Sequence[str] | None, steps: int | None, key: Hashable
) -> Any:
    """Also leaves a fast path for later calls with this `cache_key`, if it is not None."""
    graph = model.spec.graph
    if x is None and steps is None and lengths is None:
        hint = "say how long to run: `model(steps=100)`" if graph.sequential else "draw examples with `model.sample`"
        raise ZooError("no data is given", hint=None if graph.inputs else hint)
    data = {} if x is None else data_of(graph, x)
    timed = {graph.layers[name].clock for name in data if graph.layers[name].per_step}
    if steps is not None:
        _check_takes_steps(graph, timed | lengths_by_clock(graph, data, lengths).keys(), steps)
    layout, batch = model.checked_batch(data, lengths, steps)
    fetches = fetches_for(layout.graph, data, read)
    engine = model.engine
    scaling = model.preparation.scaling
    if layout.graph.groups:
        return fetches.delivered(settling.answers(engine, layout, batch, fetches), scaling | batch.recoded)
    key_steps = [room_for(batch.steps.get(clock, batch.extents.steps)) for clock in fetches.key_clocks.values()]
    mode = Mode(ragged=bool(batch.masks), clamped=fetches.clamped, key_steps=max(key_steps, default=1))
    compiled = engine.compiled(programs.inference, layout, mode, fetches.values)
    if not (batch.steps or steps) and any(tensor.type.time for tensor in compiled.program.tensors):
        raise ZooError("nothing that is given says how many steps to run", hint="give `steps=` or `lengths=`")
    if model.target == "cpu" and (blocks := _block_count(compiled.program, batch.extents)) > 1:
        return fetches.delivered(_run_in_blocks(compiled, batch, blocks), scaling, batch)
    results = compiled.run(batch, engine.fresh_seeds(compiled.program))
    if key is not None and (timed or not mode.ragged) and len(graph.clocks) < 2:
        seeds = partial(engine.fresh_seeds, compiled.program)
        memoized(engine.fast_paths, key, partial(fast_path_for, compiled, layout.graph, batch.extents, fetches, seeds))
    return fetches.delivered(results, scaling, batch)


def _check_takes_steps(graph: Graph, given: set[Clock], steps: int) -> None:
    """`steps` needs a clock whose length is not `given`."""
    check_steps(whole_number(steps, "steps", 1))
    if not graph.sequential:
        hint = None if graph.inputs else "draw examples with `model.sample`"
        raise ZooError("this network has no time, so it takes no `steps`", hint=hint)
    if set(graph.clocks or [None]) <= given | graph.fixed_clocks:
        hint = "leave it out; `generate` continues a sequence"
        raise ZooError("`steps` is for a call in which no data or `lengths` says how long to run", hint=hint)


def _block_count(program: Program, extents: Extents) -> int:
    """Python sees Ctrl-C only between native calls, so a long call is cut into blocks of rows.

    One that draws random numbers is never cut, since those depend on a row's place in the batch.
    """
    if extents.batch < 2 * FEWEST_ROWS or SEED in program.inputs:
        return 1
    if not all(output.tensor.type.batch for output in program.outputs.values()):
        return 1
    work = 0
    for tensor in program.tensors:
        depth = tensor.operands[1].type.positions if isinstance(tensor.primitive, Product | SparseProduct) else 0
        work += math.prod(extents.of(tensor.type)) * (depth + WORK_FOR_A_VALUE)
    return max(1, min(work // WORK_IN_A_BLOCK, extents.batch // FEWEST_ROWS))


def _run_in_blocks(compiled: CompiledProgram, batch: Batch, count: int) -> list[Array]:
    shapes = [output.full_shape(batch.extents) for output in compiled.program.outputs.values()]
    check_memory(sum(map(math.prod, shapes)) * compiled.dtype.itemsize, "the results", "use fewer rows at a time")
    results = [np.empty(shape, compiled.dtype) for shape in shapes]
    total = batch.extents.batch
    for number in range(count):
        rows = slice(number * total // count, (number + 1) * total // count)
        for result, block in zip(results, compiled.run(batch.part(rows), {}), strict=True):
            result[rows] = block
    return results
