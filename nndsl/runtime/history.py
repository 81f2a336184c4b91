from nndsl.training.history import Epoch as Epoch  # noqa: F401, E402 forward
from nndsl.training.history import History as History  # noqa: F401, E402 forward
