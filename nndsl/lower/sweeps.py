from nndsl.lower.settling import GibbsSampler as Sweeps  # noqa: F401, E402 forward
from nndsl.lower.settling import LayerState as Answer  # noqa: F401, E402 forward
from nndsl.lower.settling import UpdateOrder as Turns  # noqa: F401, E402 forward
