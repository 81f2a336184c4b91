from nndsl.syntax.formatter import formatted as formatted  # noqa: F401, E402 forward
