"""What the runtime asks of a back end."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Array, Extents, Program, Tensor, Type


def delays_of(program: Program) -> list[Tensor]:
    """The passes keep them all, in this order."""
    return [tensor for tensor in program.tensors if isinstance(tensor.primitive, Delay)]


class Store(Protocol):
    """Variables, in the back end's own layout. They start at zero."""

    def read(self, name: str) -> Array: ...

    def write(self, name: str, values: Array) -> None: ...

    def is_finite(self) -> bool: ...

    def snapshot(self, unused: Any = None) -> Any:
        """A copy of every variable, which may take the place of an earlier, `unused` one."""

    def restore(self, snapshot: Any) -> None: ...


class Executable(Protocol):
    """Takes the program's inputs in order, as C-ordered arrays of the back end's type, which the caller has checked."""

    is_event_driven: bool  # then a step costs by its units and its spikes, however many weights there are

    def run(self, inputs: Sequence[Array], extents: Extents, state: Any = None, clock: int = 0) -> list[Array]:
        """A streaming program also takes its `new_state`, and the number of steps that it has run."""

    def prepared(self, extents: Extents, shape: tuple[int, ...], state: Any = None) -> Callable[[Array, int], Array]:
        """The quickest `run` for one input and the clock, and one output, which comes in this shape."""

    def new_state(self) -> Any:
        """Empty. `run` makes room in it as the steps need, and first checks that there is memory for that."""

    def saved_state(self, state: Any) -> Any:
        """A copy that can be pickled."""

    def restored_state(self, saved: Any, extents: Extents) -> Any:
        """From the `saved_state` of the same program, which may have been compiled in another process."""

    def past(self, state: Any, delay: int, extents: Extents, clock: int) -> Array:
        """What the one of `delays_of` the program with this number has still to deliver, as (steps, batch, values).

        Steps before the first are left out.
        """

    def set_past(self, state: Any, delay: int, extents: Extents, clock: int, values: Array) -> None:
        """Replaces those steps of the delay's operand, for all that read them."""

    def reserve(self, state: Any, extents: Extents, steps: int) -> None:
        """Makes the room for so many steps now, so that a refusal does not wait until they have been run."""

    def listing(self, stage: str) -> str:
        """The text of one of the back end's own stages."""

    def repeat(self, inputs: Sequence[Array], extents: Extents, order: Array) -> list[Array]:
        """Runs once for each row of `order`, which picks a batch out of each input that has one.

        The other inputs, and all outputs, hold one entry for each run.
        """


class Backend(Protocol):
    dtype: np.dtype[Any]
    threads: int

    def store(self, variables: Mapping[str, Type]) -> Store: ...

    def compile(
        self, program: Program, stores: Sequence[Any], streaming: bool = False, full_precision: bool = False
    ) -> Executable:
        """With `full_precision`, it rounds nothing to the back end's narrower precision, if that has one."""

    def resident(self, array: Array) -> Any:
        """Training data, where the kernels read it. It stands for the array among the inputs of `repeat`."""
