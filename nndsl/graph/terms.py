from nndsl.graph.expressions import BUILTINS as BUILTINS  # noqa: F401, E402 forward
from nndsl.graph.expressions import OPERATORS as OPERATORS  # noqa: F401, E402 forward
from nndsl.graph.expressions import RANDOM as RANDOM  # noqa: F401, E402 forward
from nndsl.graph.expressions import Apply as Apply  # noqa: F401, E402 forward
from nndsl.graph.expressions import Read as Read  # noqa: F401, E402 forward
from nndsl.graph.expressions import Term as Term  # noqa: F401, E402 forward
from nndsl.graph.expressions import walk as walk  # noqa: F401, E402 forward
