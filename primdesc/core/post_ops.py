"""From attributes to the expression that follows a primitive's raw result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from primdesc.base.errors import check, check_implemented
from primdesc.core.arguments import Signature
from primdesc.core.attributes import Attr, Binary, Eltwise, Prelu, Sum
from primdesc.core.checks import following
from primdesc.ir.expression import IDENTITY, Expression, step
from primdesc.ir.tensor import Ints, Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import Tag, channels_last

Allowed = Mapping[str, Sequence[int]]  # by tensor name, the masks that a primitive takes


def check_masks(attr: Attr, primitive: str, scales: Allowed, zero_points: Allowed) -> None:
    """Refuse scales and zero points that `primitive` does not take."""
    for field, given, allowed in (("scales", attr.scales, scales), ("zero_points", attr.zero_points, zero_points)):
        takes = ", ".join(f"{name} with mask {' or '.join(map(str, masks))}" for name, masks in allowed.items())
        for name, mask in given.items():
            check_implemented(
                mask in allowed.get(name, ()),
                f"{field} has {name} with mask {mask}; {primitive} takes {takes or 'no ' + field}",
            )


def masked_dims(dims: Ints, mask: int, name: str) -> Ints:
    """`dims` on the axes whose bits are set, and 1 on the others."""
    check(mask >> len(dims) == 0, f"{name} has mask {mask}; expected bits of the {len(dims)} axes only")
    return tuple(dim if mask >> axis & 1 else 1 for axis, dim in enumerate(dims))


def masked_operand(signature: Signature, name: str, dims: Ints, mask: int) -> Tensor:
    """Declare the scales or zero points `name`, which vary along the axes of `dims` that `mask` selects."""
    return signature.flat(name, MemoryDesc(masked_dims(dims, mask, name), "f32" if name.endswith("_scale") else "s32"))


def src_scaling(signature: Signature, attr: Attr, dims: Ints) -> Expression:
    """Return the multiplication by the src scale, if there is one."""
    if "src" not in attr.scales:
        return IDENTITY
    return step("mul", masked_operand(signature, "src_scale", dims, attr.scales["src"]))


def dst_scaling(signature: Signature, attr: Attr, dims: Ints, invert_scale: bool = False) -> Expression:
    """Return what comes last: divide by the dst scale, and add the dst zero point.

    With `invert_scale`, a single scale is inverted once and then multiplies, as in oneDNN. Convolutions ask for that,
    because a division for each result would take their tensor-core kernels longer than its store.
    """
    expression = IDENTITY
    if "dst" in attr.scales:
        scale = masked_operand(signature, "dst_scale", dims, attr.scales["dst"])
        expression += step("div", scale, by_inverse=invert_scale and scale.size == 1)
    if "dst" in attr.zero_points:
        expression += step("add", masked_operand(signature, "dst_zero_point", dims, attr.zero_points["dst"]))
    return expression


def expression_of(
    signature: Signature, attr: Attr, output: str, primitive: str, allowed: tuple[type, ...]
) -> Expression:
    """Return the post-ops on the argument `output`. `allowed` lists the kinds that `primitive` takes."""
    dst, expression = signature.arguments[output].desc, IDENTITY
    for index, op in enumerate(attr.post_ops):
        name = f"post_op_{index}"
        takes = " and ".join(kind.__name__ for kind in allowed) or "no post-ops"
        check_implemented(isinstance(op, allowed), f"post-op {index} is {op!r}; {primitive} takes {takes}")
        match op:
            case Eltwise():
                expression += step(op.algorithm.short, None, op.alpha, op.beta)
            case Binary():
                operand = signature.input(name, _binary_operand(op.src1, dst, name), may_be=output)
                expression += step(op.algorithm.short, operand.broadcast())
            case Prelu():
                weights = MemoryDesc(masked_dims(dst.dims, op.mask, name), "f32", str(Tag(channels_last(dst.ndims))))
                expression += step("prelu", signature.input(name, weights).broadcast())
            case Sum():
                expression += _sum_of(op, dst.as_tensor(output))
    return expression


def pick_axes(expression: Expression, axes: Sequence[int | None]) -> Expression:
    """Return the expression for an output that has been through `Tensor.pick(axes)`."""
    return expression.with_tensors(lambda tensor: tensor.pick(axes))


def _binary_operand(src1: MemoryDesc, dst: MemoryDesc, name: str) -> MemoryDesc:
    check(
        src1.ndims == dst.ndims and all(dim in (1, whole) for dim, whole in zip(src1.dims, dst.dims, strict=True)),
        f"{name} has dims {src1.dims}; expected the rank of dst {dst.dims}, and each dim equal to dst's or 1",
    )
    if src1.is_any and src1.dims != dst.dims:
        return MemoryDesc(src1.dims, src1.dtype)
    return following(src1, dst)


def _sum_of(op: Sum, dst: Tensor) -> Expression:
    dtype = op.dtype or dst.dtype
    check_implemented(
        dtype.itemsize == dst.dtype.itemsize, f"Sum reads dst as {dtype}; expected a type as wide as {dst.dtype}"
    )
    check_implemented(
        op.zero_point == 0 or dtype.is_integer, f"Sum has zero point {op.zero_point}; expected 0 on {dtype} data"
    )
    if op.scale == 0:  # the old content may be NaN, and must then not be read
        return IDENTITY
    return step("sum", replace(dst, dtype=dtype).broadcast(), op.scale, op.zero_point)
