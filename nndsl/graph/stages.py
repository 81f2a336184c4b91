from nndsl.graph import rules
from nndsl.graph.options import ADAM as ADAM  # noqa: F401, E402 forward
from nndsl.graph.options import AUTO as AUTO  # noqa: F401, E402 forward
from nndsl.graph.options import COUNTS as COUNTS  # noqa: F401, E402 forward
from nndsl.graph.options import FRACTIONS as FRACTIONS  # noqa: F401, E402 forward
from nndsl.graph.options import OPTIMIZERS as OPTIMIZERS  # noqa: F401, E402 forward
from nndsl.graph.options import ORDERS as ORDERS  # noqa: F401, E402 forward
from nndsl.graph.options import SCHEDULES as SCHEDULES  # noqa: F401, E402 forward
from nndsl.graph.options import SETTLE_OPTIONS as SETTLE  # noqa: F401, E402 forward
from nndsl.graph.options import LayersNamed as LayersNamed  # noqa: F401, E402 forward
from nndsl.graph.options import changed_settle as changed_settle  # noqa: F401, E402 forward
from nndsl.graph.options import read_option as read_option  # noqa: F401, E402 forward
from nndsl.graph.options import read_settle as read_settle  # noqa: F401, E402 forward
from nndsl.graph.options import read_train_line as read_stage  # noqa: F401, E402 forward

RULES = {name: (*x.layer_options, *x.options) for name, x in rules.RULES.items()}  # transitional
SUPERVISED = frozenset(name for name, x in rules.RULES.items() if x.supervised)
