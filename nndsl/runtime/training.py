from nndsl.training.loop import TrainingLoop as Training  # noqa: F401, E402 forward
