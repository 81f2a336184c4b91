from nndsl.runtime.settling import Settled as Settled  # noqa: F401, E402 forward
from nndsl.runtime.settling import check_settles as check_settles  # noqa: F401, E402 forward
from nndsl.runtime.settling import energy as energy  # noqa: F401, E402 forward
from nndsl.runtime.settling import settle as settle  # noqa: F401, E402 forward
