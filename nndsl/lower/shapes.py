from nndsl.lower.axes import flattened as flattened  # noqa: F401, E402 forward
from nndsl.lower.axes import in_one_row as in_one_row  # noqa: F401, E402 forward
from nndsl.lower.axes import positions as positions  # noqa: F401, E402 forward
