from nndsl.graph.elaboration import as_path as as_path  # noqa: F401, E402 forward
