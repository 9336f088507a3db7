"""`prelu`, on the arrays of any library."""

from typing import Any

from primdesc.base.errors import check
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known
from primdesc.ops.prelu.desc import PreluBackwardDesc, PreluForwardDesc


def _forward(site: Site) -> PreluForwardDesc:
    return PreluForwardDesc(site.engine, **site.tensors, attr=site.attr())


def _backward(site: Site) -> PreluBackwardDesc:
    src, weights = site.tensors["src"].like(), site.tensors["weights"].like()
    return PreluBackwardDesc(site.engine, **site.tensors, diff_src=src, diff_weights=weights, attr=site.attr())


def _in_pytorch(torch: Any, input: Array, weight: Array) -> Array:
    if weight.dtype == input.dtype:
        return torch.prelu(input, weight.reshape(-1))
    return torch.where(input > 0, input, input * weight).to(input.dtype)


_prelu = Function(("src", "weights"), _forward, _in_pytorch, autocasts=True, backward=_backward)


def prelu(input: Array, weight: Array, *, out: Array = None) -> Array:
    """Return `input` where it is positive, and else its product with `weight`: one slope, or one for each channel."""
    input, weight = known(input, "input")[0], known(weight, "weight")[0]
    channels = input.shape[1] if input.ndim > 1 else 1
    check(
        tuple(weight.shape) in ((), (1,), (channels,)),
        f"weight has shape {tuple(weight.shape)}; expected one slope, or one for each of the {channels} channels",
    )
    slopes = weight.shape[0] if weight.ndim else 1
    return _prelu(input, weight.reshape([slopes if axis == 1 else 1 for axis in range(input.ndim)]), out=out)
