from nndsl.backends.cpu.store import address as address  # noqa: F401, E402 forward
