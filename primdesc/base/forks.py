"""A forked child inherits every lock as it was, and not the thread that would have released it."""

import os
import sys
from collections.abc import Callable


def in_child(action: Callable[[], None]) -> Callable[[], None]:
    """Have each child that is forked from now on call `action` first."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)
    return action
