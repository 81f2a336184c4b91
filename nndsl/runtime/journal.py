from nndsl.training.rollback import BYTES_IN_A_SEGMENT as BYTES_IN_A_CHAPTER  # noqa: F401, E402 forward
from nndsl.training.rollback import SECONDS_BETWEEN_SNAPSHOTS as SECONDS_BETWEEN_SNAPSHOTS  # noqa: F401, E402 forward
from nndsl.training.rollback import SECONDS_FOR_A_SNAPSHOT as SECONDS_FOR_A_SNAPSHOT  # noqa: F401, E402 forward
from nndsl.training.rollback import Steps as Steps  # noqa: F401, E402 forward
from nndsl.training.rollback import UndoLog as Journal  # noqa: F401, E402 forward
