"""The passes, in order, and the loop that runs them.

A pass is a function from a `Program` to one with the same results, most often a rule for `tensor.rewriting.rewritten`.
Passes run after differentiation. Each decides by the shapes of layers, never by the batch size or the length, so a row
has the same bits in any batch. One may reassociate sums and fold factors into weights, which changes their rounding,
but must leave a cell's own arithmetic alone: a threshold may follow it. To add one:

1. Write it in this folder; `planar_input.py` is a short model. With nothing to do, it gives back the same program.
2. List it in `cpu_passes`, ahead of `legalize`, and in `CUDA_PASSES` if it helps a GPU too.
   `nndsl compile --emit passes` then shows what it did.
3. Add a network that triggers it to `TRIGGERS` in `tests/passes/test_pipeline.py`, which checks its results.
4. Add its row to the table in `docs/architecture.md`.

A new primitive needs its NumPy meaning in `primitives.py`, and a kernel in `backends/cpu/jobs/selection.py`.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from nndsl.passes.events import drive_by_events
from nndsl.passes.grouped_convolution import concatenate_takes, merge_conv_groups
from nndsl.passes.hoisting import hoist_weight_only
from nndsl.passes.last_step import pick_last_early
from nndsl.passes.legalization import legalize
from nndsl.passes.narrowing import Narrowing, narrow_products
from nndsl.passes.norm_folding import fold_norms
from nndsl.passes.planar_input import keep_input_planar
from nndsl.passes.pooling import fuse_conv_pool, sink_unpooling
from nndsl.passes.rematerialization import rematerialize
from nndsl.passes.shared_keys import share_keys
from nndsl.passes.sparse_permutes import permute_sparse
from nndsl.passes.split_k import split_k
from nndsl.passes.split_loops import split_loops
from nndsl.passes.stacks import expand_stacks
from nndsl.passes.transposed_convolution import deconv_to_conv
from nndsl.passes.winograd import winograd
from nndsl.tensor.printer import show_program
from nndsl.tensor.program import InvalidProgram, Program
from nndsl.tensor.verifier import verify

Pass = partial[Program]
"""A function with its settings. Its name is the function's."""


def cpu_passes(lanes: int, can_permute: bool, narrowing: Narrowing | None = None) -> list[Pass]:
    """The passes for vectors of so many `lanes`. A processor that `can_permute` picks lanes by a vector of indexes."""
    # Products in int8 save more than Winograd's, which need float32.
    is_int8 = narrowing is not None and narrowing.precision == "int8"
    return [
        partial(drive_by_events),
        partial(sink_unpooling),
        partial(fold_norms),
        partial(share_keys),
        partial(pick_last_early),
        *([] if is_int8 else [partial(winograd, lanes=lanes)]),  # first among those on convolutions: it saves the most
        partial(deconv_to_conv, lanes=lanes),
        partial(fuse_conv_pool, lanes=lanes),  # ahead of split-K, which fills the lanes of what is still narrow
        partial(split_loops, lanes=lanes),  # likewise: adding up lanes would lengthen each step of a scan
        partial(split_k, lanes=lanes),
        partial(merge_conv_groups, lanes=lanes),
        partial(keep_input_planar, lanes=lanes),
        *([partial(permute_sparse, lanes=lanes)] if can_permute else []),
        partial(concatenate_takes),  # after every pass that makes a `Take`
        partial(hoist_weight_only),  # after every pass that rearranges weights
        *([partial(narrow_products, narrowing=narrowing)] if narrowing else []),  # once each weight is a variable
        partial(legalize, fuses_outputs=True),
        partial(rematerialize),
    ]


CUDA_PASSES = [
    partial(expand_stacks),
    partial(share_keys),
    partial(pick_last_early),
    partial(hoist_weight_only),
    partial(legalize),
    partial(rematerialize, rows_take_turns=False),
]
"""The CPU has a kernel for a `Stack`. Its other passes serve vector registers, or scalar loops over events."""


def after_each(passes: Sequence[Pass], program: Program) -> Iterator[tuple[str, Program]]:
    """Each pass's name and its result, which has been verified."""
    for run in passes:
        name = run.func.__name__
        try:
            result = run(program)
            if result is not program:
                verify(result)
        except InvalidProgram as fault:
            raise InvalidProgram(f"in the pass {name}: {fault}") from None
        program = result
        yield name, program


def run_passes(passes: Sequence[Pass], program: Program) -> Program:
    for _, result in after_each(passes, program):
        program = result
    return program


def show_passes(passes: Sequence[Pass], program: Program) -> str:
    """The program as lowering left it, and after each pass that changed it, for `nndsl compile --emit passes`."""
    shown = show_program(program)
    sections = [f"# after lowering\n{shown}"]
    for name, result in after_each(passes, program):
        text = show_program(result)
        if text != shown:
            sections.append(f"# after {name}\n{text}")
        shown = text
    return "\n".join(sections)
