"""Refuses work that would not fit in memory, before any of it is allocated."""

from nndsl.errors import ZooError

USABLE_SHARE = 0.8
ALWAYS_FITS = 64 * 2**20


def check_memory(size: int, purpose: str, hint: str | None = None) -> None:
    if size <= ALWAYS_FITS:
        return
    import psutil

    usable = psutil.virtual_memory().available * USABLE_SHARE
    if size > usable:
        message = f"{purpose} would take {size / 1e9:,.1f} GB, and the limit here is {usable / 1e9:,.1f} GB"
        raise ZooError(f"{message}: {USABLE_SHARE:.0%} of the memory that is free", hint=hint)
