from nndsl.training.progress import Report as Report  # noqa: F401, E402 forward
from nndsl.training.progress import progress as progress  # noqa: F401, E402 forward
from nndsl.training.progress import quiet as quiet  # noqa: F401, E402 forward
