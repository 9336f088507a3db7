"""`softmax` and `log_softmax`, on the arrays of any library."""

from typing import Any

from primdesc.calls.function import Function
from primdesc.calls.libraries import Array
from primdesc.ops.softmax import recipes


class _Softmax(Function):
    def tracked(self, *arguments: Any) -> Array:
        from primdesc.ops.softmax.pytorch import apply

        input, dim, log, dtype = arguments
        return apply(input, dim, log, dtype, takes_integers=True)


_softmax = _Softmax(("src",), recipes.forward, recipes.equivalent)


def softmax(input: Array, dim: int | None = -1, dtype: Any = None, *, out: Array = None) -> Array:
    """Return the softmax of `input` along `dim`, in the input's axis order. `out` may be `input` itself.

    `dtype` is by default the input's, f32 for integers of up to 32 bits but uint32, and f64 for other types.
    """
    return _softmax(input, dim, False, dtype, out=out)


def log_softmax(input: Array, dim: int | None = -1, dtype: Any = None, *, out: Array = None) -> Array:
    """Return the logarithm of `softmax` with the same arguments, without the loss of small values."""
    return _softmax(input, dim, True, dtype, out=out)
