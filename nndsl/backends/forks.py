"""Sees to it that the child of a fork inherits no lock from a thread that it does not have."""

import os
import sys
import threading
from functools import cached_property

COMPILING = threading.RLock()
"""Held while kernels are loaded or tables written. A fork waits for it."""


def _unlock_cached_properties() -> None:
    """Before Python 3.12, all the instances of a class share one lock for each of these."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(("nndsl.", "networkx.classes"))]
    for owner in {value for module in modules for value in vars(module).values() if isinstance(value, type)}:
        for attribute in vars(owner).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_cached_properties)
