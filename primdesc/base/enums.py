"""oneDNN's enumerations. Every value equals its name, and arguments take either."""

import functools
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Self

from primdesc.base.values import E, as_choice


@functools.cache  # an enumeration is slow to go through
def _starting_with(names: Iterable[E], prefix: str) -> tuple[E, ...]:
    return tuple(name for name in names if name.startswith(prefix))


class Name(StrEnum):
    """An enumeration whose values equal, and print as, their names."""

    def __repr__(self) -> str:
        return repr(self.value)


class Algorithms(Name):
    """An enumeration of names that start with a family. A new operation derives its own, in its folder."""

    @classmethod
    def family(cls, family: str) -> list[Self]:
        """Return the algorithms of one primitive or post-op, such as `eltwise`."""
        return list(_starting_with(cls, family + "_"))

    @classmethod
    def of(cls, family: str, name: object) -> Self:
        """Return the algorithm of `family` that a user has named, with or without that prefix."""
        return as_choice(name, "algorithm", cls.family(family), family + "_")

    @property
    def short(self) -> str:
        """The name without its family."""
        return self.value.split("_", 1)[1]


class EngineKind(Name):
    """The kind of device on which an engine computes."""

    cpu = auto()
    gpu = auto()


class PrimitiveKind(Name):
    """The operation of a primitive. A descriptor's `kind` equals one of these, or is another plain string."""

    convolution = auto()
    deconvolution = auto()
    softmax = auto()
    pooling = auto()
    reorder = auto()
    reduction = auto()
    lrn = auto()
    batch_normalization = auto()
    layer_normalization = auto()
    group_normalization = auto()
    concat = auto()
    shuffle = auto()
    resampling = auto()
    inner_product = auto()
    matmul = auto()
    eltwise = auto()
    binary = auto()
    sum = auto()
    attention = auto()
    prelu = auto()
    pad = auto()
    gather = auto()


class PropKind(Name):
    """The direction of a primitive."""

    forward_training = auto()
    forward_inference = auto()
    backward_data = auto()
    backward_weights = auto()
    backward = auto()


class ConvolutionMode(Name):
    """The order of the taps: `convolution` flips them, and `cross_correlation` is what neural networks use."""

    cross_correlation = auto()
    convolution = auto()


class PaddingMode(Name):
    """The rule for a tap outside the tensor, with NumPy's meanings (`replicate` is its edge, `circular` its wrap)."""

    zeros = auto()
    reflect = auto()
    replicate = auto()
    circular = auto()
    symmetric = auto()


class FpMathMode(Name):
    """The narrowest type that f32 data may be computed in. It permits and never forces."""

    strict = auto()
    tf32 = auto()
    bf16 = auto()
    f16 = auto()
    any = auto()


class ScratchpadMode(Name):
    """The party that provides a primitive's temporary memory."""

    library = auto()
    user = auto()


class Algorithm(Algorithms):
    """The algorithms of primitives and post-ops. Arguments take these names with or without the family's prefix."""

    convolution_direct = auto()
    convolution_auto = auto()
    convolution_winograd = auto()
    deconvolution_direct = auto()
    deconvolution_winograd = auto()
    softmax_accurate = auto()
    softmax_log = auto()
    pooling_max = auto()
    pooling_avg_include_padding = auto()
    pooling_avg_exclude_padding = auto()
    resampling_nearest = auto()
    resampling_linear = auto()
    eltwise_abs = auto()
    eltwise_clip = auto()
    eltwise_clip_v2 = auto()
    eltwise_elu = auto()
    eltwise_exp = auto()
    eltwise_gelu_erf = auto()
    eltwise_gelu_tanh = auto()
    eltwise_hardsigmoid = auto()
    eltwise_hardswish = auto()
    eltwise_linear = auto()
    eltwise_log = auto()
    eltwise_logistic = auto()
    eltwise_mish = auto()
    eltwise_pow = auto()
    eltwise_relu = auto()
    eltwise_round = auto()
    eltwise_soft_relu = auto()
    eltwise_sqrt = auto()
    eltwise_square = auto()
    eltwise_swish = auto()
    eltwise_tanh = auto()
    binary_add = auto()
    binary_sub = auto()
    binary_mul = auto()
    binary_div = auto()
    binary_max = auto()
    binary_min = auto()
    binary_ge = auto()
    binary_gt = auto()
    binary_le = auto()
    binary_lt = auto()
    binary_eq = auto()
    binary_ne = auto()
    reduction_max = auto()
    reduction_min = auto()
    reduction_sum = auto()
    reduction_mul = auto()
    reduction_mean = auto()
    reduction_norm_lp_max = auto()
    reduction_norm_lp_sum = auto()
    reduction_norm_lp_power_p_max = auto()
    reduction_norm_lp_power_p_sum = auto()
    reduction_argmax = auto()
    reduction_argmin = auto()
    lrn_across_channels = auto()
    lrn_within_channel = auto()
