from nndsl.lower.programs import SERIES as SERIES  # noqa: F401, E402 forward
from nndsl.lower.programs import deviations as deviations  # noqa: F401, E402 forward
