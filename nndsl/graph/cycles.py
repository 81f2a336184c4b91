from nndsl.graph.validation import dependencies as all_needs  # noqa: F401, E402 forward
