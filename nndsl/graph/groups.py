from nndsl.graph.ir import Group as Group  # noqa: F401, E402 forward
