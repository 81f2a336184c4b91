from nndsl.lower.styles import propagate_back as carry_back  # noqa: F401, E402 forward
