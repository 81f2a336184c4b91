from nndsl.draw.montage import GAP as GAP  # noqa: F401, E402 forward
from nndsl.draw.montage import INNER_GAP as INNER_GAP  # noqa: F401, E402 forward
from nndsl.draw.montage import write_montage as write_sheet  # noqa: F401, E402 forward
