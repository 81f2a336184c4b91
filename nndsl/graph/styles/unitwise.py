from nndsl.graph.styles import Average as Average  # noqa: F401, E402 forward
from nndsl.graph.styles import Identity as Identity  # noqa: F401, E402 forward
from nndsl.graph.styles import Last as Last  # noqa: F401, E402 forward
from nndsl.graph.styles import OneToOne as OneToOne  # noqa: F401, E402 forward
from nndsl.graph.styles import Unitwise as Unitwise  # noqa: F401, E402 forward
