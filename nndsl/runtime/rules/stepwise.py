from nndsl.training.rules.cd import BYTES_FOR_A_CHAIN_UNIT as BYTES_FOR_A_CHAIN_UNIT  # noqa: F401, E402 forward
from nndsl.training.rules.kohonen import LAST_RADIUS as LAST_RADIUS  # noqa: F401, E402 forward
from nndsl.training.rules.kohonen import NARROWEST_RADIUS as NARROWEST_RADIUS  # noqa: F401, E402 forward
