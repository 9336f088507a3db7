"""oneDNN's enumerations. Every member equals its name, and a name is accepted wherever a member is."""

from enum import StrEnum, auto


class _Name(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


class EngineKind(_Name):
    """Where an engine computes."""

    cpu = auto()
    gpu = auto()


class PrimitiveKind(_Name):
    """The operation of a primitive."""

    convolution = auto()
    deconvolution = auto()
    softmax = auto()
    pooling = auto()
    reorder = auto()


class PropKind(_Name):
    """The direction of a primitive."""

    forward_training = auto()
    forward_inference = auto()
    backward_data = auto()
    backward_weights = auto()


class ConvolutionMode(_Name):
    """`convolution` flips the taps; `cross_correlation` is what neural networks use."""

    cross_correlation = auto()
    convolution = auto()


class PaddingMode(_Name):
    """What a tap outside the tensor reads, with NumPy's meanings (`replicate` is its edge, `circular` its wrap)."""

    zeros = auto()
    reflect = auto()
    replicate = auto()
    circular = auto()
    symmetric = auto()


class FpMathMode(_Name):
    """The narrowest type that f32 data may be computed in. It permits and never forces."""

    strict = auto()
    tf32 = auto()
    bf16 = auto()
    f16 = auto()
    any = auto()


class ScratchpadMode(_Name):
    """Who provides a primitive's temporary memory."""

    library = auto()
    user = auto()


class Algorithm(_Name):
    """The algorithms of all primitives and post-ops."""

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

    @classmethod
    def family(cls, family: str) -> list["Algorithm"]:
        """Those of one primitive or post-op, such as `pooling` or `eltwise`."""
        return [algorithm for algorithm in cls if algorithm.startswith(family + "_")]

    @property
    def short(self) -> str:
        """The name without its family."""
        return self.value.split("_", 1)[1]
