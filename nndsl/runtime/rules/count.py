from nndsl.training.trainer import Count as Count  # noqa: F401, E402 forward
