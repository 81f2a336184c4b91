"""Where each tensor lies, for one batch size and length. Offsets and sizes count bytes."""

from typing import Any

import numpy as np

from nndsl.backends.cuda.codegen.operands import elements
from nndsl.backends.cuda.codegen.source import Parameter
from nndsl.backends.cuda.driver.device import MAILBOX_BYTES
from nndsl.backends.cuda.driver.variables import ALIGNMENT
from nndsl.backends.cuda.kernels.launches import Code
from nndsl.passes.layout import external, round_up
from nndsl.schedule.costs import Chunks
from nndsl.schedule.memory import allocate
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Extents, Tensor

WORKSPACE, STATE = "workspace", "state"
LARGEST_MAILED_INPUT = 2**15


class Places:
    """An input or output that is on the host is `mailed` if it is small, and else `staged` in the workspace.

    A stream's `state` has the same order for every size of call.
    """

    def __init__(self, code: Code, extents: Extents, dtype: np.dtype[Any], capacity: int) -> None:
        def aligned(count: int) -> int:
            return round_up(count * dtype.itemsize, ALIGNMENT)

        program, chunks = code.plan.program, Chunks(extents.batch, code.chunks)
        places = allocate(code.plan, extents, chunks, lambda tensor: external(tensor.type, 1), capacity).allocations
        self.rings = {tensor: place.ring for tensor, place in places.items() if place.ring}
        self.workspace, self.state, self.state_size = dict[Parameter, int](), dict[Tensor, int](), 0
        starts, end = dict[int, int](), 0
        for tensor, place in sorted(places.items(), key=lambda entry: entry[0].number):
            if place.storage == "state":
                self.state[tensor], self.state_size = self.state_size, self.state_size + aligned(place.size)
                continue
            if place.offset not in starts:
                starts[place.offset], end = end, end + aligned(place.size)
            self.workspace[Parameter("address", tensor)] = starts[place.offset]

        self.mailed, self.staged, used = dict[Tensor, int](), dict[Tensor, int](), 0
        spread = (part.works[0] for launch in code.launches for part in launch.parts if not part.owned)
        read_often = {view.base for work in spread if work.stage.sums for view in work.stage.reads}
        for tensor in (*program.inputs.values(), *(output.tensor for output in program.outputs.values())):
            size = aligned(elements(tensor.type, extents))
            is_slow = isinstance(tensor.primitive, Input) and (size > LARGEST_MAILED_INPUT or tensor in read_often)
            if is_slow or used + size > MAILBOX_BYTES:
                self.staged[tensor], end = end, end + size
            else:
                self.mailed[tensor], used = used, used + size

        self.workspace_size = end
        for launch in code.launches:
            used = end
            for tensor in launch.by_library:
                self.workspace[Parameter("scratch", tensor)] = used
                used += aligned(elements(tensor.type, extents))
            self.workspace_size = max(self.workspace_size, used)
