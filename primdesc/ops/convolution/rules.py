"""The one validation behind the six convolution and deconvolution descriptors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from primdesc.base.dtypes import DataType
from primdesc.base.enums import Algorithm, PaddingMode
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check, check_implemented
from primdesc.base.values import as_choice, as_int
from primdesc.core.checks import check_dims, following
from primdesc.core.signature import Signature
from primdesc.ir.expression import step
from primdesc.ir.geometry import per_axis, window_facts
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ir.window import Window, axes_3d, spatial_ndims
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import Tag, channels_last
from primdesc.ops.convolution.geometry import ConvolutionGeometry, transposed_sizes
from primdesc.ops.convolution.problem import ConvProblem, Direction

# The argument names of src, weights, bias and dst in each direction.
NAMES: Mapping[Direction, tuple[str, str, str, str]] = {
    "forward": ("src", "weights", "bias", "dst"),
    "backward_data": ("diff_src", "weights", "bias", "diff_dst"),
    "backward_weights": ("src", "diff_weights", "diff_bias", "diff_dst"),
}
_TRANSPOSED: Mapping[Direction, Direction] = {
    "forward": "backward_data",
    "backward_data": "forward",
    "backward_weights": "backward_weights",
}
_MAX_FOLDED, _MAX_FOLDED_RATIO = 2**22, 1000  # the larger counts


@dataclass(frozen=True)
class Request:
    """The arguments as the user gave them. The tensors are named by their role in the user's forward pass."""

    family: str
    direction: Direction
    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    dst: MemoryDesc | None
    geometry: ConvolutionGeometry
    groups: object
    padding_mode: object
    algorithm: object
    output_padding: object

    @property
    def has_groups_axis(self) -> bool:
        """Whether the weights are [G, O/G, I/G, ...]."""
        return self.weights.ndims == self.src.ndims + 1


def validate(request: Request, signature: Signature) -> tuple[ConvProblem, dict[str, Any]]:
    """Declare the arguments, and return the problem and the answers to queries. Shapes come before attributes."""
    algorithm = Algorithm.of(request.family, request.algorithm)
    border = as_choice(request.padding_mode, "padding_mode", list(PaddingMode))
    groups, channels = _channels(request)
    geometry, window, sizes = (_deconvolution_sizes if request.family == "deconvolution" else _sizes)(request)
    src, weights, bias, dst = _layouts(request, (request.src.dims[0], channels, *sizes), signature.attr.fpmath)
    _check_types(request, dst)
    bordered = (dst if request.family == "deconvolution" else src).dims[2:]
    check(border == "zeros" or all(bordered), f"padding_mode is {border!r}; expected no empty axis in {bordered}")

    def declared(name: str, desc: MemoryDesc, written_in: Direction) -> Tensor:
        return signature.output(name, desc) if direction == written_in else signature.input(name, desc)

    direction, data_axes = request.direction, axes_3d(src.ndims)
    src_name, weights_name, bias_name, dst_name = NAMES[direction]
    weights_axes = axes_3d(weights.ndims, 3) if request.has_groups_axis else (None, *data_axes)
    problem = ConvProblem(
        direction,
        declared(src_name, src, "backward_data").pick(data_axes),
        declared(weights_name, weights, "backward_weights").pick(weights_axes),
        declared(dst_name, dst, "forward").pick(data_axes),
        window.in_3d(),
        groups,
        flip=geometry.mode == "convolution",
        border=border.value,
        fpmath=signature.attr.fpmath.value,
    )
    bias_tensor = None if bias is None else declared(bias_name, bias, "backward_weights")
    problem = _with_attr(problem, request, signature, bias_tensor)
    if request.family == "deconvolution":
        swapped = problem.weights.pick((0, 2, 1, 3, 4, 5))
        problem = replace(problem, direction=_TRANSPOSED[direction], src=problem.dst, weights=swapped, dst=problem.src)
    if problem.direction == "backward_data" and border != "zeros":
        _check_foldable(bordered, window)

    check_implemented(algorithm.short != "winograd", f"algorithm is {algorithm}; only {request.family}_direct exists")
    facts = {"alg_kind": Algorithm(f"{request.family}_direct"), "groups": groups, "padding_mode": border}
    return problem, facts | window_facts(geometry, window)


def _check_foldable(sizes: Ints, window: Window) -> None:
    """Refuse a huge border. Its gradient is gathered from every position, whether or not a tap reads it."""
    padded = math.prod(map(sum, zip(sizes, window.pad_begin, window.pad_end, strict=True)))
    most = max(_MAX_FOLDED, _MAX_FOLDED_RATIO * math.prod(sizes))
    check(
        padded <= most,
        f"padding is {window.pad_begin} and {window.pad_end}, so {sizes} has {padded} positions with its border; "
        f"expected at most {most}, or padding_mode 'zeros'",
    )


def _channels(request: Request) -> tuple[int, int]:
    """Return the number of groups, and of dst channels."""
    src, weights = request.src, request.weights
    src_name, weights_name, _, _ = NAMES[request.direction]
    spatial_ndims(src.ndims, src_name)
    check(
        weights.ndims - src.ndims in (0, 1),
        f"{weights_name} has dims {weights.dims}; expected rank {src.ndims}, or {src.ndims + 1} with a groups axis",
    )
    if 0 in weights.dims:
        error = UnimplementedError if request.family == "deconvolution" else InvalidArgumentError  # as in oneDNN
        raise error(f"{weights_name} has dims {weights.dims}; expected no empty axis")
    groups = None if request.groups is None else as_int(request.groups, "groups", low=1)
    if request.has_groups_axis:
        check(groups in (None, weights.dims[0]), f"groups is {groups}; expected that of the weights {weights.dims}")
        groups, channels, group_ic = weights.dims[0], weights.dims[0] * weights.dims[1], weights.dims[2]
    else:
        groups, channels, group_ic = groups or 1, weights.dims[0], weights.dims[1]
        check(channels % groups == 0, f"groups is {groups}; expected a divisor of the {channels} output channels")
    check(
        src.dims[1] == groups * group_ic,
        f"{src_name} has {src.dims[1]} channels; expected {groups * group_ic}, "
        f"from {weights_name} {weights.dims} in {groups} group{'s' * (groups > 1)}",
    )
    return groups, channels


def _resolved(request: Request, sizes: Ints) -> tuple[ConvolutionGeometry, Window]:
    geometry, window = request.geometry.resolved(sizes, request.weights.dims[-len(sizes) :])
    check(
        all(end > -stride for end, stride in zip(window.pad_end, window.strides, strict=True)),
        f"padding at the end is {window.pad_end}; expected more than minus the strides {window.strides}",
    )
    return geometry, window


def _sizes(request: Request) -> tuple[ConvolutionGeometry, Window, Ints]:
    """Return the resolved geometry of a convolution, and the spatial sizes of dst."""
    sizes = request.src.dims[2:]
    geometry, window = _resolved(request, sizes)
    outputs = window.output_sizes(sizes)
    window.check_fits(sizes, outputs, dst_given=request.dst is not None)
    return geometry, window, outputs


def _deconvolution_sizes(request: Request) -> tuple[ConvolutionGeometry, Window, Ints]:
    """Return a deconvolution's geometry and dst's sizes, which may be any that a convolution would take to src's."""
    sizes = request.src.dims[2:]
    extra = per_axis(request.output_padding, "output_padding", low=0)
    extra = extra if isinstance(extra, tuple) else (extra,) * len(sizes)
    _, window = _resolved(request, sizes)
    check(
        len(extra) == len(sizes) and all(more < stride for more, stride in zip(extra, window.strides, strict=True)),
        f"output_padding is {extra}; expected one for each axis, below the strides {window.strides}",
    )
    is_same = request.geometry.padding == "same"
    check(not (is_same and any(extra)), f"output_padding is {extra}; expected 0 with padding 'same'")
    outputs = transposed_sizes(sizes, window, extra, is_same)

    if request.dst is None:
        check(min(outputs) > 0, f"dst would have spatial size {outputs}; expected less padding")
    elif request.dst.ndims == request.src.ndims and not any(extra):
        given = request.dst.dims[2:]
        if _resolved(request, given)[1].output_sizes(given) == sizes:
            outputs = given
    return *_resolved(request, outputs), outputs


def _layouts(request: Request, dims: Ints, fpmath: str) -> tuple[MemoryDesc, MemoryDesc, MemoryDesc | None, MemoryDesc]:
    """Return src, weights, bias and dst with `any` resolved: src and dst follow each other, else are channels last."""
    src, weights, bias, dst = request.src, request.weights, request.bias, request.dst
    src_name, weights_name, bias_name, dst_name = NAMES[request.direction]
    if dst is None:
        check(not weights.dtype.is_integer, f"dst is omitted; expected it for {weights.dtype} weights, for its type")
        dst = MemoryDesc(dims, result_type(src.dtype, weights.dtype), "any")
    check_dims(dst, dst_name, dims, f"{src_name}, {weights_name} and the geometry")
    if bias is not None:
        check_dims(bias, bias_name, dims[1:2], weights_name)
        bias = MemoryDesc(bias.dims, bias.dtype) if bias.is_any else bias

    if src.is_any and dst.is_any:
        src = MemoryDesc(src.dims, src.dtype, str(Tag(channels_last(src.ndims))))
    if weights.is_any:
        order = channels_last(src.ndims)
        # Tensor cores want the channels that are summed over innermost, and can transpose only 16-bit types.
        is_tf32 = weights.dtype == "f32" and fpmath in ("tf32", "any")
        if request.direction == "backward_data" and (weights.dtype.itemsize == 1 or is_tf32):
            order = (1, *order[1:-1], 0)
        order = (0, *(axis + 1 for axis in order)) if request.has_groups_axis else order
        weights = MemoryDesc(weights.dims, weights.dtype, str(Tag(order)))
    return following(src, dst), weights, bias, following(dst, src)


def result_type(src: DataType, weights: DataType) -> DataType:
    """Return the type of a convolution's omitted dst with float `weights`, which holds every value of `src`.

    Float data keeps its type. Integers take that of the weights, widened as NumPy's promotion would widen it.
    """
    if not src.is_integer:
        return src
    narrowest = {1: DataType.f16, 2: DataType.f32}.get(src.itemsize, DataType.f64)
    return weights if weights.itemsize >= narrowest.itemsize else narrowest


def _check_types(request: Request, dst: MemoryDesc) -> None:
    src_name, weights_name, _, dst_name = NAMES[request.direction]
    weights = request.weights.dtype
    if request.direction == "backward_weights":
        check(
            not weights.is_integer and not dst.dtype.is_integer,
            f"{weights_name} is {weights} and {dst_name} is {dst.dtype}; expected floating-point gradients",
        )
        return
    name, read = (src_name, request.src.dtype) if request.direction == "forward" else (dst_name, dst.dtype)
    check(
        not weights.is_integer or (weights == "s8" and read.is_int8),
        f"weights are {weights} and {name} is {read}; expected float weights, or s8 weights with s8 or u8 data",
    )


def _with_attr(problem: ConvProblem, request: Request, signature: Signature, bias: Tensor | None) -> ConvProblem:
    """Return the problem with its bias, scales, zero points and post-ops."""
    if request.direction == "backward_weights":
        return replace(problem, diff_bias=bias, bias_source=bias and problem.dst)
    post_ops = signature.post_ops(problem.output.name).pick(axes_3d(request.src.ndims))
    if request.direction == "backward_data":
        return replace(problem, expression=post_ops)

    src, dst = problem.src, problem.dst
    quantised = any(t.dtype.is_integer or t.dtype.is_fp8 for t in (src, problem.weights, dst))
    scales = {"src": [0], "weights": [0, 3 if request.has_groups_axis else 1], "dst": [0, 2]} if quantised else {}
    zero_points = {"src": [0, 2]} if src.dtype.is_integer else {}
    if src.dtype.is_integer or dst.dtype.is_integer:
        zero_points["dst"] = [0, 2]
    signature.check_masks(f"{request.family} forward from {src.dtype} to {dst.dtype}", scales, zero_points)

    attr = signature.attr
    expression = signature.scaling("src", dst.dims)
    expression += signature.scaling("weights", dst.dims, mask=2 if attr.scales.get("weights") else 0)  # on dst's axes
    if bias is not None:
        expression += step("add", bias.pick((None, 0, None, None, None)).broadcast())
    expression += post_ops + signature.dst_scaling(dst.dims, invert_scale=True)
    zero_point = signature.masked("src", "zero_point", src.dims) if "src" in attr.zero_points else None
    return replace(problem, expression=expression, input_zero_point=zero_point)
