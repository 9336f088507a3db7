"""The descriptors of local response normalization."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

from primdesc.base.enums import Algorithm, PrimitiveKind, PropKind
from primdesc.base.errors import check
from primdesc.base.values import as_choice, as_float, as_int, joined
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
    required,
)
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.lrn.problem import LrnProblem

EXTRA_TAPS = ("none", "before", "after")

# By the names of their queries.
_DEFAULTS = {"alg_kind": "across_channels", "local_size": 5, "alpha": 1e-4, "beta": 0.75, "k": 1.0, "extra_tap": "none"}


class _LrnDesc(PrimitiveDesc):
    """What both directions share."""

    kind = PrimitiveKind.lrn
    query_names = ("local_size", "k", "extra_tap")

    def _finish(
        self, signature: Signature, prop_kind: PropKind, tensors: tuple[Tensor, ...], given: Mapping[str, Any]
    ) -> None:
        """Check the parameters, which have the names of `_DEFAULTS`, and resolve the problem on these tensors."""
        dims = tensors[0].dims
        check(len(dims) >= 2, f"src has dims {dims}; expected a batch axis and a channel axis at least")
        algorithm = Algorithm.of("lrn", given["alg_kind"])
        size = as_int(given["local_size"], "local_size", 1, 2**31 - 1)
        extra_tap = as_choice(given["extra_tap"], "extra_tap", EXTRA_TAPS)
        numbers = {name: as_float(given[name], name) for name in ("alpha", "beta", "k")}
        for name, number in numbers.items():
            check(math.isfinite(number), f"{name} is {number}; expected a finite number")

        axes = range(1, 2) if algorithm == Algorithm.lrn_across_channels else range(2, len(dims))
        before, after = ((size - (extra_tap != side)) // 2 for side in ("before", "after"))
        scale = numbers["alpha"] / size ** len(axes)
        problem = LrnProblem(axes, before, after, scale, numbers["beta"], numbers["k"], *tensors)
        facts: dict[str, Any] = {"alg_kind": algorithm, "local_size": size, "extra_tap": extra_tap, **numbers}
        self._resolve(signature, problem, prop_kind=prop_kind, **facts)

    def _logged_tensors(self) -> Mapping[str, str]:
        return {name: name for name, argument in self.resolved.arguments.items() if argument.role == "tensor"}

    def _logged_auxiliary(self) -> Mapping[str, object]:
        extra_tap = self.query("extra_tap")
        return {"alg": self.query("alg_kind"), "extra_tap": None if extra_tap == "none" else extra_tap}

    def _logged_problem(self) -> str:
        return problem_text(self.src_desc.dims, *map(self.query, ("local_size", "alpha", "beta", "k")))


class LrnForwardDesc(_LrnDesc):
    """Local response normalization, `dst = src * (k + alpha / m * sum(src^2))^-beta`, over a window of `m` elements.

    The window spans `local_size` channels, or with `algorithm="within_channel"` that much of each spatial axis. An even
    size leaves a tap over, which `extra_tap` drops as oneDNN does (`"none"`), or puts `"before"` as PyTorch does, or
    `"after"` as ONNX does. An omitted or `any` dst follows src.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        algorithm: str = "lrn_across_channels",
        local_size: int = 5,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        extra_tap: str = "none",
        prop_kind: str = "forward_training",
        **options: Unpack[Options],
    ) -> None:
        signature, src = Signature(engine, options), laid_out(src, "src")
        tensors = signature.input("src", src), signature.output("dst", inferred_dst(dst, src, src.dims))
        given = dict(zip(_DEFAULTS, (algorithm, local_size, alpha, beta, k, extra_tap), strict=True))
        self._finish(signature, forward_kind(prop_kind), tensors, given)


class LrnBackwardDesc(_LrnDesc):
    """The gradient of local response normalization, from the forward pass's `src`. It needs no workspace.

    Each parameter defaults to that of `hint`, the forward descriptor, and without one to the forward default. An `any`
    diff_src or diff_dst follows src.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        src: MemoryDesc | None = None,
        algorithm: str | None = None,
        local_size: int | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        k: float | None = None,
        extra_tap: str | None = None,
        hint: LrnForwardDesc | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, hint, src = Signature(engine, options), checked_hint(hint, LrnForwardDesc), laid_out(src, "src")
        diff_src, diff_dst = required(diff_src, "diff_src"), required(diff_dst, "diff_dst")
        check_dims(diff_src, "diff_src", src.dims, "src")
        check_dims(diff_dst, "diff_dst", src.dims, "src")
        tensors = (
            signature.input("src", src),
            signature.output("diff_src", following(diff_src, src)),
            signature.input("diff_dst", following(diff_dst, src)),
        )
        defaults = {name: hint.query(name) for name in _DEFAULTS} if hint else _DEFAULTS
        values = zip(_DEFAULTS, (algorithm, local_size, alpha, beta, k, extra_tap), strict=True)
        given = {name: defaults[name] if value is None else value for name, value in values}
        self._finish(signature, PropKind.backward_data, tensors, given)


def problem_text(dims: tuple[int, ...], local_size: int, alpha: float, beta: float, k: float) -> str:
    """Write a problem in benchdnn's syntax, which has keys for up to three spatial axes."""
    keys = ("mb", "ic", *("id", "ih", "iw")[5 - len(dims) :])
    sizes = "".join(map("{}{}".format, keys, dims)) if len(dims) <= 5 else joined(dims, "x")
    return f"{sizes}ls{local_size}alpha{alpha}beta{beta}k{k}"
