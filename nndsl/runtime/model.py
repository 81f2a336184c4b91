from nndsl.model import Model as Model  # noqa: F401, E402 forward
