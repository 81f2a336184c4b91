from nndsl.training.evaluation import gradients as gradients  # noqa: F401, E402 forward
from nndsl.training.evaluation import loss as loss  # noqa: F401, E402 forward
