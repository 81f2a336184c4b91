from nndsl.lower.variables import SparsePattern as Pairs  # noqa: F401, E402 forward
from nndsl.lower.variables import WeightLayout as Storage  # noqa: F401, E402 forward
from nndsl.lower.variables import variable_name as variable_name  # noqa: F401, E402 forward
