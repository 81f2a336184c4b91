from nndsl.training.rules.ridge import MOST_FEATURES as MOST_FEATURES  # noqa: F401, E402 forward
from nndsl.training.rules.ridge import PRODUCTS_AT_ONCE as PRODUCTS_AT_ONCE  # noqa: F401, E402 forward
