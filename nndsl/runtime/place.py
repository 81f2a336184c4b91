from nndsl.training.trainer import EpochState as Lap  # noqa: F401, E402 forward
from nndsl.training.trainer import TrainingState as Place  # noqa: F401, E402 forward
