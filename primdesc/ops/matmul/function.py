"""`matmul`, on the arrays of any library."""

import math
from typing import Any

from primdesc.base.errors import check
from primdesc.calls.arrays import check_gradients_reach, checked_out, settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known
from primdesc.ops.matmul.desc import MatmulDesc


def _describe(site: Site) -> MatmulDesc:
    return MatmulDesc(site.engine, **site.tensors, attr=site.attr())


def _gradient(ctx: Any, diff_dst: Array) -> list[Array]:
    """Multiply by the other factor, and sum over the batch axes that were broadcast."""
    (src, weights), (for_src, for_weights) = ctx.saved_tensors, ctx.needs_input_grad
    diff_src = _matmul(diff_dst, weights.mT).sum_to_size(src.shape) if for_src else None
    if not for_weights:
        return [diff_src, None]
    if math.prod(weights.shape[:-2]) == 1:  # one long sum needs no product for each matrix of the batch
        rows = math.prod(src.shape[:-1])
        src, diff_dst = src.reshape(rows, src.shape[-1]), diff_dst.reshape(rows, diff_dst.shape[-1])
        return [diff_src, _matmul(src.mT, diff_dst).reshape(weights.shape)]
    return [diff_src, _matmul(src.mT, diff_dst).sum_to_size(weights.shape)]


_INPUTS = ("src", "weights")
_matmul = Function(_INPUTS, _describe, "matmul", autocasts=True, gradient=_gradient, saves=_INPUTS)


def matmul(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return the matrix product, by the rules of `torch.matmul` and `numpy.matmul`.

    Batch axes broadcast. A vector counts as a row on the left and as a column on the right, and the result lacks that
    axis. The result is row-major. Two arrays of 8-bit integers need `out=`, which gives it its type.
    """
    (left, library), right = known(input, "input"), known(other, "other")[0]
    check_gradients_reach(left, right)
    if library.is_tracked(left, right) and not library.is_plain(left, right):
        return _matmul(left, right, out=out)  # PyTorch takes it, and a tracer may not know the shapes
    check(left.ndim and right.ndim, "input or other is a scalar; expected one axis or more in each")
    if left.ndim == right.ndim > 1:
        return _matmul(input, other, out=out)

    is_row, is_column, rank, whole = left.ndim == 1, right.ndim == 1, max(left.ndim, right.ndim, 2), slice(None)
    foreign = [given for given, array in ((input, left), (other, right)) if given is not array]
    right = right[:, None] if is_column else right
    left, right = left[(None,) * (rank - left.ndim)], right[(None,) * (rank - right.ndim)]
    if out is None:
        return settled(_matmul(left, right)[..., 0 if is_row else whole, 0 if is_column else whole], *foreign)
    expected = rank - is_row - is_column
    check(checked_out(out).ndim == expected, f"out has shape {tuple(out.shape)}; expected {expected} axes")
    _matmul(left, right, out=out[..., None if is_row else whole, None if is_column else whole])
    return settled(out, *foreign)
