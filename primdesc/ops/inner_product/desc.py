"""Inner product descriptors, in their three directions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from primdesc.base.enums import PropKind
from primdesc.base.errors import check
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import (
    Options,
    Signature,
    check_dims,
    checked_hint,
    following,
    forward_kind,
    optional,
    required,
)
from primdesc.engine.engine import Engine
from primdesc.ir.expression import Expression, step
from primdesc.ir.tensor import Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.convolution.problem import Direction
from primdesc.ops.convolution.products import whole_window
from primdesc.ops.convolution.rules import NAMES, result_type
from primdesc.ops.inner_product.problem import InnerProductProblem

_MATRIX_AXES = (0, 1, None, None, None)


class _InnerProduct(PrimitiveDesc):
    kind = "inner_product"
    scaled_tensors = ("src", "weights", "dst")
    _direction: Direction

    def _describe(self, signature: Signature, prop_kind: PropKind, tensors: Sequence[object]) -> None:
        """Validate and plan. `tensors` stand for src, weights, bias and dst in this direction."""
        direction, names = self._direction, NAMES[self._direction]
        src, weights, bias, dst = _checked(direction, tensors)
        src, weights, dst = _layouts(src, weights, dst)

        def declared(name: str, desc: MemoryDesc, written_in: Direction) -> Tensor:
            return signature.output(name, desc) if direction == written_in else signature.input(name, desc)

        axes = (0, 1, *[None] * (5 - src.ndims), *range(2, src.ndims))
        data = declared(names[0], src, "backward_data").pick(axes)
        problem = InnerProductProblem(
            direction,
            data,
            declared(names[1], weights, "backward_weights").pick((None, *axes)),
            declared(names[3], dst, "forward").pick(_MATRIX_AXES),
            whole_window(data.dims[2:]),
            fpmath=signature.attr.fpmath.value,
        )
        vector = None
        if bias is not None:
            vector = declared(names[2], following(bias, MemoryDesc(bias.dims, "f32")), "backward_weights")
        if direction == "forward":
            problem = replace(problem, expression=_epilogue(signature, dst, vector).pick(_MATRIX_AXES))
        elif vector:
            problem = replace(problem, diff_bias=vector, bias_source=problem.dst)
        self._resolve(signature, problem.flattened(), prop_kind=prop_kind)

    def typical_magnitude(self, name: str) -> float:
        src = self.arg_desc(NAMES[self._direction][0]).dims
        if name == "weights":
            return float(math.prod(src[1:]) ** -0.5)
        if name == "diff_dst" and self._direction == "backward_weights":
            return float(max(src[0], 1) ** -0.25)
        return 1.0

    def _logged_tensors(self) -> Mapping[str, str]:
        return dict(zip(("src", "wei", "bia", "dst"), NAMES[self._direction], strict=True))

    def _logged_problem(self) -> str:
        (batch, inputs, *sizes), _, _, dst = (self.arg_desc(name).dims for name in NAMES[self._direction])
        spatial = "".join(f"i{letter}{size}" for letter, size in zip("dhw"[3 - len(sizes) :], sizes, strict=True))
        return f"mb{batch}ic{inputs}{spatial}oc{dst[1]}"


def _checked(
    direction: Direction, tensors: Sequence[object]
) -> tuple[MemoryDesc, MemoryDesc, MemoryDesc | None, MemoryDesc]:
    """Return src, weights, bias and dst once their dims and types agree. An omitted dst becomes `any`."""
    src_name, weights_name, bias_name, dst_name = NAMES[direction]
    src, weights = required(tensors[0], src_name), required(tensors[1], weights_name)
    bias, dst = (
        optional(tensors[2], bias_name),
        (optional if direction == "forward" else required)(tensors[3], dst_name),
    )
    check(2 <= src.ndims <= 5, f"{src_name} has dims {src.dims}; expected a batch, channels and 0 to 3 spatial axes")
    check_dims(weights, weights_name, (weights.dims[0], *src.dims[1:]), f"{src_name} {src.dims}")
    check(all(weights.dims), f"{weights_name} has dims {weights.dims}; expected no empty axis")
    dims = (src.dims[0], weights.dims[0])
    if dst is None:
        check(not weights.dtype.is_integer, f"dst is omitted; expected it for {weights.dtype} weights, for its type")
        dst = MemoryDesc(dims, result_type(src.dtype, weights.dtype), "any")
    check_dims(dst, dst_name, dims, f"{src_name} and {weights_name}")
    if bias is not None:
        check_dims(bias, bias_name, dims[1:], weights_name)

    name, read = (src_name, src.dtype) if direction == "forward" else (dst_name, dst.dtype)
    given = f"{weights_name} is {weights.dtype} and {name} is {read}"
    if direction == "backward_weights":
        check(not (weights.dtype.is_integer or read.is_integer), f"{given}; expected floating-point gradients")
    elif weights.dtype.is_integer:
        check(weights.dtype == "s8" and read.is_int8, f"{given}; expected float weights, or s8 ones with s8 or u8 data")
    return src, weights, bias, dst


def _layouts(src: MemoryDesc, weights: MemoryDesc, dst: MemoryDesc) -> tuple[MemoryDesc, MemoryDesc, MemoryDesc]:
    """Resolve `any`. src and the weights order their channels and positions alike, so that these become one axis."""
    given = next((each for each in (src, weights) if not each.is_any), None)
    order = given.require_layout("the model").tag.order if given is not None else (*range(2, src.ndims), 1)
    tag = "a" + "".join("abcde"[axis] for axis in order if axis)

    def resolved(desc: MemoryDesc, tag: str) -> MemoryDesc:
        return MemoryDesc(desc.dims, desc.dtype, tag) if desc.is_any else desc

    return resolved(src, tag), resolved(weights, tag), resolved(dst, "ab")


def _epilogue(signature: Signature, dst: MemoryDesc, bias: Tensor | None) -> Expression:
    """Return the scales, bias and post-ops of a forward pass, on the axes of dst."""
    signature.check_masks("inner product", {"src": [0], "weights": [0, 1], "dst": [0]}, {})
    expression = signature.scaling("src", dst.dims)
    expression += signature.scaling("weights", dst.dims, 2 if signature.attr.scales.get("weights") else 0)
    if bias is not None:
        expression += step("add", bias.pick((None, 0)).broadcast())
    return expression + signature.post_ops("dst") + signature.dst_scaling(dst.dims, invert_scale=True)


class InnerProductForwardDesc(_InnerProduct):
    """A fully connected layer from src [N, IC, ...] to dst [N, OC], with weights [OC, IC, ...] and a bias [OC].

    An omitted dst is row-major, and has src's type where that is a float. With integer weights, dst must be given.
    An `any` src or weights takes the axis order of the other, and where both are `any` they are channels last.
    """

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
        **options: Unpack[Options],
    ) -> None:
        self._describe(Signature(engine, options), forward_kind(prop_kind), (src, weights, bias, dst))


class InnerProductBackwardDataDesc(_InnerProduct):
    """The gradient of an inner product with respect to src. `hint` is optional, as there are no parameters."""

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
        **options: Unpack[Options],
    ) -> None:
        checked_hint(hint, InnerProductForwardDesc)
        self._describe(Signature(engine, options), PropKind.backward_data, (diff_src, weights, None, diff_dst))


class InnerProductBackwardWeightsDesc(_InnerProduct):
    """The gradient of an inner product with respect to its weights, and to its bias if `diff_bias` is given."""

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
        **options: Unpack[Options],
    ) -> None:
        checked_hint(hint, InnerProductForwardDesc)
        self._describe(Signature(engine, options), PropKind.backward_weights, (src, diff_weights, diff_bias, diff_dst))
