from nndsl.training.minibatch import BYTES_IN_A_QUICK_STEP as BYTES_IN_A_QUICK_STEP  # noqa: F401, E402 forward
from nndsl.training.minibatch import DECAYS as DECAYS  # noqa: F401, E402 forward
from nndsl.training.minibatch import SECONDS_PER_CALL as SECONDS_PER_CALL  # noqa: F401, E402 forward
from nndsl.training.minibatch import Diverged as Diverged  # noqa: F401, E402 forward
from nndsl.training.minibatch import MinibatchTrainer as Drill  # noqa: F401, E402 forward
