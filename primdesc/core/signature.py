"""What a descriptor's constructor works with: the `Signature` that it declares, and checks on its usual arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypedDict, TypeVar

from primdesc.base.enums import PropKind
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check, check_implemented
from primdesc.base.values import as_choice, as_instance, as_int, show
from primdesc.core.arguments import Argument, Role
from primdesc.core.attributes import Attr, Binary, Eltwise, Prelu, Sum
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, Expression, step
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Ints, Tensor, masked_dims
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import Tag, channels_last

AllowedMasks = Mapping[str, Sequence[int]]  # by tensor name

_NO_ATTR = Attr()
D = TypeVar("D")


class Options(TypedDict, total=False):
    """The keyword arguments that every descriptor takes."""

    attr: Attr | None
    impl: str | None
    allow_empty: bool
    epilogue: Expression  # what a network has fused, after the post-ops. Each tensor that it loads is an argument


class Signature:
    """A descriptor's engine, options and arguments. Each declaration returns what the problem is to hold.

    A descriptor asks for the attributes that it supports, and `check_complete` refuses all others.
    """

    def __init__(self, engine: object, options: Options) -> None:
        attr, impl = options.get("attr"), options.get("impl")
        self.engine = as_instance(engine, "engine", Engine)
        self.attr = _NO_ATTR if attr is None else as_instance(attr, "attr", Attr)
        self.impl = None if impl is None else as_instance(impl, "impl", str)
        self.arguments: dict[str, Argument] = {}
        self._epilogue = as_instance(options.get("epilogue", IDENTITY), "epilogue", Expression)
        self._takes_post_ops = False

    def input(self, name: str, desc: MemoryDesc, may_be: str | None = None, role: Role = "tensor") -> Tensor:
        """Declare a tensor that is read. `may_be` names the output that it may share its memory with."""
        self.arguments[name] = Argument(desc, may_be=may_be, role=role)
        return desc.as_tensor(name)

    def output(self, name: str, desc: MemoryDesc) -> Tensor:
        """Declare a tensor that is written."""
        desc.check_no_broadcast(name)
        self.arguments[name] = Argument(desc, is_output=True)
        return desc.as_tensor(name)

    def masked(self, tensor: str, role: Literal["scale", "zero_point"], dims: Ints, mask: int | None = None) -> Tensor:
        """Declare the scales or zero points of `tensor`. Callers pass them flat, and the problem broadcasts them.

        They vary along the axes of `dims` that `mask` selects, which by default is the one in the attributes.
        """
        name = f"{tensor}_{role}"
        masks, dtype = (self.attr.scales, "f32") if role == "scale" else (self.attr.zero_points, "s32")
        shaped = MemoryDesc(_masked_dims(dims, masks[tensor] if mask is None else mask, name), dtype).as_tensor(name)
        self.arguments[name] = Argument(MemoryDesc((shaped.size,), dtype), role=role)
        return shaped.broadcast()

    def scaling(self, tensor: str, dims: Ints, mask: int | None = None) -> Expression:
        """Return the multiplication by the scale of an input, if the attributes give it one."""
        return step("mul", self.masked(tensor, "scale", dims, mask)) if tensor in self.attr.scales else IDENTITY

    def dst_scaling(self, dims: Ints, invert_scale: bool = False) -> Expression:
        """Return the division by the dst scale and the addition of the dst zero point, which come last.

        With `invert_scale`, a single scale is inverted once and then multiplies, as in oneDNN. That is for tensor-core
        kernels, in which a division for each result would take longer than its store.
        """
        expression = IDENTITY
        if "dst" in self.attr.scales:
            scale = self.masked("dst", "scale", dims)
            expression += step("div", scale, by_inverse=invert_scale and scale.size == 1)
        if "dst" in self.attr.zero_points:
            expression += step("add", self.masked("dst", "zero_point", dims))
        return expression

    def post_ops(self, output: str, allowed: tuple[type, ...] = (Sum, Eltwise, Binary, Prelu)) -> Expression:
        """Return the post-ops on the argument `output`, and refuse any that is not of the `allowed` kinds."""
        dst, expression = self.arguments[output].desc, IDENTITY
        self._takes_post_ops = True
        for index, op in enumerate(self.attr.post_ops):
            name = f"post_op_{index}"
            if not isinstance(op, allowed):
                kinds = " or ".join(kind.__name__ for kind in allowed)
                raise UnimplementedError(f"post-op {index} is {op!r}; this primitive takes only {kinds}")
            match op:
                case Eltwise():
                    expression += step(op.algorithm.short, None, op.alpha, op.beta)
                case Binary():
                    operand = self.input(name, _binary_operand(op.src1, dst, name), may_be=output, role="post_op")
                    expression += step(op.algorithm.short, operand.broadcast())
                case Prelu():
                    tag = str(Tag(channels_last(dst.ndims)))
                    slopes = MemoryDesc(_masked_dims(dst.dims, op.mask, name), "f32", tag)
                    expression += step("prelu", self.input(name, slopes, role="post_op").broadcast())
                case Sum():
                    expression += _sum_with_old_content(op, dst.as_tensor(output))
        for operand in self._epilogue.operands:
            desc = MemoryDesc(operand.dims, operand.dtype, strides=operand.strides)
            self.input(operand.name, desc, may_be=output, role="post_op")
        return expression + self._epilogue

    def check_masks(self, primitive: str, scales: AllowedMasks, zero_points: AllowedMasks) -> None:
        """Refuse scales and zero points other than these. `primitive` describes the problem in the message."""
        for field, allowed in ("scales", scales), ("zero_points", zero_points):
            for name, mask in getattr(self.attr, field).items():
                takes = ", ".join(f"{each} with mask {' or '.join(map(str, allowed[each]))}" for each in allowed)
                check_implemented(
                    mask in allowed.get(name, ()),
                    f"{field} has {name} with mask {mask}; {primitive} takes {takes or 'no ' + field}",
                )

    def check_complete(self, primitive: str, problem: Problem) -> None:
        """Refuse attributes that the descriptor never asked for, and a problem that would lose bits of s64."""
        attr = self.attr
        if attr.post_ops and not self._takes_post_ops:
            raise UnimplementedError(f"post_ops is {show(attr.post_ops)}; {primitive} takes no post-ops")
        check_implemented(self._takes_post_ops or not self._epilogue, f"{primitive} takes no post-ops")
        for role, masks in ("scale", attr.scales), ("zero_point", attr.zero_points):
            for name, mask in masks.items():
                check_implemented(
                    f"{name}_{role}" in self.arguments,
                    f"{role}s has {name} with mask {mask}; {primitive} takes no {name}_{role}",
                )
        asks_for_floats = attr.scales or problem.is_math_given
        if problem.output.dtype == "s64" and not asks_for_floats and problem.math != "s64":
            read = {name: argument.desc.dtype for name, argument in self.arguments.items() if not argument.is_output}
            read |= {operand.name: operand.dtype for operand in problem.expression.operands}
            for name, dtype in read.items():
                check_implemented(
                    dtype != "s64",
                    f"{name} is read as s64, and {problem.output.name} would be computed from it in f64, which loses "
                    "bits beyond 2^53; expected another type for one of them, or a primitive that only moves or "
                    "selects values, with no post-ops or zero points",
                )


def _masked_dims(dims: Ints, mask: int, name: str) -> Ints:
    """Return the dims of the operand `name`, whose mask the user gave."""
    check(mask >> len(dims) == 0, f"{name} has mask {mask}; expected bits of the {len(dims)} axes only")
    return masked_dims(dims, mask)


def _binary_operand(src1: MemoryDesc, dst: MemoryDesc, name: str) -> MemoryDesc:
    check(
        src1.ndims == dst.ndims and all(dim in (1, whole) for dim, whole in zip(src1.dims, dst.dims, strict=True)),
        f"{name} has dims {src1.dims}; expected the rank of dst {dst.dims}, and each dim equal to dst's or 1",
    )
    if not src1.is_any:
        return src1
    return dst.like(dtype=src1.dtype) if src1.dims == dst.dims else MemoryDesc(src1.dims, src1.dtype)


def _sum_with_old_content(op: Sum, dst: Tensor) -> Expression:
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


def required(desc: object, name: str) -> MemoryDesc:
    """Return a tensor that must be given, and whose layout may be `any`."""
    desc = as_instance(desc, name, MemoryDesc)
    check(not desc.is_zero, f"{name} is the zero descriptor; expected a tensor")
    return desc


def laid_out(desc: object, name: str) -> MemoryDesc:
    """Return a tensor that must be given with a layout."""
    desc = required(desc, name)
    desc.require_layout(name)
    return desc


def optional(desc: object, name: str) -> MemoryDesc | None:
    """Return a tensor, or None where it is omitted or is the zero descriptor."""
    return None if desc is None or as_instance(desc, name, MemoryDesc).is_zero else required(desc, name)


def following(desc: MemoryDesc, model: MemoryDesc) -> MemoryDesc:
    """Return `desc`, or where it is `any`, its dims and type in the axis order and blocks of `model`."""
    return model.like(desc.dims, desc.dtype) if desc.is_any else desc


def inferred_dst(dst: object, src: MemoryDesc, dims: Ints, source: str = "src") -> MemoryDesc:
    """Return a dst of `dims`, which follow from `source`. What it leaves open, type or layout, is that of `src`."""
    dst = optional(dst, "dst") or src.like(dims)
    check_dims(dst, "dst", dims, source)
    return following(dst, src)


def check_dims(desc: MemoryDesc, name: str, dims: Ints, source: str) -> None:
    """Refuse `desc` unless it has `dims`, which follow from `source`."""
    if desc.dims != dims:
        raise InvalidArgumentError(f"{name} has dims {desc.dims}; expected {dims}, from {source}")


def as_axis(axis: object, desc: MemoryDesc) -> int:
    """Return an axis of `desc`. A negative one counts from the end."""
    return as_int(axis, "axis", -desc.ndims, desc.ndims - 1) % desc.ndims


def forward_kind(prop_kind: object) -> PropKind:
    """Return one of the two forward directions."""
    return as_choice(prop_kind, "prop_kind", [PropKind.forward_training, PropKind.forward_inference])


def checked_hint(hint: object, kind: type[D]) -> D | None:
    """Return the forward descriptor that a backward one may be given."""
    if hint is None:
        return None
    hint = as_instance(hint, "hint", kind)
    check(hint, f"hint is empty; expected a {kind.__name__} of the forward pass")
    return hint
