from nndsl.runtime.call import WORK_FOR_A_VALUE as WORK_FOR_A_VALUE  # noqa: F401, E402 forward
from nndsl.runtime.call import WORK_IN_A_BLOCK as WORK_IN_A_BLOCK  # noqa: F401, E402 forward
