"""Where each tensor lies, for one batch size and length. Offsets and sizes count bytes."""

from nndsl.backends.cuda.codegen.addressing import elements
from nndsl.backends.cuda.codegen.writer import KernelArgument
from nndsl.backends.cuda.driver.device import MAPPED_BYTES, Arena
from nndsl.backends.cuda.kernels.launches import LaunchPlan
from nndsl.passes.layout import external
from nndsl.schedule.costs import Chunks
from nndsl.schedule.memory import allocate
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Extents, Tensor

LARGEST_MAPPED_INPUT = 2**15  # a larger one is copied, since each read of mapped memory crosses the bus


class Places:
    """Takes the memory planner's result, aligns it, and adds room for the caller's arrays and for cuBLAS."""

    def __init__(self, launches: LaunchPlan, extents: Extents, itemsize: int, capacity: int) -> None:
        self.workspace: dict[KernelArgument, int] = {}
        self.state: dict[Tensor, int] = {}  # of a stream, in the same order for every size of call
        self.mapped: dict[Tensor, int] = {}  # small arrays from the host, which kernels reach with no copy
        self.copied: dict[Tensor, int] = {}  # the other arrays from the host, in the workspace
        workspace = Arena()
        state = Arena()
        mapped = Arena()

        chunks = Chunks(extents.batch, launches.chunks)
        memory = allocate(launches.plan, extents, chunks, lambda tensor: external(tensor.type, 1), capacity)
        self.rings = {tensor: place.ring for tensor, place in memory.allocations.items() if place.ring}
        aligned: dict[int, int] = {}  # by the planner's offset, which tensors share
        for tensor, place in sorted(memory.allocations.items(), key=lambda entry: entry[0].number):
            if place.storage == "state":
                self.state[tensor] = state.take(place.size * itemsize)
                continue
            if place.offset not in aligned:
                aligned[place.offset] = workspace.take(place.size * itemsize)
            self.workspace[KernelArgument("tensor", tensor)] = aligned[place.offset]

        lone = (part.stages[0].stage for launch in launches.launches for part in launch.parts if not part.per_block)
        read_often = {view.base for stage in lone if stage.sums for view in stage.reads}
        program = launches.plan.program
        for tensor in (*program.inputs.values(), *(output.tensor for output in program.outputs.values())):
            size = elements(tensor.type, extents) * itemsize
            is_slow = isinstance(tensor.primitive, Input) and (size > LARGEST_MAPPED_INPUT or tensor in read_often)
            if is_slow or mapped.size + size > MAPPED_BYTES:
                self.copied[tensor] = workspace.take(size)
            else:
                self.mapped[tensor] = mapped.take(size)

        self.state_size = state.size
        self.workspace_size = workspace.size
        for launch in launches.launches:
            scratch = Arena(workspace.size)  # each launch uses the same room again
            for x in launch.by_cublas:
                self.workspace[KernelArgument("scratch", x)] = scratch.take(elements(x.type, extents) * itemsize)
            self.workspace_size = max(self.workspace_size, scratch.size)
