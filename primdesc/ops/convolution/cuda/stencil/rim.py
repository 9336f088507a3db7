"""Backward data with a border mode: the rim of diff_src, which also receives what the padding read."""

import math
from dataclasses import replace

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.stencil.stencil import Stencil
from primdesc.ops.convolution.cuda.stencil.views import filters

_HEADERS = ("common/window.cuh", "conv/stencil/views.cuh")
_LAUNCH_MICROSECONDS, _TERMS_PER_MICROSECOND = 4.0, 7e5  # on an H200
_TERMS_PER_ELEMENT = 15  # finding its place takes as long as these


def rim(stencil: Stencil, device: DeviceInfo) -> tuple[tuple[KernelLaunch, ...], float]:
    """A launch for both ends of each axis that has a rim, and how long they take. There may be none."""
    launches: tuple[KernelLaunch, ...] = ()
    sizes, first_skipped, skipped, elements = list(stencil.output.dims[2:]), [0, 0, 0], [0, 0, 0], 0
    for index, axis in enumerate(stencil.axes):
        interior = axis.end - axis.first
        if interior == sizes[index]:
            continue
        sizes[index], first_skipped[index], skipped[index] = sizes[index] - interior, axis.first, interior
        dims = (*stencil.output.dims[:2], *sizes)
        launches += _launch(stencil, dims, tuple(first_skipped), tuple(skipped), device)
        elements += math.prod(dims)
        sizes[index], first_skipped[index], skipped[index] = interior, 0, axis.first  # the later axes keep to it
    terms = elements * (stencil.group_inputs * stencil.conv.window.taps + _TERMS_PER_ELEMENT)
    return launches, len(launches) * _LAUNCH_MICROSECONDS + terms / _TERMS_PER_MICROSECOND


def _launch(
    stencil: Stencil, dims: Ints, first_skipped: Ints, skipped: Ints, device: DeviceInfo
) -> tuple[KernelLaunch, ...]:
    """For a box of `dims`, whose positions from `first_skipped` on lie `skipped` further in diff_src."""
    conv, window = stencil.conv, stencil.conv.window
    geometry = {"kernel": window.kernel, "strides": window.strides, "dilations": window.dilations}
    config = {name: f"Dhw{{{d}, {h}, {w}}}" for name, (d, h, w) in geometry.items()}
    params = {
        "walk": fields.walk(replace(conv.src, dims=dims, padded_dims=dims)),
        "input": fields.tensor(conv.dst),
        "weights": filters(conv, conv.weights, conv.weights_group_steps, conv.flip),
        "output": fields.tensor(conv.src),
        "group_outputs": fields.divisor(stencil.group_outputs, 32),
        "group_inputs": fields.s32(stencil.group_inputs),
        "sizes": fields.dhw(conv.src.dims[2:]),
        "dst_sizes": fields.dhw(conv.dst.dims[2:]),
        "before": fields.dhw(window.pad_begin),
        "after": fields.dhw(tuple(max(pad, 0) for pad in window.pad_end)),
        "first_skipped": fields.dhw(first_skipped),
        "skipped": fields.dhw(skipped),
    }
    config |= {"border": f"Border::{conv.border}", "Accumulator": stencil.accumulator, "Math": conv.math}
    expressions = (lower(conv.expression, conv.math),)
    return grid_stride.launch("conv/stencil/rim.cu", device, math.prod(dims), config, params, _HEADERS, expressions)
