from nndsl.errors import extra as extra  # noqa: F401, E402 forward
