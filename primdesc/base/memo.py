"""Remembering results. Planning runs most of its code once for each descriptor, so it is fastest where it runs none."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.12's `cached_property`. That of 3.11 takes a lock, which costs more than most of these values do."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


def is_plain(value: object) -> bool:
    """Tell whether `value` is None, an `int`, a `str` or a tuple of those.

    Such an argument cannot change, and it is a safe key before it is checked: `True` and `1.0` would pass for `1`.
    """
    if type(value) is tuple:
        return all(map(is_plain, value))
    return type(value) is int or type(value) is str or value is None
