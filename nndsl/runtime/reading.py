from nndsl.runtime.fetches import Fetches as Reading  # noqa: F401, E402 forward
from nndsl.runtime.fetches import fetches_for as reading  # noqa: F401, E402 forward
from nndsl.runtime.fetches import layer_names as layer_names  # noqa: F401, E402 forward
