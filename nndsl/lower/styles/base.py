from nndsl.lower.styles import ArrowInput as Source  # noqa: F401, E402 forward
from nndsl.lower.styles import PortWeight as Matrix  # noqa: F401, E402 forward
from nndsl.lower.styles import propagate as carry  # noqa: F401, E402 forward
