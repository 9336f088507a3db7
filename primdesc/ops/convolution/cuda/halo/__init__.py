"""The implementation cuda:halo: tensor cores fed from a halo in shared memory. See kernels/conv/halo/."""

from collections.abc import Iterator

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.halo import data, weights
from primdesc.ops.convolution.cuda.limits import require_countable, require_half_types
from primdesc.ops.convolution.problem import ConvProblem

_MAX_NARROW_SIDE = 96  # wider layers reuse each load enough in a GEMM, and their weights leave no room for a halo
_MAX_INDEX = 2**30
_MAX_AXIS_TAPS = 2**14  # no halo holds more, and planning lists each one


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield a plan for each tiling, cheapest first."""
    _require_legal(conv)
    yield from (weights if conv.direction == "backward_weights" else data).plans(conv, device)


def _require_legal(conv: ConvProblem) -> None:
    """Refuse other types, wide layers, and what the kernels cannot index."""
    for_weights = conv.direction == "backward_weights"
    require_half_types(conv)
    require(
        min(conv.group_ic, conv.group_oc) <= _MAX_NARROW_SIDE,
        f"a group has {conv.group_ic} by {conv.group_oc} channels, and the kernel is for up to {_MAX_NARROW_SIDE}",
    )
    require(
        conv.border == "zeros" or conv.direction != "backward_data",
        f"padding_mode is {conv.border}, and backward data pads only with zeros",
    )
    require_countable(conv)
    for tensor in (conv.src, conv.dst) if for_weights else (conv.input,):
        require(
            [(block.axis, block.stride, block.size % 8, tensor.dims[1] % 8) for block in tensor.blocks]
            in ([], [(1, 1, 0, 0)]),
            f"{tensor.name} has blocks, and the kernel reads only one, of channels in multiples of 8",
        )
        stride = max(tensor.strides[2:])
        require(stride < 2**31, f"{tensor.name} has a spatial stride of {stride}, and the limit is 2**31")
    if not for_weights:
        output, weights = conv.output, conv.weights
        require(
            [(block.axis, block.stride) for block in output.blocks] in ([], [(1, 1)]),
            f"{output.name} has blocks, and the kernel writes only one, of channels",
        )
        require(not weights.blocks, f"{weights.name} has a blocked layout; use a plain one")
        span = sum((dim + 8) * stride for dim, stride in zip(weights.dims, weights.strides, strict=True))
        require(span < _MAX_INDEX, f"{weights.name} spans {span} elements, and the limit is 2**30")
    window = conv.window
    require(max(window.kernel) <= _MAX_AXIS_TAPS, f"the kernel is {window.kernel}, and the limit is 2**14 an axis")
    reach = max(*conv.src.dims[2:], *window.pad_begin, *window.pad_end, *window.extents, 2**12 * max(window.strides))
    require(4 * reach < _MAX_INDEX, f"a tile reaches {reach} pixels along an axis, and the limit is 2**28")
