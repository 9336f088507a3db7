"""The resampling descriptors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

from primdesc.base.enums import Algorithm, PrimitiveKind, PropKind
from primdesc.base.errors import check
from primdesc.base.values import MAX_INT, as_bool, as_choice, as_float, check_length, is_sequence, show
from primdesc.core.attributes import Binary, Eltwise, Sum
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import (
    Options,
    Signature,
    check_dims,
    checked_hint,
    following,
    forward_kind,
    laid_out,
    optional,
    required,
)
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.tensor import Ints, Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.resampling.coordinates import COORDINATES, FILTERS, ROUNDINGS, TRIANGLE, Axis, Filter
from primdesc.ops.resampling.problem import ResamplingProblem

Factors = tuple[float, ...]


class _Rule(NamedTuple):
    """The checked parameters, under the names of their queries."""

    alg_kind: Algorithm
    factors: Factors | None
    coordinates: str
    rounding: str
    filter: str
    antialias: bool
    exclude_outside: bool
    cubic_coefficient: float


_DEFAULTS = _Rule(Algorithm.resampling_nearest, None, "onednn", "round_prefer_ceil", *TRIANGLE)


class _ResamplingDesc(PrimitiveDesc):
    kind = PrimitiveKind.resampling
    query_names = _Rule._fields[1:]

    def _logged_auxiliary(self) -> Mapping[str, object]:
        unusual = (name for name in self.query_names if self.query(name) != getattr(_DEFAULTS, name))
        return {"alg": self.query("alg_kind")} | {name: self.query(name) for name in unusual}

    def _logged_problem(self) -> str:
        src, dst = (self.arg_desc(name).dims for name in list(self._logged_tensors().values())[:2])
        axes = zip("dhw"[5 - len(src) :], src[2:], dst[2:], strict=True)
        return "_".join([f"mb{src[0]}ic{src[1]}", *(f"i{letter}{i}o{letter}{o}" for letter, i, o in axes)])


class ResamplingForwardDesc(_ResamplingDesc):
    """`src`, with one to three spatial axes, resized by `resampling_nearest` or `resampling_linear`.

    `dst` gives the new sizes, or else `factors` do, as `int(size * factor)`. `coordinates` names the rule that places
    an element of dst in src, and `rounding` the one that then finds the nearest. A linear resampling weighs by its
    `filter`: `triangle`, `cubic` with `cubic_coefficient`, or `area`. `antialias` widens the first two where the size
    shrinks, and `exclude_outside` drops their taps beyond the ends. An omitted or `any` dst follows src.
    It takes `Sum`, `Eltwise` and `Binary` post-ops.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        algorithm: str = "resampling_nearest",
        factors: float | Sequence[float] | None = None,
        coordinates: str = "onednn",
        rounding: str = "round_prefer_ceil",
        filter: str = "triangle",
        antialias: bool = False,
        exclude_outside: bool = False,
        cubic_coefficient: float = -0.75,
        prop_kind: str = "forward_training",
        **options: Unpack[Options],
    ) -> None:
        signature, src, dst = Signature(engine, options), laid_out(src, "src"), optional(dst, "dst")
        weighing = filter, antialias, exclude_outside, cubic_coefficient
        rule = _checked_rule(src, "src", algorithm, factors, coordinates, rounding, *weighing)
        if dst is None:
            check(rule.factors, "dst and factors are both omitted; expected one of them")
            dst = src.like(scaled_dims(src.dims, rule.factors or ()))
        _check_sizes(src, dst, "dst", rule)

        tensors = signature.input("src", src), signature.output("dst", following(dst, src))
        problem = _problem(rule, *tensors, backward=False, expression=signature.post_ops("dst", (Sum, Eltwise, Binary)))
        self._resolve(signature, problem, prop_kind=forward_kind(prop_kind), **rule._asdict())


class ResamplingBackwardDesc(_ResamplingDesc):
    """The gradient of a resampling, which is its transpose.

    The parameters default to those of `hint`, the forward descriptor, and without one to the forward defaults.
    An `any` diff_dst follows the hint's dst or else diff_src, and an `any` diff_src follows diff_dst.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        algorithm: str | None = None,
        factors: float | Sequence[float] | None = None,
        coordinates: str | None = None,
        rounding: str | None = None,
        filter: str | None = None,
        antialias: bool | None = None,
        exclude_outside: bool | None = None,
        cubic_coefficient: float | None = None,
        hint: ResamplingForwardDesc | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, hint = Signature(engine, options), checked_hint(hint, ResamplingForwardDesc)
        diff_src, diff_dst = required(diff_src, "diff_src"), required(diff_dst, "diff_dst")
        if hint:
            check_dims(diff_src, "diff_src", hint.src_desc.dims, "the hint")
            check_dims(diff_dst, "diff_dst", hint.dst_desc.dims, "the hint")
        defaults = map(hint.query, _Rule._fields) if hint else _DEFAULTS
        weighing = filter, antialias, exclude_outside, cubic_coefficient
        given = zip((algorithm, factors, coordinates, rounding, *weighing), defaults, strict=True)
        rule = _checked_rule(diff_src, "diff_src", *(default if value is None else value for value, default in given))
        _check_sizes(diff_src, diff_dst, "diff_dst", rule)
        if diff_dst.is_any:
            diff_dst = following(diff_dst, hint.dst_desc if hint else laid_out(diff_src, "diff_src"))

        tensors = signature.input("diff_dst", diff_dst), signature.output("diff_src", following(diff_src, diff_dst))
        problem = _problem(rule, *tensors, backward=True)
        self._resolve(signature, problem, prop_kind=PropKind.backward_data, **rule._asdict())


def as_factors(value: Any, name: str, count: int) -> Factors:
    """Return a positive factor for each of `count` axes, from as many or from one for all."""
    values = value if is_sequence(value) else [value] * count
    check_length(values, name, count)
    factors = tuple(as_float(each, name) for each in values)
    check(
        len(factors) == count and all(0 < factor <= MAX_INT for factor in factors),
        f"{name} is {show(value)}; expected a positive number, or one for each of the {count} spatial axes",
    )
    return factors


def scaled_dims(dims: Ints, factors: Factors) -> Ints:
    """Return the dims of the dst that these factors give."""
    return (*dims[:2], *(int(size * factor) for size, factor in zip(dims[2:], factors, strict=True)))


def _checked_rule(src: MemoryDesc, name: str, *parameters: Any) -> _Rule:
    algorithm, factors, coordinates, rounding, filter, antialias, exclude_outside, coefficient = parameters
    check(3 <= src.ndims <= 5, f"{name} has dims {src.dims}; expected a batch, channels and 1 to 3 spatial axes")
    rule = _Rule(
        Algorithm.of("resampling", algorithm),
        None if factors is None else as_factors(factors, "factors", src.ndims - 2),
        as_choice(coordinates, "coordinates", COORDINATES),
        as_choice(rounding, "rounding", list(ROUNDINGS)),
        as_choice(filter, "filter", FILTERS),
        as_bool(antialias, "antialias"),
        as_bool(exclude_outside, "exclude_outside"),
        as_float(coefficient, "cubic_coefficient"),
    )
    check(math.isfinite(rule.cubic_coefficient), f"cubic_coefficient is {show(coefficient)}; expected a finite number")
    check(
        rule.alg_kind == "resampling_linear" or (rule.filter == "triangle" and not rule.antialias),
        f"filter is {rule.filter!r} and antialias is {rule.antialias}; expected neither with {rule.alg_kind}",
    )
    return rule


def _check_sizes(src: MemoryDesc, dst: MemoryDesc, name: str, rule: _Rule) -> None:
    check(
        dst.ndims == src.ndims and dst.dims[:2] == src.dims[:2],
        f"{name} has dims {dst.dims}; expected the rank, the batch and the channels of {src.dims}",
    )
    check(0 in dst.dims or 0 not in src.dims, f"{name} has dims {dst.dims}; expected it to be empty, as {src.dims} is")
    if rule.factors and rule.coordinates != "onednn":
        sizes = zip(src.dims[2:], dst.dims[2:], rule.factors, strict=True)
        if not all(abs(old * factor - new) < 1 for old, new, factor in sizes):  # ONNX may round a size up
            check_dims(dst, name, scaled_dims(src.dims, rule.factors), f"factors {rule.factors}")


def _problem(
    rule: _Rule, source: Tensor, output: Tensor, backward: bool, expression: Expression = IDENTITY
) -> ResamplingProblem:
    src, dst = (output, source) if backward else (source, output)
    rank, linear = len(src.dims), rule.alg_kind == "resampling_linear"
    factors = rule.factors if rule.factors and rule.coordinates != "onednn" else [None] * (rank - 2)
    sizes = zip(src.dims[2:], dst.dims[2:], factors, strict=True)
    weighing = Filter(rule.filter, rule.antialias, rule.exclude_outside, rule.cubic_coefficient)
    axes = [Axis(i, o, rule.coordinates, None if linear else rule.rounding, weighing, factor) for i, o, factor in sizes]
    in_3d = [0, 1, *[None] * (5 - rank), *range(2, rank)]
    tensors = source.pick(in_3d), output.pick(in_3d)
    return ResamplingProblem(backward, linear, (*[Axis(1, 1)] * (5 - rank), *axes), *tensors, expression.pick(in_3d))
