from nndsl.graph.spec import for_view as for_view  # noqa: F401, E402 forward
