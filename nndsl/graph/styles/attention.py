from nndsl.graph.styles import Attention as Attention  # noqa: F401, E402 forward
