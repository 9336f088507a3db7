"""Pooling descriptors."""

from collections.abc import Mapping
from typing import Any, Unpack, cast

from primdesc.base.enums import Algorithm, PrimitiveKind, PropKind
from primdesc.base.errors import InvalidArgumentError, check, check_implemented
from primdesc.base.values import FrozenModel, as_bool
from primdesc.core.attributes import Binary, Eltwise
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
from primdesc.ir.tensor import Ints
from primdesc.ir.window import (
    WINDOW_QUERIES,
    Geometry,
    Padding,
    PerAxis,
    Window,
    axes_3d,
    spatial_ndims,
    spelled_out,
    window_facts,
)
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.pooling.problem import PoolingProblem

_MAX_TAPS = 2**31 - 1  # the workspace holds a tap's index as s32
MOST_TAPS_IN_A_BYTE = 255


class PoolingGeometry(Geometry):
    """The algorithm, kernel, strides, padding and dilation of a pooling, as one frozen value for `geometry=`.

    The arguments are those of `PoolingForwardDesc`.
    """

    algorithm: Algorithm
    kernel: int | Ints

    def __init__(
        self,
        algorithm: str | None = None,
        kernel: PerAxis | None = None,
        strides: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        **other: Any,
    ) -> None:
        chosen = Algorithm.of("pooling", algorithm)
        fields = spelled_out(padding, kernel=kernel, strides=kernel if strides is None else strides, dilation=dilation)
        FrozenModel.__init__(self, algorithm=chosen, **fields, **other)


class PoolingOptions(Options, total=False):
    """The keyword arguments that both descriptors take."""

    algorithm: str | None
    kernel: PerAxis | None
    strides: PerAxis | None
    padding: Padding | None
    dilation: PerAxis | None
    geometry: PoolingGeometry | None


class _Pooling(PrimitiveDesc):
    kind = PrimitiveKind.pooling
    query_names = (*WINDOW_QUERIES, "kernel", "ceil_mode")

    def _logged_auxiliary(self) -> Mapping[str, object]:
        return {"alg": self.query("alg_kind")}

    def _logged_problem(self) -> str:
        src, dst = (self.arg_desc(self._logged_tensors()[label]).dims for label in ("src", "dst"))
        window = cast(PoolingProblem, self.resolved.problem).window
        return f"mb{src[0]}ic{src[1]}_{window.in_benchdnn(src[2:], dst[2:])}"


class PoolingForwardDesc(_Pooling):
    """Max or average pooling over 1 to 3 spatial axes. An omitted or `any` dst follows src.

    - `algorithm`, required: `"max"`, `"avg_include_padding"` or `"avg_exclude_padding"`.
    - `kernel`, required; `strides`, by default the kernel; `dilation=1`, which is dense: an int, or one for each axis.
    - `padding=0`: an int, an int or a (begin, end) pair for each axis, `"valid"` or `"same"`.
    - `geometry`: a `PoolingGeometry`, in place of those five.
    - `ceil_mode`: round the size of dst up, as PyTorch does.

    Max pooling for training also writes a `workspace`. It takes `Eltwise` and `Binary` post-ops.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        ceil_mode: bool = False,
        prop_kind: str = "forward_training",
        **options: Unpack[PoolingOptions],
    ) -> None:
        signature = Signature(engine, options)
        src, dst, prop_kind = laid_out(src, "src"), optional(dst, "dst"), forward_kind(prop_kind)
        geometry = PoolingGeometry.from_keywords(options)
        window, dims, facts = _shape(geometry, as_bool(ceil_mode, "ceil_mode"), src, "src", dst is not None)
        dst = inferred_dst(dst, src, dims, "src and the geometry")

        axes, workspace = axes_3d(src.ndims), None
        tensors = signature.input("src", src).pick(axes), signature.output("dst", dst).pick(axes)
        if geometry.algorithm == "pooling_max" and prop_kind == "forward_training":
            taps = dst.like(dtype="u8" if window.taps <= MOST_TAPS_IN_A_BYTE else "s32")
            workspace = signature.output("workspace", taps).pick(axes)
        post_ops = signature.post_ops("dst", (Eltwise, Binary)).pick(axes)
        problem = PoolingProblem(False, geometry.algorithm.short, *tensors, window.in_3d(), workspace, post_ops)
        self._resolve(signature, problem, prop_kind=prop_kind, **facts)


class PoolingBackwardDesc(_Pooling):
    """The gradient of pooling, with the parameters of `PoolingForwardDesc`.

    Those that are not given come from `hint`, the forward descriptor, which max pooling needs for its `workspace`.
    An `any` diff_src follows the hint's src, and an `any` diff_dst follows diff_src.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        ceil_mode: bool | None = None,
        hint: PoolingForwardDesc | None = None,
        **options: Unpack[PoolingOptions],
    ) -> None:
        signature, hint = Signature(engine, options), checked_hint(hint, PoolingForwardDesc)
        diff_src, diff_dst = required(diff_src, "diff_src"), required(diff_dst, "diff_dst")
        geometry = PoolingGeometry.from_keywords(options, hint.geometry if hint else None)
        if ceil_mode is None:
            ceil_mode = hint.query("ceil_mode") if hint else False
        window, dims, facts = _shape(geometry, as_bool(ceil_mode, "ceil_mode"), diff_src, "diff_src", True)
        check_dims(diff_dst, "diff_dst", dims, "diff_src and the geometry")
        if hint:
            check_dims(diff_src, "diff_src", hint.src_desc.dims, "the hint")
        model = hint.src_desc if hint else diff_dst
        diff_src = following(diff_src, MemoryDesc(dims, diff_dst.dtype) if model.is_any else model)
        diff_dst = following(diff_dst, diff_src)

        axes, workspace = axes_3d(diff_src.ndims), None
        tensors = signature.output("diff_src", diff_src).pick(axes), signature.input("diff_dst", diff_dst).pick(axes)
        if geometry.algorithm == "pooling_max":
            workspace = signature.input("workspace", _workspace_of(hint, facts["geometry"], dims)).pick(axes)
        problem = PoolingProblem(True, geometry.algorithm.short, *tensors, window.in_3d(), workspace)
        self._resolve(signature, problem, prop_kind=PropKind.backward_data, **facts)


def _shape(
    geometry: PoolingGeometry, ceil_mode: bool, src: MemoryDesc, name: str, dst_given: bool
) -> tuple[Window, Ints, dict[str, Any]]:
    """Return the window, the dims of dst, and the answers to queries."""
    sizes = src.dims[2:]
    kernel = geometry.for_axes(spatial_ndims(src.ndims, name)).kernel
    assert isinstance(kernel, tuple)
    geometry, window = geometry.resolved(sizes, kernel)
    check(window.taps <= _MAX_TAPS, f"kernel is {kernel}; expected at most {_MAX_TAPS} taps")
    check(
        all(end >= -stride for end, stride in zip(window.pad_end, window.strides, strict=True)),
        f"padding at the end is {window.pad_end}; expected at least minus the strides {window.strides}",
    )
    axes = list(zip(sizes, kernel, window.strides, window.pad_begin, window.pad_end, window.dilations, strict=True))
    outputs = tuple(window_count(axis, ceil_mode) for axis in axes)
    window.check_fits(sizes, outputs, dst_given)
    if geometry.algorithm == "pooling_avg_exclude_padding" and all(outputs):
        check(
            all(max(begin, end) <= (k - 1) * d and d <= size for size, k, _, begin, end, d in axes),
            f"padding is {geometry.padding} and dilation {geometry.dilation}, so a window may hold no element to "
            f"average; expected padding below the kernel's extent {window.extents}, and dilation within {sizes}",
        )
    facts = {"alg_kind": geometry.algorithm, "kernel": kernel, "ceil_mode": ceil_mode}
    return window, src.dims[:2] + outputs, {**facts, **window_facts(geometry, window)}


def window_count(axis: Ints, ceil_mode: bool) -> int:
    """Return the number of windows along an axis, from its size, kernel, stride, padding at both ends and dilation.

    As in PyTorch, `ceil_mode` rounds up, but drops a last window that would start beyond the input.
    """
    size, k, s, begin, end, d = axis
    count = (size + begin + end - (k - 1) * d - 1 + (s - 1 if ceil_mode else 0)) // s + 1
    return count - 1 if ceil_mode and (count - 1) * s >= size + begin else count


def _workspace_of(hint: PoolingForwardDesc | None, geometry: PoolingGeometry, dims: Ints) -> MemoryDesc:
    expected = "max pooling backward expects the descriptor of a forward_training max pooling, for its workspace"
    if hint is None:
        raise InvalidArgumentError(f"hint is None; {expected}")
    check_implemented(not hint.workspace_desc.is_zero, f"hint is {hint}; {expected}")
    check(
        (hint.geometry, hint.dst_desc.dims) == (geometry, dims),
        f"the geometry is {geometry!r} with output {dims}; expected the hint's, {hint.geometry!r} with output "
        f"{hint.dst_desc.dims}, which its workspace describes",
    )
    return hint.arg_desc("workspace")
