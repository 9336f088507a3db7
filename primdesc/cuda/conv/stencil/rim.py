"""Backward data with a border mode: the rim of diff_src, which also receives what the padding read."""

import math
from dataclasses import replace

from primdesc.cuda import direct, fields
from primdesc.cuda.conv.stencil.stencil import Stencil
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch
from primdesc.cuda.steps import chain

_LAUNCH_MICROSECONDS, _TERMS_PER_MICROSECOND = 4.0, 1.5e5  # on an H200


def rim(stencil: Stencil, device: DeviceInfo) -> tuple[tuple[KernelLaunch, ...], float]:
    """A launch for both ends of each axis that has a rim, and how long they take. There may be none."""
    conv, output = stencil.conv, stencil.output
    launches: tuple[KernelLaunch, ...] = ()
    sizes, first_skipped, skipped, elements = list(output.dims[2:]), [0, 0, 0], [0, 0, 0], 0
    for index, axis in enumerate(stencil.axes):
        interior = axis.end - axis.first
        if interior == sizes[index]:
            continue
        sizes[index], first_skipped[index], skipped[index] = sizes[index] - interior, axis.first, interior
        dims = (*output.dims[:2], *sizes)
        params = {
            "walk": fields.walk(replace(output, dims=dims, padded_dims=dims)),
            "window": fields.window(conv.window, conv.src, conv.dst),
            "filter": fields.conv_filter(conv),
            "weights": fields.tensor(conv.weights),
            "input": fields.tensor(conv.input),
            "output": fields.tensor(output),
            "first_skipped": fields.dhw(tuple(first_skipped)),
            "skipped": fields.dhw(tuple(skipped)),
        }
        config, chains = {"border": f"Border::{conv.border}"}, (chain(conv.steps, conv.math),)
        launches += direct.launch(
            "conv/stencil/rim.cu", device, math.prod(dims), config, params, ("conv/filter.cuh",), chains
        )
        elements += math.prod(dims)
        sizes[index], first_skipped[index], skipped[index] = interior, 0, axis.first  # the later axes keep to it
    terms = elements * stencil.group_inputs * conv.window.taps
    return launches, len(launches) * _LAUNCH_MICROSECONDS + terms / _TERMS_PER_MICROSECOND
