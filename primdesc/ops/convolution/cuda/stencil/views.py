"""How the stencil kernels reach tensors: the structs of kernels/conv/stencil/views.cuh, and the widths of accesses."""

import math
import struct
from collections.abc import Sequence

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.runs import run_length
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.stencil.axes import PatchAxis
from primdesc.ops.convolution.problem import ConvProblem

CHANNELS, COLUMNS = 1, 4  # axes of a data tensor


def patch_access(tensor: Tensor, lanes: int, w: PatchAxis) -> tuple[int, int]:
    """The channels and the positions along W that one access to a patch moves. At least one of them is 1."""
    columns = math.gcd(run_length(tensor, COLUMNS), w.outputs, w.axis.first, w.axis.end)
    return math.gcd(run_length(tensor, CHANNELS), lanes), columns if w.axis.spacing == 1 else 1


def with_integers(ctype: str, head: Field, *parts: int | bytes) -> Field:
    """A struct of `head`, which holds an address, and then of 32-bit integers and structs of those."""
    data = head.data + b"".join(struct.pack("i", part) if isinstance(part, int) else part for part in parts)
    return head._replace(ctype=ctype, data=data + bytes(-len(data) % head.alignment))


def require_offset(tensor: Tensor, offset: int) -> None:
    """Refuse strides whose steps within a patch or a filter do not fit in 32 bits."""
    require(offset < 2**31, f"{tensor.name} has strides {tensor.strides}, and a patch must span under 2^31 elements")


def patch_view(tensor: Tensor, axes: Sequence[PatchAxis], access: tuple[int, int]) -> Field:
    """`PatchView`."""
    tensor = tensor.broadcast()
    pitches = [
        stride * a.axis.spacing if a.outputs > 1 else 0 for stride, a in zip(tensor.strides[2:], axes, strict=True)
    ]
    require_offset(tensor, sum(pitch * a.outputs for pitch, a in zip(pitches, axes, strict=True)))
    head = fields.tensor(tensor, aligned=math.prod(access) * tensor.dtype.itemsize if max(access) > 1 else 1)
    per_pixel = str(any(tensor.strides[2:])).lower()
    return with_integers(f"PatchView<{head.ctype}, {access[0]}, {access[1]}, {per_pixel}>", head, *pitches)


def filters(conv: ConvProblem, weights: Tensor, group_steps: Sequence[int], flip: bool) -> Field:
    """`Filters` for `weights`, which are (G, O, I, D, H, W) as those of `conv` are."""
    order = (0, 2, 1) if conv.direction == "backward_data" else (0, 1, 2)
    last_tap = sum((size - 1) * stride for size, stride in zip(weights.dims[3:], weights.strides[3:], strict=True))
    require_offset(weights, last_tap)
    head = fields.tensor(weights.pick(order))
    pitches = (-stride if flip else stride for stride in weights.strides[3:])
    return with_integers(
        f"Filters<{head.ctype}>", head, *(group_steps[axis] for axis in order), last_tap * flip, *pitches
    )
