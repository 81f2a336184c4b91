from nndsl.runtime.fast_path import FEW_VALUES as FEW_VALUES  # noqa: F401, E402 forward
from nndsl.runtime.fast_path import FastPath as Shortcut  # noqa: F401, E402 forward
from nndsl.runtime.fast_path import Scalings as Scalings  # noqa: F401, E402 forward
from nndsl.runtime.fast_path import cache_key as signature  # noqa: F401, E402 forward
from nndsl.runtime.fast_path import fast_path_for as shortcut_for  # noqa: F401, E402 forward
