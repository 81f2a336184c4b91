from nndsl.graph.ir import settled_layers as settled_layers  # noqa: F401, E402 forward
from nndsl.graph.validation import check_groups as check_groups  # noqa: F401, E402 forward
from nndsl.graph.validation import check_temperature as check_temperature  # noqa: F401, E402 forward
from nndsl.lower.mean_field import Reversed as Reversed  # noqa: F401, E402 forward
from nndsl.lower.mean_field import at_final_temperature as at_rest  # noqa: F401, E402 forward
from nndsl.lower.mean_field import is_tempered as is_tempered  # noqa: F401, E402 forward
