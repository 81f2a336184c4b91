from nndsl.graph.styles import Distance as Distance  # noqa: F401, E402 forward
from nndsl.graph.styles import Full as Full  # noqa: F401, E402 forward
from nndsl.graph.styles import Random as Random  # noqa: F401, E402 forward
