from nndsl.training.rules.backprop import check_has_loss as check_has_loss  # noqa: F401, E402 forward
from nndsl.training.rules.backprop import differentiation as differentiation  # noqa: F401, E402 forward
from nndsl.training.rules.common import check_outputs_are_fed as check_outputs_are_fed  # noqa: F401, E402 forward
