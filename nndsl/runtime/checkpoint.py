from nndsl.training.checkpoint import SECONDS_BETWEEN_SAVES as SECONDS_BETWEEN_SAVES  # noqa: F401, E402 forward
from nndsl.training.checkpoint import SLOW_STRETCH as SLOW_STRETCH  # noqa: F401, E402 forward
from nndsl.training.checkpoint import WORK_FOR_A_SAVE as WORK_FOR_A_SAVE  # noqa: F401, E402 forward
from nndsl.training.checkpoint import Checkpoint as Checkpoint  # noqa: F401, E402 forward
from nndsl.training.checkpoint import digest as digest  # noqa: F401, E402 forward
