from nndsl.cli.main import parse_arguments as parse_arguments  # noqa: F401, E402 forward
