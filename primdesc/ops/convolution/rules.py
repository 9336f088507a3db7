"""The geometry of a convolution or deconvolution, and the one validation behind their six descriptors."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from primdesc.base.dtypes import DataType
from primdesc.base.enums import Algorithm, ConvolutionMode, PaddingMode
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check
from primdesc.base.memo import is_plain
from primdesc.base.values import FrozenModel, as_choice, as_int
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.core.signature import Signature, check_dims, following, optional, required
from primdesc.ir.expression import IDENTITY, Expression, step
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ir.window import (
    Geometry,
    Padding,
    PerAxis,
    Window,
    axes_3d,
    per_axis,
    spatial_ndims,
    spelled_out,
    window_facts,
)
from primdesc.memory.desc import MemoryDesc, dense
from primdesc.memory.tags import Tag, channels_last
from primdesc.ops.convolution.problem import ConvProblem, Direction

# The argument names of src, weights, bias and dst in each direction.
NAMES: Mapping[Direction, tuple[str, str, str, str]] = {
    "forward": ("src", "weights", "bias", "dst"),
    "backward_data": ("diff_src", "weights", "bias", "diff_dst"),
    "backward_weights": ("src", "diff_weights", "diff_bias", "diff_dst"),
}
_TRANSPOSED: Mapping[Direction, Direction] = {"forward": "backward_data", "backward_data": "forward"}
_ALGORITHMS = {family: Algorithm.family(family) for family in ("convolution", "deconvolution")}
_DIRECT = {family: Algorithm(f"{family}_direct") for family in _ALGORITHMS}
_MODES, _PADDING_MODES = list(ConvolutionMode), list(PaddingMode)
_GEOMETRY_KEYWORDS = "geometry", "strides", "padding", "dilation", "mode"
_MAX_FOLDED, _MAX_FOLDED_RATIO = 2**22, 1000  # the larger counts


class ConvolutionGeometry(Geometry):
    """The strides, padding, dilation and mode of a convolution or deconvolution, as one frozen value for `geometry=`.

    The arguments are those of `ConvolutionForwardDesc`.
    """

    mode: ConvolutionMode

    def __init__(
        self,
        strides: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        mode: str = "cross_correlation",
        **other: Any,
    ) -> None:
        fields = spelled_out(padding, strides=strides, dilation=dilation)
        FrozenModel.__init__(self, mode=as_choice(mode, "mode", _MODES), **fields, **other)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], inherited: Self | None = None) -> Self:
        """Return the geometry that a descriptor's keywords give, over that of a hint."""
        values = tuple(map(keywords.get, _GEOMETRY_KEYWORDS))
        if inherited is None and is_plain(values):
            return cls._from_plain(values)
        return super().from_keywords(keywords, inherited)

    @classmethod
    @functools.lru_cache(maxsize=64)  # layers share a few geometries, and they are slow to check
    def _from_plain(cls, values: tuple[object, ...]) -> Self:
        return super().from_keywords(dict(zip(_GEOMETRY_KEYWORDS, values, strict=True)))

    def for_axes(self, ndims: int) -> Self:
        """Return this geometry for a tensor with `ndims` spatial axes."""
        if self.spatial_ndims:
            return super().for_axes(ndims)
        return self._repeated(self.strides, self.padding, self.dilation, self.mode, ndims)

    @classmethod
    @functools.lru_cache(maxsize=64)
    def _repeated(cls, stride: int, padding: int | str, dilation: int, mode: str, ndims: int) -> Self:
        return cls((stride,) * ndims, padding, dilation, mode)


class Request:
    """The arguments as the user gave them. The tensors are named by their role in the user's forward pass."""

    def __init__(
        self,
        family: str,
        direction: Direction,
        tensors: Sequence[object],
        options: Mapping[str, Any],
        hint: PrimitiveDesc | None,
    ) -> None:
        self.family, self.direction, self.is_transposed = family, direction, family == "deconvolution"
        self.src_name, self.weights_name, self.bias_name, self.dst_name = NAMES[direction]
        src, weights, bias, dst = zip(tensors, NAMES[direction], strict=True)
        self.src, self.weights, self.bias = required(*src), required(*weights), optional(*bias)
        self.dst = optional(*dst) if direction == "forward" else required(*dst)
        self.has_groups_axis = self.weights.ndims == self.src.ndims + 1  # [G, O/G, I/G, ...]
        self.geometry = ConvolutionGeometry.from_keywords(options, hint.geometry if hint else None)
        self.options = dict(options)
        for name, default in ("groups", None), ("padding_mode", "zeros"):
            if options.get(name) is None:
                self.options[name] = hint.query(name) if hint else default
        if hint and options.get("padding") is None and options.get("geometry") is None:
            check(  # the hint's "same" was resolved for its own sizes
                self.src.dims[2:] == hint.src_desc.dims[2:],
                f"{self.src_name} has dims {self.src.dims}; expected the spatial sizes of the hint's src "
                f"{hint.src_desc.dims}, whose padding it would take: for other sizes, give padding",
            )

    def validate(self, signature: Signature) -> tuple[ConvProblem, dict[str, Any]]:
        """Declare the arguments, and return the problem and the answers to queries. Shapes come before attributes."""
        named = self.options.get("algorithm", "direct")
        algorithm = as_choice(named, "algorithm", _ALGORITHMS[self.family], f"{self.family}_")
        border = as_choice(self.options["padding_mode"], "padding_mode", _PADDING_MODES)
        groups, channels = self._channels()
        geometry, window, sizes = self._transposed_sizes() if self.is_transposed else self._sizes()
        src, weights, dst = self._layouts((self.src.dims[0], channels, *sizes), signature.attr.fpmath)
        self._check_types(dst)
        bordered = (dst if self.is_transposed else src).dims[2:]
        if border != "zeros":
            check(all(bordered), f"padding_mode is {border!r}; expected no empty axis in {bordered}")

        def declared(name: str, desc: MemoryDesc, written_in: Direction) -> Tensor:
            return signature.output(name, desc) if self.direction == written_in else signature.input(name, desc)

        data_axes = axes_3d(src.ndims)
        weights_axes = axes_3d(weights.ndims, 3) if self.has_groups_axis else (None, *data_axes)
        tensors = (
            _picked(declared(self.src_name, src, "backward_data"), data_axes),
            _picked(declared(self.weights_name, weights, "backward_weights"), weights_axes),
            _picked(declared(self.dst_name, dst, "forward"), data_axes),
        )
        bias = None
        if self.bias is not None:
            laid_out = _in_order(self.bias, (0,)) if self.bias.is_any else self.bias
            bias = declared(self.bias_name, laid_out, "backward_weights")
        problem = ConvProblem(
            self.direction,
            *tensors,
            _in_3d(window),
            groups,
            flip=geometry.mode == "convolution",
            border=str(border),
            fpmath=str(signature.attr.fpmath),
            **self._fused(signature, *tensors, bias),
        )
        if self.is_transposed:
            direction = _TRANSPOSED.get(self.direction, self.direction)
            swapped = problem.weights.pick((0, 2, 1, 3, 4, 5))
            problem = replace(problem, direction=direction, src=problem.dst, weights=swapped, dst=problem.src)
        if problem.direction == "backward_data" and border != "zeros":
            _check_foldable(bordered, window)

        if algorithm.endswith("winograd"):
            raise UnimplementedError(f"algorithm is {algorithm}; only {self.family}_direct exists")
        facts = {"alg_kind": _DIRECT[self.family], "groups": groups, "padding_mode": border}
        return problem, facts | window_facts(geometry, window)

    def _channels(self) -> tuple[int, int]:
        """Return the number of groups, and of dst channels."""
        src, weights, name = self.src.dims, self.weights.dims, self.weights_name
        spatial_ndims(len(src), self.src_name)
        if len(weights) - len(src) not in (0, 1):
            raise InvalidArgumentError(
                f"{name} has dims {weights}; expected rank {len(src)}, or {len(src) + 1} with a groups axis"
            )
        if 0 in weights:
            error = UnimplementedError if self.is_transposed else InvalidArgumentError  # as in oneDNN
            raise error(f"{name} has dims {weights}; expected no empty axis")
        groups = None if self.options["groups"] is None else as_int(self.options["groups"], "groups", low=1)
        if self.has_groups_axis:
            check(groups in (None, weights[0]), f"groups is {groups}; expected that of the weights {weights}")
            groups, channels, group_ic = weights[0], weights[0] * weights[1], weights[2]
        else:
            groups, channels, group_ic = groups or 1, weights[0], weights[1]
            check(channels % groups == 0, f"groups is {groups}; expected a divisor of the {channels} output channels")
        if src[1] != groups * group_ic:
            raise InvalidArgumentError(
                f"{self.src_name} has {src[1]} channels; expected {groups * group_ic}, "
                f"from {name} {weights} in {groups} group{'s' * (groups > 1)}"
            )
        return groups, channels

    def _resolved(self, sizes: Ints) -> tuple[ConvolutionGeometry, Window]:
        return _window(self.geometry, sizes, self.weights.dims[-len(sizes) :])

    def _sizes(self) -> tuple[ConvolutionGeometry, Window, Ints]:
        sizes = self.src.dims[2:]
        return _sliding(self.geometry, sizes, self.weights.dims[-len(sizes) :], self.dst is not None)

    def _transposed_sizes(self) -> tuple[ConvolutionGeometry, Window, Ints]:
        """A given dst may have any sizes that a convolution would take to src's."""
        sizes = self.src.dims[2:]
        extra = per_axis(self.options.get("output_padding", 0), "output_padding", low=0)
        extra = extra if isinstance(extra, tuple) else (extra,) * len(sizes)
        _, window = self._resolved(sizes)
        check(
            len(extra) == len(sizes) and all(more < stride for more, stride in zip(extra, window.strides, strict=True)),
            f"output_padding is {extra}; expected one for each axis, below the strides {window.strides}",
        )
        is_same = self.geometry.padding == "same"
        check(not (is_same and any(extra)), f"output_padding is {extra}; expected 0 with padding 'same'")
        axes = zip(sizes, window.strides, transposed_sizes(window, sizes), extra, strict=True)
        outputs = tuple(size * stride if is_same else least + more for size, stride, least, more in axes)

        if self.dst is None:
            check(min(outputs) > 0, f"dst would have spatial size {outputs}; expected less padding")
        elif self.dst.ndims == self.src.ndims and not any(extra):
            given = self.dst.dims[2:]
            if self._resolved(given)[1].output_sizes(given) == sizes:
                outputs = given
        return *self._resolved(outputs), outputs

    def _layouts(self, dims: Ints, fpmath: str) -> tuple[MemoryDesc, MemoryDesc, MemoryDesc]:
        """Return src, weights and dst with `any` resolved: src and dst follow each other, else are channels last."""
        src, weights, dst = self.src, self.weights, self.dst
        if dst is None:
            kind = weights.dtype
            check(not kind.is_integer, f"dst is omitted; expected it for {kind} weights, for its type")
            dst = MemoryDesc(dims, result_type(src.dtype, kind), "any")
        check_dims(dst, self.dst_name, dims, f"{self.src_name}, {self.weights_name} and the geometry")
        if self.bias is not None:
            check_dims(self.bias, self.bias_name, dims[1:2], self.weights_name)

        order = channels_last(src.ndims)
        if src.is_any and dst.is_any:
            src = _in_order(src, order)
        if weights.is_any:
            # Tensor cores want the channels that are summed over innermost, and can transpose only 16-bit types.
            is_tf32 = weights.dtype == "f32" and fpmath in ("tf32", "any")
            if self.direction == "backward_data" and (weights.dtype.itemsize == 1 or is_tf32):
                order = (1, *order[1:-1], 0)
            order = (0, *(axis + 1 for axis in order)) if self.has_groups_axis else order
            weights = _in_order(weights, order)
        return following(src, dst), weights, following(dst, src)

    def _check_types(self, dst: MemoryDesc) -> None:
        weights = self.weights.dtype
        name, read = (self.src_name, self.src.dtype) if self.direction == "forward" else (self.dst_name, dst.dtype)
        if not (weights.is_integer or read.is_integer):
            return
        check(
            self.direction != "backward_weights",
            f"{self.weights_name} is {weights} and {name} is {read}; expected floating-point gradients",
        )
        check(
            not weights.is_integer or (weights == "s8" and read.is_int8),
            f"weights are {weights} and {name} is {read}; expected float weights, or s8 weights with s8 or u8 data",
        )

    def _fused(
        self, signature: Signature, src: Tensor, weights: Tensor, dst: Tensor, bias: Tensor | None
    ) -> dict[str, Any]:
        """Return the fields of the problem that hold its bias, scales, zero points and post-ops."""
        if self.direction == "backward_weights":
            return {"diff_bias": bias, "bias_source": bias and dst}
        attr, is_forward = signature.attr, self.direction == "forward"
        has_masks, expression = attr.scales or attr.zero_points, _adding(bias) if bias else IDENTITY
        if attr.post_ops or self.options.get("epilogue"):
            expression += signature.post_ops((dst if is_forward else src).name).pick(axes_3d(self.src.ndims))
        if not (is_forward and has_masks):
            return {"expression": expression}

        quantised = any(t.dtype.is_integer or t.dtype.is_fp8 for t in (src, weights, dst))
        scales = {"src": [0], "weights": [0, 3 if self.has_groups_axis else 1], "dst": [0, 2]} if quantised else {}
        zero_points = {"src": [0, 2]} if src.dtype.is_integer else {}
        if src.dtype.is_integer or dst.dtype.is_integer:
            zero_points["dst"] = [0, 2]
        signature.check_masks(f"{self.family} forward from {src.dtype} to {dst.dtype}", scales, zero_points)

        weights_mask = 2 if attr.scales.get("weights") else 0  # on dst's axes
        scaling = signature.scaling("src", dst.dims) + signature.scaling("weights", dst.dims, weights_mask)
        expression = scaling + expression + signature.dst_scaling(dst.dims, invert_scale=True)
        zero_point = signature.masked("src", "zero_point", src.dims) if "src" in attr.zero_points else None
        return {"expression": expression, "input_zero_point": zero_point}


# Layers share their windows, their spatial sizes and many of their tensors, so what follows from those alone is kept.
_picked = functools.lru_cache(maxsize=256)(Tensor.pick)
_in_3d = functools.lru_cache(maxsize=64)(Window.in_3d)


@functools.lru_cache(maxsize=256)
def _sliding(
    given: ConvolutionGeometry, sizes: Ints, kernel: Ints, dst_given: bool
) -> tuple[ConvolutionGeometry, Window, Ints]:
    """Return what `_window` does, and the spatial sizes of a convolution's dst."""
    geometry, window = _window(given, sizes, kernel)
    outputs = window.output_sizes(sizes)
    window.check_fits(sizes, outputs, dst_given)
    return geometry, window, outputs


def _window(given: ConvolutionGeometry, sizes: Ints, kernel: Ints) -> tuple[ConvolutionGeometry, Window]:
    """Return the geometry spelled out for an input of `sizes`, and its window."""
    geometry, window = given.resolved(sizes, kernel)
    if any(end <= -stride for end, stride in zip(window.pad_end, window.strides, strict=True)):
        raise InvalidArgumentError(
            f"padding at the end is {window.pad_end}; expected more than minus the strides {window.strides}"
        )
    return geometry, window


@functools.lru_cache(maxsize=64)
def _adding(bias: Tensor) -> Expression:
    return step("add", bias.pick((None, 0, None, None, None)).broadcast())


def _in_order(desc: MemoryDesc, order: Ints) -> MemoryDesc:
    """Return the dense tensor whose axes lie in `order`, slowest first."""
    return dense(desc.dims, desc.dtype, Tag(order))


def _check_foldable(sizes: Ints, window: Window) -> None:
    """Refuse a huge border. Its gradient is gathered from every position, whether or not a tap reads it."""
    padded = math.prod(map(sum, zip(sizes, window.pad_begin, window.pad_end, strict=True)))
    most = max(_MAX_FOLDED, _MAX_FOLDED_RATIO * math.prod(sizes))
    check(
        padded <= most,
        f"padding is {window.pad_begin} and {window.pad_end}, so {sizes} has {padded} positions with its border; "
        f"expected at most {most}, or padding_mode 'zeros'",
    )


def transposed_sizes(window: Window, sizes: Sequence[int]) -> Ints:
    """Return the spatial sizes of a deconvolution's dst, with no output padding."""
    axes = zip(sizes, window.strides, window.extents, window.pad_begin, window.pad_end, strict=True)
    return tuple((size - 1) * stride + extent - begin - end for size, stride, extent, begin, end in axes)


def result_type(src: DataType, weights: DataType) -> DataType:
    """Return the type of a convolution's omitted dst with float `weights`, which holds every value of `src`.

    Float data keeps its type. Integers take that of the weights, widened as NumPy's promotion would widen it.
    """
    if not src.is_integer:
        return src
    narrowest = {1: DataType.f16, 2: DataType.f32}.get(src.itemsize, DataType.f64)
    return weights if weights.itemsize >= narrowest.itemsize else narrowest
