"""Convolution and deconvolution in PyTorch, which on a GPU runs cuDNN."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer, image, per_axis
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import Layer


class _Convolution(TorchPeer):
    gpu_library = "cuDNN"

    def can_solve(self, problem: Layer) -> bool:
        return problem.pads_evenly or not problem.transposed  # the difference between the ends is its output_padding

    def call(self, problem: Layer, settings: Settings, tensors: Tensors) -> Call:
        return _convolution(problem, settings, tensors, fuse=True)

    def exact_outputs(self, problem: Layer, settings: Settings, tensors: Tensors) -> Tensors:
        if problem.transposed:
            return {}
        if "weights_scale" in tensors:
            per_channel = tensors["weights_scale"].view(-1, *[1] * (tensors["weights"].ndim - 1))
            tensors = {**tensors, "weights": tensors["weights"] * per_channel * tensors["src_scale"]}
        result = _convolution(problem, settings, tensors, fuse=False)()
        if settings.is_forward:
            return {"dst": result / tensors["dst_scale"] if "dst_scale" in tensors else result}
        if settings.direction == "BWD_D":
            return {"diff_src": result}
        gradients = zip(("diff_weights", "diff_bias"), result, strict=True)
        return {name: gradient for name, gradient in gradients if name in tensors}


def _convolution(layer: Layer, settings: Settings, tensors: Tensors, fuse: bool) -> Call:
    """Return the call. With `fuse`, one of cuDNN's kernels does the residual and ReLU too."""
    weights = tensors["weights" if "weights" in tensors else "diff_weights"].reshape(layer.weights_dims)
    if layer.transposed:  # PyTorch has the input channels first
        weights = weights.unflatten(0, (layer.groups, -1)).transpose(1, 2).flatten(0, 1)
    laid_out = partial(image, {**tensors, "weights": weights}, tag=settings.tag)
    src, weights = laid_out("src"), laid_out("weights")
    strides, padding, dilation = (per_axis(layer, field) for field in ("stride", "pad_begin", "dilation"))
    inside = [slice(None)] * len(layer.axes)
    if not layer.pads_evenly:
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

        return partial(backward, laid_out("dst"), src, weights)

    bias = tensors["bias"].to(src.dtype) if "bias" in tensors else None
    if not settings.fused:
        return partial(torch.convolution, src, weights, bias, *form)
    residual = laid_out("post_op_0")
    if fuse and src.is_cuda and not layer.transposed:
        geometry = strides, padding, dilation, layer.groups
        return partial(torch.cudnn_convolution_add_relu, src, weights, residual, 1.0, bias, *geometry)
    operands = src, weights, bias, residual
    return partial(lambda x, w, b, skip: torch.convolution(x, w, b, *form).add_(skip).relu_(), *operands)


PEER = _Convolution()
