"""An epoch of a rule that takes sequences one at a time, in order: each for its own length, a long one in pieces."""

import time
from functools import partial

import numpy as np

from nndsl.graph.learning import taught_outputs
from nndsl.lower.axes import CLOCK
from nndsl.lower.pieces import AHEAD, WHOLE_LENGTH, is_stepwise, shortest_piece
from nndsl.lower.randomness import SEED, generator
from nndsl.memory import check_memory
from nndsl.runtime.engine import CompiledProgram
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.program import Array, Extents
from nndsl.training.loader import BYTES_AT_A_TIME, Shard
from nndsl.training.minibatch import EpochRunner

VALUES_IN_A_PIECE = 2**26  # of all tensors together: a fraction of a second, so that Ctrl-C is soon heard
SHORTEST_PIECE = 256  # in steps: each piece copies all the weights in and out
LONGEST_PIECE = 4096  # past this, that copy no longer shows
PIECE_OF_EVENTS = 2**14  # where a step touches few weights, that copy takes as long as two thousand steps
BYTES_FOR_A_CUT = 6 * 8  # about six arrays of int64 say where each piece lies


def _lengths(shard: Shard) -> Array:
    """With several clocks, a row keeps its padding."""
    if shard.batch.masks and shard.layout.graph.has_one_length:
        (mask,) = shard.batch.masks.values()
        return np.asarray(mask.sum(1)[shard.rows])
    return np.full(len(shard), shard.batch.extents.steps)


def steps_shown(shard: Shard) -> Array:
    """For each row. Its last steps are left out if a synapse would read a target there that lies past the end."""
    ahead = max((output.ahead for output in taught_outputs(shard.layout.graph)), default=0)
    return np.asarray(np.maximum(_lengths(shard) - ahead, 0))


class SequenceRunner(EpochRunner):
    """A step of training is a piece of a sequence. An epoch's `rows` are steps of time."""

    _cuts: tuple[Array, Array, Array]  # the row of each piece, and its first and last step

    def _train_on_shard(self, name: str, where: str) -> None:
        """A call takes pieces of one length. Each sequence has one seed, so its draws do not depend on the cuts."""
        epoch_state = self.state.epoch_state
        lengths, shown = _lengths(self.shard), steps_shown(self.shard)
        longest = self._piece_length() or int(lengths.max())
        counts = -(-shown // longest)
        pieces = int(counts.sum())
        check_memory(BYTES_FOR_A_CUT * pieces, f"the order of {pieces:,} pieces", "give the data in batches")
        owners = np.repeat(np.arange(len(lengths)), counts)
        clocks = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * longest
        sizes = np.minimum(shown[owners] - clocks, longest)
        ends = np.append(np.flatnonzero(np.diff(sizes)) + 1, len(sizes))
        random = generator(self.engine.seed, "epoch", self.slots.steps - epoch_state.steps)
        seeds = random.integers(HASH_RANGE, size=len(lengths))
        rows = self.shard.rows
        self._cuts = rows[owners], clocks, clocks + sizes - 1
        most = max(1, BYTES_AT_A_TIME * self.shard.batch.extents.steps // (self.shard.row_size * int(sizes[0])))
        while (first := epoch_state.steps) < len(sizes):
            began = time.perf_counter()
            end = min(ends[ends.searchsorted(first, "right")], first + min(most, self.steps_per_call))
            own = owners[first:end]
            scalars = {CLOCK: clocks[first:end], WHOLE_LENGTH: lengths[own], SEED: seeds[own]}
            steps = partial(self._pieces, self.shard, self.compiled, rows[own], int(sizes[first]), scalars)
            self.slots.steps += len(own)
            losses = self.undo_log.run(steps, len(own))
            self._record(losses * shown[own], 1, int(sizes[first:end].sum()), name, where)
            self._pace(len(own), began)
        self.slots.steps += int(shown.sum()) - len(sizes)  # the next seeds go by steps of time, and not by pieces

    def _place(self, step: int) -> str:
        return "in row {:,}, within steps {:,} to {:,}".format(*(column[step] for column in self._cuts))

    def _piece_length(self) -> int | None:
        program = self.compiled.program
        if not (is_stepwise(self.shard.layout.graph) and (least := shortest_piece(program))):
            return None
        if self.compiled.executable.is_event_driven:
            return max(least, PIECE_OF_EVENTS)
        values = sum(x.type.size for x in program.tensors if x.type.time)
        return max(least, SHORTEST_PIECE, min(VALUES_IN_A_PIECE // values, LONGEST_PIECE))

    @staticmethod
    def _pieces(
        shard: Shard, compiled: CompiledProgram, rows: Array, size: int, scalars: dict[str, Array], count: int
    ) -> Array:
        """Runs the first `count` of some pieces of this `size`, and gives their losses."""
        arrays = {name: values[:count] for name, values in scalars.items()}
        rows = rows[:count]
        for name, tensor in compiled.program.inputs.items():
            given, _, ahead = name.partition(AHEAD)
            if tensor.type.time:
                steps = arrays[CLOCK][:, None] + np.arange(size) + int(ahead or 0)
                steps = np.minimum(steps, arrays[WHOLE_LENGTH][:, None] - 1)  # the program reads 0 past the end
                arrays[name] = shard.batch.arrays[given][rows[:, None], steps]
            elif tensor.type.batch:
                arrays[name] = shard.batch.arrays[name][rows]
        inputs = list(map(np.ascontiguousarray, compiled.inputs(arrays)))
        return compiled.executable.repeat(inputs, Extents(size, 1), np.arange(count)[:, None])[0]
