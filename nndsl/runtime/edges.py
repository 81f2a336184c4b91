from nndsl.runtime.fast_path import FastPath as Shortcut  # noqa: F401, E402 forward
from nndsl.runtime.inputs.edges import FAR as FAR  # noqa: F401, E402 forward
from nndsl.runtime.inputs.edges import LARGEST_LOOK_UP as LARGEST_LOOK_UP  # noqa: F401, E402 forward
from nndsl.runtime.inputs.edges import SHORTEST_SIDE as SHORTEST_SIDE  # noqa: F401, E402 forward
from nndsl.runtime.inputs.edges import Edges as Edges  # noqa: F401, E402 forward
from nndsl.runtime.inputs.edges import TensorSpec as Edge  # noqa: F401, E402 forward
