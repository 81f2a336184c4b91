from nndsl.training.rules import train_lines as stages_of  # noqa: F401, E402 forward
from nndsl.training.rules import trainers_for as lessons_of  # noqa: F401, E402 forward
