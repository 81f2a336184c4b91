from nndsl.training.weighting import BALANCED as BALANCED  # noqa: F401, E402 forward
from nndsl.training.weighting import classes_in as classes_in  # noqa: F401, E402 forward
from nndsl.training.weighting import takes_classes as takes_classes  # noqa: F401, E402 forward
from nndsl.training.weighting import with_class_weights as with_class_weights  # noqa: F401, E402 forward
from nndsl.training.weighting import with_row_weights as with_row_weights  # noqa: F401, E402 forward
