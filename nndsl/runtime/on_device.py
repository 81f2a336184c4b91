from nndsl.runtime.device_call import DLPACK_CUDA as DLPACK_CUDA  # noqa: F401, E402 forward
from nndsl.runtime.device_call import ON_THE_HOST as ON_THE_HOST  # noqa: F401, E402 forward
from nndsl.runtime.device_call import call_on_device as call_on_device  # noqa: F401, E402 forward
from nndsl.runtime.device_call import is_on_device as is_on_device  # noqa: F401, E402 forward
