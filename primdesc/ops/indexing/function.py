"""`pad` and `embedding`, on the arrays of any library."""

from collections.abc import Sequence
from typing import Any

from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_int, as_ints
from primdesc.calls.arrays import batched_out
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known
from primdesc.ir.tensor import Ints
from primdesc.ops.indexing.desc import GatherDesc, PadDesc, padded_dims
from primdesc.ops.indexing.problem import PadMode


def _describe_pad(site: Site, pairs: tuple[Ints, ...], mode: str, value: float) -> PadDesc:
    return PadDesc(site.engine, **site.tensors, padding=pairs, mode=mode, value=value, attr=site.attr())


def _pad_in_pytorch(torch: Any, input: Array, pairs: tuple[Ints, ...], mode: str, value: float) -> Array:
    """Pad by indexing, since PyTorch's own modes take only some ranks and widths."""
    if mode == "constant":
        return torch.constant_pad_nd(input, [amount for pair in pairs[::-1] for amount in pair], value)
    for axis, (before, after) in enumerate(pairs, start=-len(pairs)):
        length = input.shape[axis]
        positions = torch.arange(-before, length + after, device=input.device)
        input = input.index_select(axis, PadMode(mode).source(positions, length))
    return input


_pad = Function(("src",), _describe_pad, _pad_in_pytorch)


def pad(
    input: Array, pad: Sequence[int], mode: str = "constant", value: float | None = None, *, out: Array = None
) -> Array:
    """Return `input` with a border. `pad` has the amounts before and after the last axis, then the one before it.

    A negative amount crops. `mode` is `constant`, `reflect`, `replicate`, `circular` or `symmetric`.
    """
    input, amounts = known(input, "input")[0], as_ints(pad, "pad")
    check(
        len(amounts) % 2 == 0 and len(amounts) <= 2 * input.ndim,
        f"pad is {amounts}; expected two amounts for each of up to {input.ndim} axes",
    )
    pairs: tuple[Ints, ...] = tuple(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    if mode == "circular" and any(amount < 0 for amount in amounts):  # PyTorch wraps what is left after cropping
        dims = tuple(input.shape[-len(pairs) :])
        padded_dims(dims, pairs)  # refuses too large a crop
        kept = [slice(max(-before, 0), dim + min(after, 0)) for dim, (before, after) in zip(dims, pairs, strict=True)]
        input, pairs = input[(..., *kept)], tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    return _pad(input, pairs, mode, 0 if value is None else value, out=out)


def _describe_embedding(site: Site, padding_idx: int | None) -> GatherDesc:
    return GatherDesc(site.engine, **site.tensors, axis=0, attr=site.attr())


def _embedding_in_pytorch(torch: Any, weight: Array, indices: Array, padding_idx: int | None) -> Array:
    """Look up rows as `GatherDesc` does, where PyTorch would refuse an index that is negative or out of range."""
    rows, indices = weight.shape[0], indices.long()
    found = (indices >= -rows) & (indices < rows)
    return torch.where(found[..., None], torch.nn.functional.embedding(indices % rows, weight, padding_idx), 0)


_embedding = Function(("src", "indices"), _describe_embedding, _embedding_in_pytorch)


def embedding(
    input: Array,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    out: Array = None,
) -> Array:
    """Return the rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    A negative index counts from the end, and one that is still out of range gives zeros. `max_norm`,
    `scale_grad_by_freq` and `sparse` must keep their defaults.
    """
    check_implemented(max_norm is None, f"max_norm is {max_norm}; expected None, as weight is never changed")
    check_implemented(not scale_grad_by_freq, f"scale_grad_by_freq is {scale_grad_by_freq}; expected False")
    check_implemented(not sparse, f"sparse is {sparse}; expected False")
    input, weight = known(input, "input")[0], known(weight, "weight")[0]
    check(weight.ndim == 2, f"weight has shape {tuple(weight.shape)}; expected two axes")
    if padding_idx is not None:
        padding_idx = as_int(padding_idx, "padding_idx", -weight.shape[0], weight.shape[0] - 1)
    if input.ndim:
        return _embedding(weight, input, padding_idx, out=out)
    row = _embedding(weight, input[None], padding_idx, out=batched_out(out))[0]
    return row if out is None else out
