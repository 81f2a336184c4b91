from nndsl.graph.activations import has_margin as has_margin  # noqa: F401, E402 forward
from nndsl.graph.activations import is_random as is_random  # noqa: F401, E402 forward
from nndsl.graph.activations import is_yes_or_no as is_yes_or_no  # noqa: F401, E402 forward
from nndsl.graph.activations import saturation_levels as levels  # noqa: F401, E402 forward
from nndsl.graph.activations import threshold_levels as threshold_levels  # noqa: F401, E402 forward
from nndsl.graph.expressions import COMPARISONS as COMPARISONS  # noqa: F401, E402 forward
