"""`softmax` and `log_softmax` on PyTorch's tensors."""

from typing import Any

import torch

from primdesc.base.errors import InvalidArgumentError
from primdesc.calls.libraries import requested_type
from primdesc.calls.pytorch.formats import our_type
from primdesc.calls.pytorch.gate import Tensor, check_tensor, is_plain, recorded
from primdesc.memory.tags import MAX_NDIMS
from primdesc.ops.softmax import gradient
from primdesc.ops.softmax.recipes import axis_of, equivalent


def softmax(input: Tensor, dim: int | None = -1, dtype: Any = None) -> Tensor:
    """Return the softmax of `input` along `dim`, in `dtype` or else in the input's floating-point type.

    From our kernels the result has the input's axis order. Where PyTorch takes the call, it is contiguous.
    """
    return _softmax(input, dim, False, dtype)


def log_softmax(input: Tensor, dim: int | None = -1, dtype: Any = None) -> Tensor:
    """Return the logarithm of `softmax` with the same arguments, without the loss of small values."""
    return _softmax(input, dim, True, dtype)


def tracked(input: Tensor, dim: int | None, log: bool, dtype: Any) -> Tensor:
    """Make a call of `primdesc.functional` that PyTorch has to see. It may have integers."""
    if (node := recorded(tracked, input, dim, log, dtype)) is not None:
        return node
    if dtype is None and not input.is_floating_point() and not input.is_complex():
        dtype = torch.float64 if our_type(input) is None or input.dtype == torch.int64 else torch.float32
    return _softmax(input, dim, log, dtype)


def _softmax(input: Tensor, dim: int | None, log: bool, dtype: Any) -> Tensor:
    if (node := recorded(_softmax, input, dim, log, dtype)) is not None:
        return node
    check_tensor(input, "input")
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, requested_type(dtype).numpy_name)
    if not (dtype or input.dtype).is_floating_point:
        raise InvalidArgumentError(
            f"the result would hold {dtype or input.dtype}; expected a floating-point input or dtype"
        )
    result = try_softmax(input, dim, log, dtype)
    return equivalent(torch, input, axis_of(dim, input.ndim), log, dtype) if result is None else result


def try_softmax(input: Tensor, dim: int | None, log: bool, dtype: Any) -> Tensor | None:
    """Run our kernels, or return None if the gate refuses or no descriptor has the input's rank."""
    if not is_plain(input) or not 0 < input.ndim <= MAX_NDIMS:
        return None

    return gradient.forward.run(input, axis_of(dim, input.ndim), log, dtype or gradient.result_type(input))
