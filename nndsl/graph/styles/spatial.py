from nndsl.graph.styles import Conv as Conv  # noqa: F401, E402 forward
from nndsl.graph.styles import Deconv as Deconv  # noqa: F401, E402 forward
from nndsl.graph.styles import Interpolate as Interpolate  # noqa: F401, E402 forward
from nndsl.graph.styles import MaxPool as MaxPool  # noqa: F401, E402 forward
from nndsl.graph.styles import Pool as Pool  # noqa: F401, E402 forward
from nndsl.graph.styles import WindowAxis as Axis  # noqa: F401, E402 forward
from nndsl.graph.styles import Windowed as Windowed  # noqa: F401, E402 forward
from nndsl.graph.styles import per_dimension as per_dimension  # noqa: F401, E402 forward
