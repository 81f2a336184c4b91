from nndsl.lower.initializers import initial_entries as starting_entries  # noqa: F401, E402 forward
from nndsl.lower.initializers import initial_pattern as starting_pairs  # noqa: F401, E402 forward
from nndsl.lower.initializers import single_threaded_blas as one_thread  # noqa: F401, E402 forward
