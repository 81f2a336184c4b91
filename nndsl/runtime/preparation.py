from nndsl.runtime.inputs.preparation import FLOAT32_REACH as FLOAT32_REACH  # noqa: F401, E402 forward
from nndsl.runtime.inputs.preparation import MATCHINGS as MATCHINGS  # noqa: F401, E402 forward
from nndsl.runtime.inputs.preparation import Preparation as Preparation  # noqa: F401, E402 forward
from nndsl.runtime.inputs.preparation import Scaling as Scaling  # noqa: F401, E402 forward
