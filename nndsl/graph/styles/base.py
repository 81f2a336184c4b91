from nndsl.graph.scope import word as word  # noqa: F401, E402 forward
from nndsl.graph.styles import Shape as Shape  # noqa: F401, E402 forward
from nndsl.graph.styles import Style as Style  # noqa: F401, E402 forward
from nndsl.graph.styles import show_shape as show  # noqa: F401, E402 forward
from nndsl.graph.styles import units as units  # noqa: F401, E402 forward
