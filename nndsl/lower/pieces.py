from nndsl.lower.programs import as_chunked as for_pieces  # noqa: F401, E402 forward
from nndsl.lower.programs import is_chunkable as suits_pieces  # noqa: F401, E402 forward
