from nndsl.training.fit import AGAIN_HINT as AGAIN_HINT  # noqa: F401, E402 forward
from nndsl.training.fit import VALIDATION_SHARE as VALIDATION_SHARE  # noqa: F401, E402 forward
from nndsl.training.fit import FitOptions as FitOptions  # noqa: F401, E402 forward
from nndsl.training.fit import ReservedHoldout as Reserved  # noqa: F401, E402 forward
from nndsl.training.fit import fit as fit  # noqa: F401, E402 forward
