from nndsl.training.loader import are_batches as are_batches  # noqa: F401, E402 forward
from nndsl.training.loader import by_layers as by_layers  # noqa: F401, E402 forward
from nndsl.training.loader import shard_of as feed_of  # noqa: F401, E402 forward
from nndsl.training.loader import unpacked as unpacked  # noqa: F401, E402 forward
