"""The descriptors of eltwise, binary and sum."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Unpack

from primdesc.base.dtypes import DataType
from primdesc.base.enums import Algorithms, PrimitiveKind, PropKind
from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_float, check_length, is_sequence, joined, show
from primdesc.core.attributes import Binary, Eltwise, Sum
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import (
    Options,
    Signature,
    check_dims,
    checked_hint,
    following,
    forward_kind,
    inferred_dst,
    laid_out,
    optional,
    required,
)
from primdesc.engine.engine import Engine
from primdesc.ir.expression import Expression, step
from primdesc.ir.formula import X, read
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.elementwise.algorithms import USE_DST, as_algorithm
from primdesc.ops.elementwise.gradients import FROM_DST, FROM_SRC
from primdesc.ops.elementwise.problem import map_problem

INTEGER_ALGORITHMS = ("relu", "linear", "clip", "clip_v2", "abs", "square")
_MAX_SOURCES = 64  # a kernel's parameters hold the layouts of them all


class EltwiseForwardDesc(PrimitiveDesc):
    """A function such as `"relu"` of each element of `src`. It may run in place.

    An omitted `alpha` or `beta` takes its usual value, as in `Eltwise`, and an omitted or `any` dst follows src. It
    takes `Eltwise` and `Binary` post-ops.
    """

    kind = PrimitiveKind.eltwise

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        algorithm: str | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        prop_kind: str = "forward_training",
        **options: Unpack[Options],
    ) -> None:
        signature, src = Signature(engine, options), laid_out(src, "src")
        dst, prop_kind = inferred_dst(dst, src, src.dims), forward_kind(prop_kind)
        algorithm = as_algorithm("eltwise", algorithm)
        op, alpha, beta = _function(algorithm, alpha, beta)
        check(
            op in INTEGER_ALGORITHMS or not (src.dtype.is_integral and dst.dtype.is_integral),
            f"algorithm is {op}, from {src.dtype} to {dst.dtype}; expected a float type on one side, or one of "
            + ", ".join(INTEGER_ALGORITHMS),
        )
        tensors = signature.input("src", src, may_be="dst"), signature.output("dst", dst)
        problem = map_problem(*tensors, step(op, None, alpha, beta) + signature.post_ops("dst", (Eltwise, Binary)))
        self._resolve(signature, problem, prop_kind=prop_kind, alg_kind=algorithm, alpha=alpha, beta=beta)


class EltwiseBackwardDesc(PrimitiveDesc):
    """The gradient of eltwise, from the forward `src`, or `dst` for an algorithm that ends in `_use_dst_for_bwd`.

    Where `algorithm` is omitted, it and an omitted `alpha` or `beta` are those of `hint`, the forward descriptor. An
    `any` diff_dst follows the forward tensor, and an `any` diff_src diff_dst. It may run in place on `diff_dst`.
    """

    kind = PrimitiveKind.eltwise

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        algorithm: str | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        hint: EltwiseForwardDesc | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, hint = Signature(engine, options), checked_hint(hint, EltwiseForwardDesc)
        algorithm = as_algorithm("eltwise", hint.query("alg_kind") if hint and algorithm is None else algorithm)
        if hint and hint.query("alg_kind") == algorithm:
            alpha, beta = hint.query("alpha") if alpha is None else alpha, hint.query("beta") if beta is None else beta
        op, alpha, beta = _function(algorithm, alpha, beta)
        name, data, gradients = ("dst", dst, FROM_DST) if algorithm.endswith(USE_DST) else ("src", src, FROM_SRC)
        check(op in gradients, f"algorithm is {op}; expected one that has a gradient")
        check(data is not None, f"{name} is None; expected the forward {name}, which {algorithm} reads")
        data, diff_dst, diff_src = laid_out(data, name), required(diff_dst, "diff_dst"), required(diff_src, "diff_src")
        check_dims(diff_dst, "diff_dst", data.dims, name)
        check_dims(diff_src, "diff_src", data.dims, name)
        diff_dst = following(diff_dst, data)

        input = signature.input("diff_dst", diff_dst, may_be="diff_src")
        result = gradients[op](X, read(signature.input(name, data), input), alpha, beta)
        output = signature.output("diff_src", following(diff_src, diff_dst))
        problem = map_problem(input, output, result.expression)
        self._resolve(signature, problem, prop_kind=PropKind.backward_data, alg_kind=algorithm, alpha=alpha, beta=beta)


def _function(algorithm: Algorithms, alpha: float | None, beta: float | None) -> tuple[str, float, float]:
    """Return the operation of an eltwise algorithm, with its checked alpha and beta."""
    op = algorithm.short.removesuffix(USE_DST)
    checked = Eltwise(op, alpha, beta)
    if algorithm.endswith(USE_DST) and op in ("relu", "elu"):
        check(checked.alpha >= 0, f"alpha is {alpha}; expected 0 or more, so that dst has the sign of src")
    check(op != "soft_relu" or checked.alpha, f"alpha is {alpha}; expected another value, as soft_relu divides by it")
    return op, checked.alpha, checked.beta


def source_label(index: int) -> str:
    """Return the label of a source in a verbose line. The reader of logs gives oneDNN's sources the same ones."""
    return f"src_{index}"


class _SeveralSources(PrimitiveDesc):
    """A descriptor whose inputs are `src_0`, `src_1` and so on."""

    argument_names = ("src_<i>",)

    def _logged_tensors(self) -> Mapping[str, str]:
        count = sum(argument.role == "tensor" for argument in self.resolved.arguments.values()) - 1
        return {source_label(index): f"src_{index}" for index in range(count)} | {"dst": "dst"}


class BinaryDesc(_SeveralSources):
    """An operation such as `"add"` on `src_0` and `src_1`. `"select"` is `src_0` where `src_2` is not 0, else `src_1`.

    The sources have one rank, and each broadcasts along its axes of size 1. An omitted dst has the type of src_0, and
    it or an `any` one the layout of the first source that has dst's dims. Such a source may be dst too. It takes a
    single scale for src_0 and for src_1, and `Sum`, `Eltwise` and `Binary` post-ops.
    """

    kind = PrimitiveKind.binary
    scaled_tensors = ("src_0", "src_1")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src_0: MemoryDesc | None = None,
        src_1: MemoryDesc | None = None,
        src_2: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        algorithm: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, algorithm = Signature(engine, options), as_algorithm("binary", algorithm)
        sources = {"src_0": laid_out(src_0, "src_0"), "src_1": required(src_1, "src_1")}
        if algorithm.short == "select":
            condition = sources["src_2"] = required(src_2, "src_2")
            check(
                condition.dtype in ("bool", "u8", "s8"),
                f"src_2 has type {condition.dtype}; expected a condition in bool, u8 or s8",
            )
        else:
            check(optional(src_2, "src_2") is None, f"src_2 is {src_2}; expected none, as only select takes it")
        dims = broadcast_dims(sources)
        sources = {name: following(desc, sources["src_0"]) for name, desc in sources.items()}
        main = main_source(sources, dims)
        dst = inferred_dst(dst, sources[main].like(dtype=sources["src_0"].dtype), dims, "the sources")

        tensors = {name: signature.input(name, desc, may_be="dst") for name, desc in sources.items()}
        input, output = tensors[main], signature.output("dst", dst)
        signature.check_masks("binary", {"src_0": [0], "src_1": [0]}, {})
        values = {name: read(tensor, input) for name, tensor in tensors.items()}
        for name in signature.attr.scales:
            values[name] *= read(signature.masked(name, "scale", dims), input)
        first, *others = values.values()
        result = first.combine("power" if algorithm.short == "pow" else algorithm.short, *others)
        expression = result.expression + signature.post_ops("dst", (Sum, Eltwise, Binary))
        self._resolve(signature, map_problem(input, output, expression), alg_kind=algorithm)

    def _logged_problem(self) -> str:
        return ":".join(
            joined(self.arg_desc(name).dims, "x") for name in self._logged_tensors().values() if name != "dst"
        )


def broadcast_dims(sources: Mapping[str, MemoryDesc]) -> Ints:
    """Return the dims of a binary primitive's dst."""
    dims = sources["src_0"].dims
    for name, desc in sources.items():
        pairs = list(zip(dims, desc.dims, strict=False))
        check(
            desc.ndims == len(dims) and all(a == b or 1 in (a, b) for a, b in pairs),
            f"{name} has dims {desc.dims}; expected the rank of {dims}, and on each axis the same dim or a 1",
        )
        dims = tuple(b if a == 1 else a for a, b in pairs)
    return dims


def main_source(sources: Mapping[str, MemoryDesc], dims: Ints) -> str:
    """Return the name of the source that is a map's input: the first that does not broadcast, if there is one."""
    return next((name for name, desc in sources.items() if desc.dims == dims), "src_0")


class MapDesc(_SeveralSources):
    """Any expression of sources that broadcast to dst, for primdesc's own functions and networks.

    Value 0 is the `main_source`. `math` is the type of the arithmetic, where the tensors' types do not tell it.
    """

    kind = "map"

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        srcs: Sequence[MemoryDesc],
        dst: MemoryDesc,
        expression: Expression,
        math: DataType | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, sources = Signature(engine, options), {f"src_{index}": desc for index, desc in enumerate(srcs)}
        check_dims(dst, "dst", broadcast_dims({**sources, "dst": dst}), "the sources")
        tensors = {name: signature.input(name, desc, may_be="dst") for name, desc in sources.items()}
        input, output = tensors[main_source(sources, dst.dims)], signature.output("dst", dst)
        self._resolve(signature, map_problem(input, output, expression, math))

    def _logged_auxiliary(self) -> Mapping[str, object]:
        return {"alg": "+".join(node.op for node in self.resolved.problem.expression.operations)}


class SumDesc(_SeveralSources):
    """The sum of `srcs`, each times its entry of `scales`. They have equal dims, and are executed as `src_<i>`.

    An omitted or `any` dst follows the first source. Any source may be dst too.
    """

    kind = PrimitiveKind.sum
    query_names = ("scales",)

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        srcs: Sequence[MemoryDesc] = (),
        dst: MemoryDesc | None = None,
        scales: Sequence[float] | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature = Signature(engine, options)
        check(is_sequence(srcs) and any(True for _ in srcs), f"srcs is {show(srcs)}; expected a list of tensors")
        sources = {f"src_{index}": laid_out(desc, f"src_{index}") for index, desc in enumerate(srcs)}
        check_implemented(len(srcs) <= _MAX_SOURCES, f"srcs has {len(srcs)} tensors; expected at most {_MAX_SOURCES}")
        for name, desc in sources.items():
            check_dims(desc, name, srcs[0].dims, "src_0")
        dst = inferred_dst(dst, srcs[0], srcs[0].dims, "src_0")
        scales = (1.0,) * len(srcs) if scales is None else _checked_scales(scales, len(srcs))

        tensors = [signature.input(name, desc, may_be="dst") for name, desc in sources.items()]
        input = tensors[0]
        terms = (read(t, input) if s == 1 else read(t, input) * s for t, s in zip(tensors, scales, strict=True))
        expression = functools.reduce(operator.add, terms).expression
        self._resolve(signature, map_problem(input, signature.output("dst", dst), expression), scales=scales)


def _checked_scales(scales: Sequence[float], count: int) -> tuple[float, ...]:
    check(is_sequence(scales), f"scales is {show(scales)}; expected a list of numbers")
    check_length(scales, "scales", count)
    check(len(scales) == count, f"scales is {show(scales)}; expected one for each of the {count} sources")
    return tuple(as_float(scale, f"scales[{index}]") for index, scale in enumerate(scales))
