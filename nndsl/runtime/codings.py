from nndsl.runtime.inputs.codings import BITS as BITS  # noqa: F401, E402 forward
from nndsl.runtime.inputs.codings import CODINGS as CODINGS  # noqa: F401, E402 forward
from nndsl.runtime.inputs.codings import FROM_OTHER_CODING as FROM_OTHER_CODING  # noqa: F401, E402 forward
from nndsl.runtime.inputs.codings import SPINS as SPINS  # noqa: F401, E402 forward
from nndsl.runtime.inputs.codings import coding_of as coding_of  # noqa: F401, E402 forward
from nndsl.runtime.inputs.codings import own_coding as own_coding  # noqa: F401, E402 forward
from nndsl.runtime.inputs.codings import recoding as recoding  # noqa: F401, E402 forward
from nndsl.runtime.inputs.codings import recoding_by_row as recoding_by_row  # noqa: F401, E402 forward
