from nndsl.lower.axes import CLOCK as CLOCK  # noqa: F401, E402 forward
from nndsl.lower.axes import LENGTHS as LENGTHS  # noqa: F401, E402 forward
