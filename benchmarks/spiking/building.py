"""The time and the peak memory of building a network's synapses, each in a fresh process."""

from collections.abc import Iterator

from benchmarks.spiking.rows import CUBA
from benchmarks.startup import python

SYNAPSES_A_UNIT = 80
HEAD = """
| building CUBA, up to the end of its first step | seconds | peak memory, MB | bytes for each further synapse |
| --- | ---: | ---: | ---: |"""
FIRST_STEP = "import nndsl; nndsl.load({!r}, dict(size={}), 'Cuba').compile()(steps=1)"


def building_rows(synapses: int) -> Iterator[str]:
    """A hundredth and a tenth as many go first, to show what Python and the libraries cost, and how the rest grows."""
    yield HEAD
    last = None
    for count in (synapses // 100, synapses // 10, synapses):
        size = max(SYNAPSES_A_UNIT, count // SYNAPSES_A_UNIT // 5 * 5)  # a fifth of the units are inhibitory
        program = FIRST_STEP.format(str(CUBA), size)
        python("-c", program)  # compiles the kernels
        cost = python("-c", program)
        count, memory = size * SYNAPSES_A_UNIT, cost.memory * 1024
        slope = f"{(memory - last[1]) / (count - last[0]):.0f}" if last and count > last[0] else ""
        yield f"| {count:,} synapses | {cost.seconds:.1f} | {memory / 1e6:,.0f} | {slope} |"
        last = count, memory
