"""A forked child inherits every lock as it was, and not the thread that would have released it."""

import functools
import os
import sys
import threading
from collections.abc import Callable


def in_child(action: Callable[[], None]) -> Callable[[], None]:
    """Have each child that is forked from now on call `action` first."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)
    return action


def _renew_property_locks() -> None:
    modules = [module for name, module in sys.modules.copy().items() if module and name.startswith("primdesc.")]
    for kind in (value for module in modules for value in vars(module).values() if isinstance(value, type)):
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12):  # whose `cached_property` holds one lock, for all instances, while it computes
    in_child(_renew_property_locks)
