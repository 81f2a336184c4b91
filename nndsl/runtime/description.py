from nndsl.runtime.model_file import EDGE_TYPES as EDGE_TYPES  # noqa: F401, E402 forward
from nndsl.runtime.model_file import Description as Description  # noqa: F401, E402 forward
