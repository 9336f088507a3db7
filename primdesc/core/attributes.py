"""`Attr` and the post-ops: what a primitive does beside its operation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, PlainSerializer, PlainValidator

from primdesc.base.dtypes import DataType, as_dtype
from primdesc.base.enums import Algorithm, FpMathMode, ScratchpadMode
from primdesc.base.errors import InvalidArgumentError, OutOfMemoryError, check
from primdesc.base.values import FrozenModel, Vocabulary, as_choice, as_float, as_instance, as_int, is_sequence, show
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import MAX_NDIMS

SCALED_TENSORS = Vocabulary()
MAX_POST_OPS = 32
_MAX_MASK = 2**MAX_NDIMS - 1
_USUAL_ALPHA_BETA = {
    Algorithm.eltwise_elu: (1.0, 0.0),
    Algorithm.eltwise_hardsigmoid: (1 / 6, 0.5),
    Algorithm.eltwise_hardswish: (1 / 6, 0.5),
    Algorithm.eltwise_linear: (1.0, 0.0),
    Algorithm.eltwise_pow: (1.0, 1.0),
    Algorithm.eltwise_soft_relu: (1.0, 0.0),
    Algorithm.eltwise_swish: (1.0, 0.0),
}

# JSON has no infinity, and a user's model that holds one of ours would write it as null.
_INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}
_Number = Annotated[float, PlainSerializer(lambda number: _INFINITIES.get(number, number), when_used="json")]


def _as_number(value: object, name: str) -> float:
    return as_float(float(value) if isinstance(value, str) and value in _INFINITIES.values() else value, name)


class Sum(FrozenModel):
    """The post-op that adds `scale * (old - zero_point)`, where `old` is dst's content, read as `dtype` if given."""

    kind: Literal["sum"] = Field("sum", repr=False)
    scale: _Number
    zero_point: int
    dtype: DataType | None

    def __init__(self, scale: float = 1, zero_point: int = 0, dtype: Any = None, **other: Any) -> None:
        super().__init__(
            scale=_as_number(scale, "scale"),
            zero_point=as_int(zero_point, "zero_point", -(2**31), 2**31 - 1),
            dtype=None if dtype is None or (isinstance(dtype, str) and dtype == "undef") else as_dtype(dtype),
            **other,
        )


class Eltwise(FrozenModel):
    """The post-op that applies a function such as `"relu"`. An omitted `alpha` or `beta` takes its usual value."""

    kind: Literal["eltwise"] = Field("eltwise", repr=False)
    algorithm: Algorithm
    alpha: _Number
    beta: _Number

    def __init__(self, algorithm: str, alpha: float | None = None, beta: float | None = None, **other: Any) -> None:
        chosen = Algorithm.of("eltwise", algorithm)
        usual_alpha, usual_beta = _USUAL_ALPHA_BETA.get(chosen, (0.0, 0.0))
        a = usual_alpha if alpha is None else _as_number(alpha, "alpha")
        b = usual_beta if beta is None else _as_number(beta, "beta")
        if chosen in (Algorithm.eltwise_clip, Algorithm.eltwise_clip_v2):
            check(
                alpha is not None and beta is not None and a <= b,
                f"clip has alpha {alpha} and beta {beta}; expected both bounds, with alpha <= beta",
            )
        super().__init__(algorithm=chosen, alpha=a, beta=b, **other)


class Binary(FrozenModel):
    """The post-op that combines the result with `post_op_<i>`: a tensor `src1`, each of whose dims is dst's or 1."""

    kind: Literal["binary"] = Field("binary", repr=False)
    algorithm: Algorithm
    src1: MemoryDesc

    def __init__(self, algorithm: str, src1: MemoryDesc, **other: Any) -> None:
        chosen = Algorithm.of("binary", algorithm)
        if not isinstance(src1, dict):  # a dict is a stored descriptor
            as_instance(src1, "src1", MemoryDesc)
        super().__init__(algorithm=chosen, src1=src1, **other)
        check(not self.src1.is_zero, "src1 is the zero descriptor; expected a tensor")


class Prelu(FrozenModel):
    """The post-op that multiplies negative results by `post_op_<i>`: f32 slopes along dst's axes in `mask`."""

    kind: Literal["prelu"] = Field("prelu", repr=False)
    mask: int

    def __init__(self, mask: int, **other: Any) -> None:
        super().__init__(mask=as_int(mask, "mask", 0, _MAX_MASK), **other)


PostOp: TypeAlias = Sum | Eltwise | Binary | Prelu


class Masks(Mapping[str, int]):
    """A frozen mapping from tensor name to mask. Bit `d` of a mask means one value for each index of axis `d`."""

    def __init__(self, masks: object, name: str) -> None:
        if not isinstance(masks, Mapping):
            raise InvalidArgumentError(f"{name} is {show(masks)}; expected a mapping such as {{'src': 0}}")
        own = {SCALED_TENSORS.check(tensor, f"a name in {name}"): mask for tensor, mask in masks.items()}
        self._masks = {key: as_int(own[key], f"{name}[{key!r}]", 0, _MAX_MASK) for key in sorted(own)}

    def __getitem__(self, tensor: str) -> int:
        return self._masks[tensor]

    def __iter__(self) -> Iterator[str]:
        return iter(self._masks)

    def __len__(self) -> int:
        return len(self._masks)

    def __hash__(self) -> int:
        return hash(tuple(self._masks.items()))

    def __repr__(self) -> str:
        return repr(self._masks)


_MasksField = Annotated[
    Masks,
    PlainValidator(lambda masks, info: Masks({} if masks is None else masks, str(info.field_name))),
    PlainSerializer(lambda masks: dict(masks)),
]


class Attr(FrozenModel):
    """A primitive's scales, zero points, post-ops, `FpMathMode` and `ScratchpadMode`, as one frozen value.

    `scales` and `zero_points` map a tensor's name to a mask, whose bit `d` means one value for each index of axis `d`.
    The values come at execution, as `src_scale`, `dst_zero_point` and so on.

    The order is: src and weights scales, bias, `post_ops` as listed, division by the dst scale, dst zero point.
    """

    scales: _MasksField
    zero_points: _MasksField
    post_ops: tuple[Annotated[PostOp, Field(discriminator="kind")], ...]
    fpmath: FpMathMode
    scratchpad: ScratchpadMode

    def __init__(
        self,
        scales: Mapping[str, int] | None = None,
        zero_points: Mapping[str, int] | None = None,
        post_ops: Sequence[PostOp] = (),
        fpmath: str = "strict",
        scratchpad: str = "library",
        **other: Any,
    ) -> None:
        version = other.pop("version", 1)  # the stored form will state one only once it changes
        check(version == 1, f"Attr version is {show(version)}; this release reads version 1")
        check(
            is_sequence(post_ops) and all(isinstance(op, PostOp | dict) for op in post_ops),
            f"post_ops is {show(post_ops)}; expected a list of Sum, Eltwise, Binary and Prelu",
        )
        if len(post_ops) > MAX_POST_OPS:  # oneDNN's status for it
            raise OutOfMemoryError(f"post_ops has {len(post_ops)} entries; expected at most {MAX_POST_OPS}")
        super().__init__(
            scales=scales,
            zero_points=zero_points,
            post_ops=tuple(post_ops),
            fpmath=as_choice(fpmath, "fpmath", list(FpMathMode)),
            scratchpad=as_choice(scratchpad, "scratchpad", list(ScratchpadMode)),
            **other,
        )
