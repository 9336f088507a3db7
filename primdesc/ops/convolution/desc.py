"""Convolution and deconvolution descriptors, in their three directions."""

from typing import Any, TypedDict, Unpack

from primdesc.base.enums import PrimitiveKind, PropKind
from primdesc.base.errors import check
from primdesc.base.values import refuse_unknown
from primdesc.core.attributes import Attr
from primdesc.core.checks import checked_hint, engine_and_attr, forward_kind, optional, required
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.geometry import ConvolutionGeometry, Padding, PerAxis, geometry_from
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.convolution.rules import NAMES, Direction, Request, validate

_DIRECTIONS: dict[PropKind, Direction] = {
    PropKind.backward_data: "backward_data",
    PropKind.backward_weights: "backward_weights",
}


class ConvolutionOptions(TypedDict, total=False):
    """The keyword arguments that all six descriptors take. A backward one inherits the rest from its `hint`."""

    strides: PerAxis  # 1
    padding: Padding  # 0; an int, one int or (begin, end) pair for each axis, "valid" or "same"
    dilation: PerAxis  # 1, which is dense
    mode: str  # "cross_correlation"
    geometry: ConvolutionGeometry | None  # instead of the four above
    groups: int | None  # for weights [O, I/groups, ...] with no groups axis
    padding_mode: str  # "zeros"
    output_padding: PerAxis  # 0; deconvolution only
    algorithm: str  # "convolution_direct" or "deconvolution_direct"
    attr: Attr | None
    impl: str | None
    allow_empty: bool


class _Convolution(PrimitiveDesc):
    def _describe(
        self,
        engine: object,
        prop_kind: PropKind,
        tensors: tuple[object, object, object, object],
        options: ConvolutionOptions,
        hint: object = None,
    ) -> None:
        given: dict[str, Any] = dict(options)
        known = ConvolutionOptions.__annotations__.keys() - (
            {"output_padding"} if self.kind == "convolution" else set()
        )
        refuse_unknown(type(self).__name__, {name: value for name, value in given.items() if name not in known})
        engine, attr = engine_and_attr(engine, given.get("attr"))
        forward = checked_hint(hint, ConvolutionForwardDesc if self.kind == "convolution" else DeconvolutionForwardDesc)
        direction = _DIRECTIONS.get(prop_kind, "forward")
        src, weights, bias, dst = zip(tensors, NAMES[direction], strict=True)

        def option(name: str, default: object) -> object:
            if given.get(name) is not None:
                return given[name]
            return forward.query(name) if forward else default

        fields = {name: given.get(name) for name in ConvolutionGeometry.model_fields}
        request = Request(
            self.kind,
            direction,
            required(*src),
            required(*weights),
            optional(*bias),
            optional(*dst) if direction == "forward" else required(*dst),
            geometry_from(ConvolutionGeometry, given.get("geometry"), fields, forward.geometry if forward else None),
            option("groups", None),
            option("padding_mode", "zeros"),
            given.get("algorithm", "direct"),
            given.get("output_padding", 0),
            attr,
        )
        if forward and given.get("padding") is None and given.get("geometry") is None:
            check(  # the hint's "same" was resolved for its own sizes
                request.src.dims[2:] == forward.src_desc.dims[2:],
                f"{src[1]} has dims {request.src.dims}; expected the spatial sizes of the hint's src "
                f"{forward.src_desc.dims}, whose padding it would take: for other sizes, give padding",
            )
        problem, signature, facts = validate(request)
        self._resolve(engine, problem, signature, attr, given.get("impl"), {"prop_kind": prop_kind, **facts})


class _Forward(_Convolution):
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
        self._describe(engine, forward_kind(prop_kind), (src, weights, bias, dst), options)


class _BackwardData(_Convolution):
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

    An omitted dst has the type, axis order and blocks of src. See `ConvolutionOptions` for the other arguments.
    """

    kind = PrimitiveKind.convolution


class ConvolutionBackwardDataDesc(_BackwardData):
    """The gradient of a convolution with respect to src. It takes post-ops, which act on `diff_src`."""

    kind = PrimitiveKind.convolution


class ConvolutionBackwardWeightsDesc(_BackwardWeights):
    """The gradient of a convolution with respect to its weights, and to its bias if `diff_bias` is given."""

    kind = PrimitiveKind.convolution


class DeconvolutionForwardDesc(_Forward):
    """Transposed convolution. As in oneDNN, and unlike PyTorch, the weights have the dst channels first.

    `output_padding` lengthens an inferred dst by up to `strides - 1`. With padding `"same"`, dst is src times strides.
    """

    kind = PrimitiveKind.deconvolution


class DeconvolutionBackwardDataDesc(_BackwardData):
    """The gradient of a deconvolution with respect to src. It takes post-ops, which act on `diff_src`."""

    kind = PrimitiveKind.deconvolution


class DeconvolutionBackwardWeightsDesc(_BackwardWeights):
    """The gradient of a deconvolution with respect to its weights, and to its bias if `diff_bias` is given."""

    kind = PrimitiveKind.deconvolution
