from nndsl.training.rules.kmeans import CANDIDATES_PER_CENTRE as CANDIDATES_PER_CENTRE  # noqa: F401, E402 forward
from nndsl.training.rules.kmeans import FEWEST_CANDIDATES as FEWEST_CANDIDATES  # noqa: F401, E402 forward
