"""Convolution and deconvolution descriptors, in their three directions."""

import math
from collections.abc import Mapping, Sequence
from typing import Unpack, cast

from primdesc.base.enums import PrimitiveKind, PropKind
from primdesc.base.values import refuse_unknown
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature, checked_hint, forward_kind
from primdesc.engine.engine import Engine
from primdesc.ir.window import WINDOW_QUERIES, Padding, PerAxis
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.convolution.problem import ConvProblem, Direction
from primdesc.ops.convolution.rules import NAMES, ConvolutionGeometry, Request


class ConvolutionOptions(Options, total=False):
    """The keyword arguments that all six descriptors take. `ConvolutionForwardDesc` explains them."""

    strides: PerAxis
    padding: Padding
    dilation: PerAxis
    mode: str
    geometry: ConvolutionGeometry | None
    groups: int | None
    padding_mode: str
    output_padding: PerAxis  # only for a deconvolution
    algorithm: str


class _Convolution(PrimitiveDesc):
    query_names = (*WINDOW_QUERIES, "groups", "padding_mode")
    scaled_tensors = ("src", "weights", "dst")
    _direction: Direction

    def _describe(
        self, engine: object, prop_kind: PropKind, tensors: Sequence[object], options: ConvolutionOptions, hint: object
    ) -> None:
        """Validate and plan. `tensors` stand for src, weights, bias and dst in this direction."""
        is_transposed = self.kind == "deconvolution"
        if "output_padding" in options and not is_transposed:
            refuse_unknown(type(self).__name__, {"output_padding": options["output_padding"]})
        signature = Signature(engine, options)
        forward = checked_hint(hint, DeconvolutionForwardDesc if is_transposed else ConvolutionForwardDesc)
        problem, facts = Request(self.kind, self._direction, tensors, options, forward).validate(signature)
        self._resolve(signature, problem, prop_kind=prop_kind, **facts)

    def typical_magnitude(self, name: str) -> float:
        _, weights, _, dst = (self.arg_desc(each).dims for each in NAMES[self._direction])
        if name == "weights":
            return math.sqrt(dst[1] / math.prod(weights))
        if name == "diff_dst" and self._direction == "backward_weights":
            return float(max(math.prod(dst) // dst[1], 1) ** -0.25)  # sums near 1 would take subnormal f16 values
        return 1.0

    def _logged_tensors(self) -> Mapping[str, str]:
        return dict(zip(("src", "wei", "bia", "dst"), NAMES[self._direction], strict=True))

    def _logged_auxiliary(self) -> Mapping[str, object]:
        own = {"mode": self.geometry.mode, "padding_mode": self.query("padding_mode")}  # oneDNN has no words for these
        unusual = {name: value for name, value in own.items() if value not in ("cross_correlation", "zeros")}
        return {"alg": self.query("alg_kind"), **unusual}

    def _logged_problem(self) -> str:
        src, weights, _, dst = (self.arg_desc(name).dims for name in NAMES[self._direction])
        problem = cast(ConvProblem, self.resolved.problem)
        groups = f"g{problem.groups}" if problem.groups > 1 or len(weights) > len(src) else ""
        return f"{groups}mb{src[0]}_ic{src[1]}oc{dst[1]}_{problem.window.in_benchdnn(src[2:], dst[2:])}"


class _Forward(_Convolution):
    _direction = "forward"

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        weights: MemoryDesc | None = None,
        bias: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        prop_kind: str = "forward_training",
        **options: Unpack[ConvolutionOptions],
    ) -> None:
        self._describe(engine, forward_kind(prop_kind), (src, weights, bias, dst), options, None)


class _BackwardData(_Convolution):
    _direction = "backward_data"

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        weights: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        hint: PrimitiveDesc | None = None,
        **options: Unpack[ConvolutionOptions],
    ) -> None:
        self._describe(engine, PropKind.backward_data, (diff_src, weights, None, diff_dst), options, hint)


class _BackwardWeights(_Convolution):
    _direction = "backward_weights"

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        diff_weights: MemoryDesc | None = None,
        diff_bias: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        hint: PrimitiveDesc | None = None,
        **options: Unpack[ConvolutionOptions],
    ) -> None:
        self._describe(engine, PropKind.backward_weights, (src, diff_weights, diff_bias, diff_dst), options, hint)


class ConvolutionForwardDesc(_Forward):
    """Convolution over 1 to 3 spatial axes, with weights [O, I/groups, ...] or [G, O/G, I/G, ...].

    - `strides=1`, and `dilation=1`, which is dense: an int, or one for each axis.
    - `padding=0`: an int, an int or a (begin, end) pair for each axis, `"valid"` or `"same"`.
    - `mode="cross_correlation"`, or `"convolution"`, which flips the taps.
    - `geometry`: a `ConvolutionGeometry`, in place of those four.
    - `groups=1`: the number of groups, for weights that have no groups axis.
    - `padding_mode="zeros"`: any `PaddingMode`.
    - `algorithm="direct"`, or `"auto"`, which means the same.
    - `output_padding` is only for a deconvolution.

    An omitted dst has the axis order and blocks of src, and its type where that is a float. An integer src gives the
    type of the weights, widened until it holds every value of src. With integer weights, dst must be given.
    An `any` src or dst follows the other, and where both are `any` they are channels last.
    """

    kind = PrimitiveKind.convolution


class ConvolutionBackwardDataDesc(_BackwardData):
    """The gradient of a convolution with respect to src. It takes post-ops, which act on `diff_src`.

    The parameters are those of `ConvolutionForwardDesc`. The geometry, groups and padding mode default to `hint`'s.
    """

    kind = PrimitiveKind.convolution


class ConvolutionBackwardWeightsDesc(_BackwardWeights):
    """The gradient of a convolution with respect to its weights, and to its bias if `diff_bias` is given.

    The parameters are those of `ConvolutionForwardDesc`. The geometry, groups and padding mode default to `hint`'s.
    """

    kind = PrimitiveKind.convolution


class DeconvolutionForwardDesc(_Forward):
    """Transposed convolution. As in oneDNN, and unlike PyTorch, the weights have the dst channels first.

    The parameters are those of `ConvolutionForwardDesc`, but `algorithm` has no `"auto"`. `output_padding=0` lengthens
    an inferred dst by up to `strides - 1`. With padding `"same"`, dst is src times strides.
    """

    kind = PrimitiveKind.deconvolution


class DeconvolutionBackwardDataDesc(_BackwardData):
    """The gradient of a deconvolution with respect to src. It takes post-ops, which act on `diff_src`.

    The parameters are those of `DeconvolutionForwardDesc`. The geometry, groups and padding mode default to `hint`'s.
    """

    kind = PrimitiveKind.deconvolution


class DeconvolutionBackwardWeightsDesc(_BackwardWeights):
    """The gradient of a deconvolution with respect to its weights, and to its bias if `diff_bias` is given.

    The parameters are those of `DeconvolutionForwardDesc`. The geometry, groups and padding mode default to `hint`'s.
    """

    kind = PrimitiveKind.deconvolution
