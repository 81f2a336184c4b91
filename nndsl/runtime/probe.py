from nndsl.runtime.dask_probe import answer as answer  # noqa: F401, E402 forward
from nndsl.runtime.dask_probe import is_probe as is_probe  # noqa: F401, E402 forward
