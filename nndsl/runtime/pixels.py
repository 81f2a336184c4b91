from nndsl.runtime.inputs.pixels import SCALING_HINT as SCALING_HINT  # noqa: F401, E402 forward
from nndsl.runtime.inputs.pixels import SCALINGS as SCALINGS  # noqa: F401, E402 forward
from nndsl.runtime.inputs.pixels import WHITE as WHITE  # noqa: F401, E402 forward
from nndsl.runtime.inputs.pixels import PixelDepth as Depth  # noqa: F401, E402 forward
from nndsl.runtime.inputs.pixels import PixelScaling as Pixels  # noqa: F401, E402 forward
from nndsl.runtime.inputs.pixels import white_of as white_of  # noqa: F401, E402 forward
