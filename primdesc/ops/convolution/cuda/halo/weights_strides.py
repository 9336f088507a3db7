"""The weights as a forward or backward-data pass reads them."""

import math
from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.halo.halos import PIECE, Source
from primdesc.ops.convolution.cuda.halo.slices import Packing
from primdesc.ops.convolution.cuda.phases import gemm_weights
from primdesc.ops.convolution.problem import ConvProblem


class WeightsStrides(NamedTuple):
    """Those of the weights, as this pass sees them."""

    group: int
    output: int
    input: int
    taps: Ints

    @classmethod
    def of(cls, conv: ConvProblem) -> "WeightsStrides":
        """Whether or not the weights have an axis for the groups."""
        _, output, each_input, *taps = gemm_weights(conv).strides
        return cls(conv.weights_group_stride, output, each_input, tuple(taps))

    def within_piece(self, source: Source) -> Array:
        """From the weight of a piece's first value to that of each."""
        along_w = source.reaches[2].taps.tap_step * self.taps[2]
        return np.asarray(source.piece_channels * self.input + source.piece_taps * along_w, np.int32)

    def access(self, source: Source, packing: Packing) -> str:
        """The `WeightsAccess` that they allow."""
        common = math.gcd(PIECE, self.group, *self.taps)
        if self.input == source.fold == 1 and math.gcd(common, packing.group_inputs, self.output) == PIECE:
            return "along_k"
        across = self.output == 1 and math.gcd(common, packing.group_outputs, self.input) == PIECE
        return "across_columns" if across else "singly"
