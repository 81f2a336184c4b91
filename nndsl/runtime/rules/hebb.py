from nndsl.training.rules.hebb import BYTES_FOR_A_UNIT as BYTES_FOR_A_UNIT  # noqa: F401, E402 forward
