from nndsl.syntax.diagnostics import INVISIBLE as INVISIBLE  # noqa: F401, E402 forward
from nndsl.syntax.diagnostics import normal_name as normal_name  # noqa: F401, E402 forward
