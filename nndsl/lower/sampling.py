from nndsl.lower.programs import causes_of as causes_of  # noqa: F401, E402 forward
from nndsl.lower.programs import latent_layers as latent_layers  # noqa: F401, E402 forward
from nndsl.lower.programs import sampled_layers as sampled_layers  # noqa: F401, E402 forward
