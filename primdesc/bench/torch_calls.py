"""Each problem as a call of PyTorch on our data. Whatever PyTorch needs prepared is done here, outside its time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import torch

from primdesc.bench.descriptors import tag_for_rank
from primdesc.bench.layers import Layer
from primdesc.bench.settings import Settings
from primdesc.bench.shapes import Pooling, Problem, Reorder, Softmax
from primdesc.bench.torch_tensors import Tensor, digits, logical, padded
from primdesc.core.operands import Operands

Call: TypeAlias = "partial[Tensor]"
Tensors: TypeAlias = Mapping[str, Tensor]


def can_solve(problem: Problem) -> bool:
    """Whether PyTorch has the operation. Its pooling takes few kinds of padding, and its averages no dilation."""
    if isinstance(problem, Layer) and problem.transposed:
        return _pads_evenly(problem)  # the difference is its output_padding
    if not isinstance(problem, Pooling):
        return True
    axes = problem.shape.axes
    if any(axis.pad_begin > axis.kernel // 2 or (axis.dilation > 1 and problem.algorithm != "max") for axis in axes):
        return False
    rounds_up = all(
        0 <= a.pad_end - a.pad_begin < a.stride and (a.output - 1) * a.stride < a.input + a.pad_begin for a in axes
    )
    return _pads_evenly(problem.shape) or (rounds_up and problem.algorithm != "avg_p")


def timed_call(problem: Problem, settings: Settings, operands: Operands) -> Call:
    """What a user of PyTorch would run."""
    if isinstance(problem, Reorder):
        return _reorder(problem, operands)
    return _call(problem, settings, {name: logical(memory) for name, memory in operands.items()}, fuse=True)


def exact_outputs(problem: Problem, settings: Settings, operands: Operands) -> Tensors:
    """Each output by name, computed from the same values in f32, or in f64 where they are that wide."""
    wide = torch.float64 if max(dtype.itemsize for dtype in settings.types) > 2 else torch.float32
    tensors = {name: logical(memory).to(wide) for name, memory in operands.items() if name != "scratchpad"}
    if isinstance(problem, Reorder):
        return {"dst": _remapped(problem, tensors["src"])}
    if isinstance(problem, Pooling):  # with channels last and padding, PyTorch 2.11's CUDA average has a wrong gradient
        problem = replace(problem, tag="abx")
    if "weights_scale" in tensors:
        per_channel = tensors["weights_scale"].view(-1, *[1] * (tensors["weights"].ndim - 1))
        tensors["weights"] = tensors["weights"] * per_channel * tensors["src_scale"]
    result = _call(problem, settings, tensors, fuse=False)()
    if settings.is_forward:
        return {"dst": result / tensors["dst_scale"] if "dst_scale" in tensors else result}
    if settings.direction == "BWD_D":
        return {"diff_src": result}
    return {name: value for name, value in zip(("diff_weights", "diff_bias"), result, strict=True) if name in operands}


def _call(problem: Layer | Softmax | Pooling, settings: Settings, tensors: Tensors, fuse: bool) -> Call:
    if isinstance(problem, Softmax):
        return _softmax(problem, settings, tensors)
    if isinstance(problem, Pooling):
        return _pooling(problem, settings, tensors)
    return _convolution(problem, settings, tensors, fuse)


def _images(tensors: Tensors, tag: str) -> Callable[[str], Tensor]:
    """Finds a tensor or its gradient, as channels first if `tag` is that, else as channels last.

    PyTorch would copy a 1-D tensor to channels first, so it gets images of one row.
    """

    def image(name: str) -> Tensor:
        tensor = tensors[name] if name in tensors else tensors["diff_" + name]
        channels_first = tag_for_rank(tag, tensor.ndim) == tag_for_rank("abx", tensor.ndim) or tag in ("ncw", "ncdhw")
        tensor = tensor.unsqueeze(2) if tensor.ndim == 3 else tensor
        channels_last = torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d
        layout = torch.contiguous_format if channels_first else channels_last
        # With 1x1 taps or one channel, a tensor is in both layouts, and PyTorch goes by the strides of its unit axes.
        strides = torch.empty(tensor.shape, device="meta", memory_format=layout).stride()
        return tensor.contiguous(memory_format=layout).as_strided(tensor.shape, strides)

    return image


def _per_axis(layer: Layer, field: str) -> list[int]:
    row = [0 if field == "pad_begin" else 1] * (len(layer.axes) == 1)
    return [*row, *(getattr(axis, field) for axis in layer.axes)]


def _pads_evenly(layer: Layer) -> bool:
    return all(0 <= axis.pad_begin - axis.pad_end < axis.stride for axis in layer.axes)


def _convolution(layer: Layer, settings: Settings, tensors: Tensors, fuse: bool) -> Call:
    name = "weights" if "weights" in tensors else "diff_weights"
    weights = tensors[name].reshape(layer.weights_dims)
    if layer.transposed:  # PyTorch has the input channels first
        weights = weights.unflatten(0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    image = _images({**tensors, name: weights}, settings.tag)
    src, weights = image("src"), image("weights")
    strides, padding, dilation = (_per_axis(layer, field) for field in ("stride", "pad_begin", "dilation"))
    inside = [slice(None)] * len(layer.axes)
    if not _pads_evenly(layer):
        ends = [pad for axis in reversed(layer.axes) for pad in (axis.pad_begin, max(axis.pad_end, 0))]
        src, padding = torch.nn.functional.pad(src, ends), [0] * len(padding)
        inside = [slice(axis.pad_begin, axis.pad_begin + axis.input) for axis in layer.axes]

    extra = [(axis.pad_begin - axis.pad_end) * layer.transposed for axis in layer.axes]
    form = strides, padding, dilation, layer.transposed, [0] * (len(padding) - len(extra)) + extra, layer.groups

    if not settings.is_forward:
        wanted = [settings.direction == "BWD_D", settings.direction != "BWD_D", settings.has_bias]
        rest = [layer.out_channels], *form, wanted

        def backward(*operands: Tensor) -> Tensor:
            gradients = torch.ops.aten.convolution_backward(*operands, *rest)
            return gradients[0][..., *inside] if wanted[0] else gradients[1:]

        return partial(backward, image("dst"), src, weights)

    geometry = strides, padding, dilation, layer.groups
    bias = tensors["bias"].to(src.dtype) if "bias" in tensors else None
    if not settings.fused:
        return partial(torch.convolution, src, weights, bias, *form)
    residual = image("post_op_0")
    if fuse and src.is_cuda and not layer.transposed:
        return partial(torch.cudnn_convolution_add_relu, src, weights, residual, 1.0, bias, *geometry)
    return partial(
        lambda x, w, b, skip: torch.convolution(x, w, b, *form).add_(skip).relu_(), src, weights, bias, residual
    )


def _softmax(softmax: Softmax, settings: Settings, tensors: Tensors) -> Call:
    log = softmax.algorithm == "LOGSOFTMAX"
    if settings.is_forward:
        return partial(torch.log_softmax if log else torch.softmax, tensors["src"], softmax.axis)
    backward = torch.ops.aten._log_softmax_backward_data if log else torch.ops.aten._softmax_backward_data
    return partial(backward, tensors["diff_dst"], tensors["dst"], softmax.axis, tensors["dst"].dtype)


def _pooling(pooling: Pooling, settings: Settings, tensors: Tensors) -> Call:
    layer, image = pooling.shape, _images(tensors, pooling.tag)
    src = image("src")
    window = [_per_axis(layer, field) for field in ("kernel", "stride", "pad_begin")]
    ceil_mode, rank = not _pads_evenly(layer), f"{src.ndim - 2}d"
    if pooling.algorithm == "max":
        geometry = *window, _per_axis(layer, "dilation"), ceil_mode
        if settings.is_forward:
            return partial(getattr(torch, f"max_pool{rank}"), src, *geometry)
        _, indices = getattr(torch.ops.aten, f"max_pool{rank}_with_indices")(src, *geometry)
        backward = getattr(torch.ops.aten, f"max_pool{rank}_with_indices_backward")
        return partial(backward, image("diff_dst"), src, *geometry, indices)

    if all(axis.kernel == axis.input and axis.pad_begin == axis.pad_end == 0 for axis in layer.axes):
        if settings.is_forward:  # as `adaptive_avg_pool2d` does it, which is far faster than a window
            return partial(torch.mean, src, tuple(range(2, src.ndim)), True)
        taps = math.prod(src.shape[2:])
        return partial(lambda gradient, x: torch.empty_like(x).copy_(gradient / taps), image("diff_dst"), src)
    rest = *window, ceil_mode, pooling.algorithm == "avg_p", None
    if settings.is_forward:
        return partial(getattr(torch.ops.aten, f"avg_pool{rank}"), src, *rest)
    return partial(getattr(torch.ops.aten, f"avg_pool{rank}_backward"), image("diff_dst"), src, *rest)


def _remapped(reorder: Reorder, values: Tensor) -> Tensor:
    return values.flip(tuple(range(2, values.ndim))) if reorder.remap == "reverse" else values


def _reorder(reorder: Reorder, operands: Operands) -> Call:
    """One strided copy, unless there is padding, a remap or blocks on both sides."""
    src, dst = operands["src"].desc, operands["dst"].desc
    source, target = digits(operands["src"]), torch.empty_like(digits(operands["dst"]))
    if target.shape == dst.dims and src.padded_dims == src.dims and reorder.remap == "none":
        return partial(lambda to, values: to.copy_(values), target.view(source.shape), source)

    def copy(to: Tensor, stored: Tensor) -> Tensor:
        values = _remapped(reorder, stored.reshape(src.padded_dims)[tuple(map(slice, src.dims))])
        return to.copy_(padded(values, dst).reshape(to.shape))

    return partial(copy, target, source)
