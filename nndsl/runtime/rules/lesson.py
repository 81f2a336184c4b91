from nndsl.training.trainer import ROWS_AT_A_TIME as ROWS_AT_A_TIME  # noqa: F401, E402 forward
from nndsl.training.trainer import VALUES_PER_BLOCK as VALUES_PER_BLOCK  # noqa: F401, E402 forward
from nndsl.training.trainer import Result as Result  # noqa: F401, E402 forward
from nndsl.training.trainer import Trainer as Lesson  # noqa: F401, E402 forward
from nndsl.training.trainer import TrainingContext as Course  # noqa: F401, E402 forward
