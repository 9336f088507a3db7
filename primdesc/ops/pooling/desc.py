"""Pooling descriptors."""

from dataclasses import replace
from typing import Any

from primdesc.base.enums import PrimitiveKind, PropKind
from primdesc.base.errors import InvalidArgumentError, check, check_implemented
from primdesc.base.values import as_bool
from primdesc.core import geometry as geo
from primdesc.core import post_ops
from primdesc.core.arguments import Signature
from primdesc.core.attributes import Attr, Binary, Eltwise
from primdesc.core.checks import check_dims, checked_hint, engine_and_attr, following, forward_kind, optional, required
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.geometry import Padding, PerAxis, PoolingGeometry
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.ir.window import Window
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.pooling.problem import PoolingProblem

_MAX_TAPS = 2**31 - 1  # the workspace holds a tap's index as s32


class PoolingForwardDesc(PrimitiveDesc):
    """Max or average pooling over 1 to 3 spatial axes. An omitted or `any` dst follows src.

    `strides` defaults to `kernel`, and `ceil_mode` is PyTorch's. Max pooling for training writes a `workspace`.
    """

    kind = PrimitiveKind.pooling

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        algorithm: str | None = None,
        kernel: PerAxis | None = None,
        strides: PerAxis | None = None,
        padding: Padding | None = None,
        dilation: PerAxis | None = None,
        geometry: PoolingGeometry | None = None,
        ceil_mode: bool = False,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
        allow_empty: bool = False,
    ) -> None:
        engine, attr = engine_and_attr(engine, attr)
        src, dst, prop_kind = required(src, "src"), optional(dst, "dst"), forward_kind(prop_kind)
        src.require_layout("src")
        fields = {
            "algorithm": algorithm,
            "kernel": kernel,
            "strides": strides,
            "padding": padding,
            "dilation": dilation,
        }
        geometry = geo.geometry_from(PoolingGeometry, geometry, fields)
        window, dims, facts = _shape(geometry, as_bool(ceil_mode, "ceil_mode"), src, "src", dst is not None)
        dst = dst or src.like(dims)
        check_dims(dst, "dst", dims, "src and the geometry")
        dst = following(dst, src)

        signature, axes = Signature(), geo.axes_3d(src.ndims)
        tensors = signature.input("src", src).pick(axes), signature.output("dst", dst).pick(axes)
        problem = PoolingProblem(False, geometry.algorithm.short, *tensors, geo.window_3d(window))
        if problem.algorithm == "max" and prop_kind == "forward_training":
            workspace = signature.output("workspace", dst.like(dtype="u8" if window.taps <= 255 else "s32"))
            problem = replace(problem, workspace=workspace.pick(axes))
        fused = post_ops.expression_of(signature, attr, "dst", "pooling", (Eltwise, Binary))
        post_ops.check_masks(attr, "pooling", {}, {})
        problem = replace(problem, expression=post_ops.pick_axes(fused, axes))
        self._resolve(engine, problem, signature, attr, impl, {"prop_kind": prop_kind, **facts})


class PoolingBackwardDesc(PrimitiveDesc):
    """The gradient of pooling. What is not given comes from `hint`, which max pooling needs for its `workspace`.

    An `any` diff_src follows the hint's src, and an `any` diff_dst follows diff_src.
    """

    kind = PrimitiveKind.pooling

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        algorithm: str | None = None,
        kernel: PerAxis | None = None,
        strides: PerAxis | None = None,
        padding: Padding | None = None,
        dilation: PerAxis | None = None,
        geometry: PoolingGeometry | None = None,
        ceil_mode: bool | None = None,
        hint: PoolingForwardDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
        allow_empty: bool = False,
    ) -> None:
        engine, attr = engine_and_attr(engine, attr)
        hint = checked_hint(hint, PoolingForwardDesc)
        diff_src, diff_dst = required(diff_src, "diff_src"), required(diff_dst, "diff_dst")
        fields = {
            "algorithm": algorithm,
            "kernel": kernel,
            "strides": strides,
            "padding": padding,
            "dilation": dilation,
        }
        geometry = geo.geometry_from(PoolingGeometry, geometry, fields, hint.geometry if hint else None)
        if ceil_mode is None:
            ceil_mode = hint.query("ceil_mode") if hint else False
        window, dims, facts = _shape(geometry, as_bool(ceil_mode, "ceil_mode"), diff_src, "diff_src", True)
        check_dims(diff_dst, "diff_dst", dims, "diff_src and the geometry")
        if hint:
            check_dims(diff_src, "diff_src", hint.src_desc.dims, "the hint")
        model = hint.src_desc if hint else diff_dst
        diff_src = following(diff_src, MemoryDesc(dims, diff_dst.dtype) if model.is_any else model)
        diff_dst = following(diff_dst, diff_src)

        signature, axes = Signature(), geo.axes_3d(diff_src.ndims)
        tensors = signature.output("diff_src", diff_src).pick(axes), signature.input("diff_dst", diff_dst).pick(axes)
        problem = PoolingProblem(True, geometry.algorithm.short, *tensors, geo.window_3d(window))
        if problem.algorithm == "max":
            workspace = signature.input("workspace", _workspace_of(hint, facts["geometry"], dims))
            problem = replace(problem, workspace=workspace.pick(axes))
        post_ops.expression_of(signature, attr, "diff_src", "pooling backward", ())
        post_ops.check_masks(attr, "pooling backward", {}, {})
        self._resolve(engine, problem, signature, attr, impl, {"prop_kind": PropKind.backward_data, **facts})


def _shape(
    geometry: PoolingGeometry, ceil_mode: bool, src: MemoryDesc, name: str, dst_given: bool
) -> tuple[Window, Ints, dict[str, Any]]:
    """The window, the dims of dst, and the answers to queries."""
    sizes = src.dims[2:]
    kernel = geometry.for_axes(geo.spatial_ndims(src.ndims, name)).kernel
    assert isinstance(kernel, tuple)
    geometry, window = geometry.resolved(sizes, kernel)
    check(window.taps <= _MAX_TAPS, f"kernel is {kernel}; expected at most {_MAX_TAPS} taps")
    check(
        all(end >= -stride for end, stride in zip(window.pad_end, window.strides, strict=True)),
        f"padding at the end is {window.pad_end}; expected at least minus the strides {window.strides}",
    )
    outputs = _ceil_sizes(sizes, window) if ceil_mode else geo.output_sizes(sizes, window)
    geo.check_window_fits(sizes, window, outputs, dst_given)
    if geometry.algorithm == "pooling_avg_exclude_padding" and all(outputs):
        axes = zip(sizes, window.pad_begin, window.pad_end, window.extents, window.dilations, strict=True)
        check(
            all(max(begin, end) < extent and dilation <= size for size, begin, end, extent, dilation in axes),
            f"padding is {geometry.padding} and dilation {geometry.dilation}, so a window may hold no element to "
            f"average; expected padding below the kernel's extent {window.extents}, and dilation within {sizes}",
        )
    facts = {"alg_kind": geometry.algorithm, "kernel": kernel, "ceil_mode": ceil_mode}
    return window, src.dims[:2] + outputs, {**facts, **geo.window_facts(geometry, window)}


def _ceil_sizes(sizes: Ints, window: Window) -> Ints:
    """PyTorch's rule: round up, but drop a last window that would start beyond the input."""
    overhang = tuple(end + stride - 1 for end, stride in zip(window.pad_end, window.strides, strict=True))
    rounded_up = geo.output_sizes(sizes, replace(window, pad_end=overhang))
    axes = zip(rounded_up, sizes, window.strides, window.pad_begin, strict=True)
    return tuple(count - ((count - 1) * stride >= size + begin) for count, size, stride, begin in axes)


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
