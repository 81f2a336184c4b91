from nndsl.cli.resolve import waiting_layers as waiting_layers  # noqa: F401, E402 forward
