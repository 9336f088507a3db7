"""The geometry of a pooling."""

from typing import Any

from primdesc.base.enums import Algorithm
from primdesc.base.values import FrozenModel
from primdesc.ir.geometry import Geometry, Padding, PerAxis, spelled_out
from primdesc.ir.tensor import Ints


class PoolingGeometry(Geometry):
    """The algorithm, kernel, strides, padding and dilation of a pooling, as one frozen value for `geometry=`.

    The arguments are those of `PoolingForwardDesc`.
    """

    algorithm: Algorithm
    kernel: int | Ints

    def __init__(
        self,
        algorithm: str | None = None,
        kernel: PerAxis | None = None,
        strides: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        **other: Any,
    ) -> None:
        chosen = Algorithm.of("pooling", algorithm)
        fields = spelled_out(padding, kernel=kernel, strides=kernel if strides is None else strides, dilation=dilation)
        FrozenModel.__init__(self, algorithm=chosen, **fields, **other)
