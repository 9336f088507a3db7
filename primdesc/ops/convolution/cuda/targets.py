"""The output of each pass of a convolution, as the `Target` of a GEMM."""

from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.target import Hook, Target
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.groups import with_groups_folded
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.problem import ConvProblem


def data_target(conv: ConvProblem, phases: Ints) -> Target:
    """Return the output of a forward or backward-data pass: one line of all its pixels, or one for each phase."""
    return Target(conv.output, conv.accumulator, conv.math, conv.expression, phases=phases, groups=conv.groups)


def merged_target(conv: ConvProblem, has_zeros: bool) -> Target:
    """Return diff_src with its phases side by side. If that has made zero weights, the NaN they cause is repaired."""
    repairs = has_zeros and not conv.accumulator.is_integer
    repair = Hook("conv/merged_phases.cuh", repair_params(conv)) if repairs else None
    return replace(data_target(conv, conv.window.strides), merged=True, repair=repair)


def weights_target(conv: ConvProblem) -> Target:
    """Return diff_weights, with a line for each tap, a pixel for each output channel, and the input channels."""
    weights, axis = with_groups_folded(conv)
    tensor = weights.pick((2, 1, 3, 4, 0))
    return Target(tensor, conv.accumulator, conv.math, line_rank=1, groups=conv.groups, group_axis=axis or 4)


def bias_target(conv: ConvProblem) -> Target:
    """Return diff_bias, as one pixel."""
    assert conv.diff_bias is not None
    tensor = conv.diff_bias.pick((None, 0, None, None, None))
    return Target(tensor, conv.accumulator, DataType.f64 if tensor.dtype == DataType.s32 else conv.math)
