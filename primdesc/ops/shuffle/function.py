"""`channel_shuffle`, on the arrays of any library."""

from typing import Any

from primdesc.base.errors import check
from primdesc.base.values import as_int
from primdesc.calls.arrays import settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.integers import moved
from primdesc.calls.libraries import Array
from primdesc.ops.shuffle.desc import ShuffleBackwardDesc, ShuffleForwardDesc


def _keywords(site: Site, groups: int) -> dict[str, Any]:
    dims, groups = site.tensors["src"].dims, as_int(groups, "groups", low=1)
    check(len(dims) > 2, f"input has shape {dims}; expected a batch, channels and at least one more axis")
    check(dims[1] % groups == 0, f"groups is {groups}; expected a divisor of the {dims[1]} channels")
    return {"axis": 1, "group_size": max(dims[1] // groups, 1), "attr": site.attr()}


def _forward(site: Site, groups: int) -> ShuffleForwardDesc:
    return ShuffleForwardDesc(site.engine, **site.tensors, **_keywords(site, groups))


def _backward(site: Site, groups: int) -> ShuffleBackwardDesc:
    diff_src, diff_dst = site.tensors["src"].like(), site.tensors["diff_dst"]
    return ShuffleBackwardDesc(site.engine, diff_src=diff_src, diff_dst=diff_dst, **_keywords(site, groups))


_channel_shuffle = Function(("src",), _forward, "channel_shuffle", backward=_backward)


def channel_shuffle(input: Array, groups: int, *, out: Array = None) -> Array:
    """Return `input` with its channels cut into `groups` and interleaved, in the input's axis order."""
    return settled(moved(lambda src, out: _channel_shuffle(src, groups, out=out), input, out=out), input)
