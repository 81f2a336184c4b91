from nndsl.training.evaluation import Evaluator as Holdout  # noqa: F401, E402 forward
from nndsl.training.holdout import RARE as RARE  # noqa: F401, E402 forward
from nndsl.training.holdout import folds as folds  # noqa: F401, E402 forward
from nndsl.training.holdout import scorable as scorable  # noqa: F401, E402 forward
from nndsl.training.holdout import split as split  # noqa: F401, E402 forward
from nndsl.training.holdout import split_shard as split_feed  # noqa: F401, E402 forward
from nndsl.training.holdout import splits_in_time as splits_in_time  # noqa: F401, E402 forward
