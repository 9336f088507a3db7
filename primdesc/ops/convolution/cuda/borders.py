"""The planners of kernels/conv/pad.cu and fold.cu, which stand between a border and a kernel that knows only zeros."""

from dataclasses import replace

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.epilogue.stores import direct_epilogue
from primdesc.cuda.epilogue.target import Target, grid_field
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.tensor_map import ALIGNMENT, PIXEL_ROWS, Operand, temporary
from primdesc.ir.expression import IDENTITY, step
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.problem import ConvProblem

_HEADERS = "common/window.cuh", "epilogue/output.cuh"


def without_border(conv: ConvProblem) -> tuple[ConvProblem, Operand]:
    """Restate `conv` on a temporary that holds src with its padding. Backward, that temporary holds raw sums."""
    window, src = conv.window, conv.src
    margins = zip(src.dims[2:], window.pad_begin, window.pad_end, strict=True)
    like = replace(src, dims=(*src.dims[:2], *(size + begin + max(end, 0) for size, begin, end in margins)))
    if conv.direction == "backward_data":
        conv, like = replace(conv, expression=IDENTITY), replace(like, dtype=conv.accumulator)
    padded = temporary(f"padded copy of {src.name}", like, PIXEL_ROWS)
    window = replace(window, pad_begin=(0, 0, 0), pad_end=tuple(min(end, 0) for end in window.pad_end))
    return replace(conv, src=padded.tensor, window=window, border="zeros"), padded


def pad_launches(conv: ConvProblem, padded: Tensor, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    """Return the copy from src to the temporary. If that has a wider type, the zero point is subtracted in it."""
    src, width = conv.src, ALIGNMENT // padded.dtype.itemsize
    on_input = step("sub", conv.input_zero_point) if padded.dtype != src.dtype else IDENTITY
    multiples = (src.dims[1], src.strides[0], *src.strides[2:])
    vectors = src.strides[1] == 1 and not src.blocks and not any(number % width for number in multiples)
    threads, config, params = _pieces(conv, padded, padded)
    params |= {
        "src": fields.tensor(src, width * src.dtype.itemsize if vectors else 1),
        "padded": fields.pointer(padded.name, padded.dtype, ALIGNMENT, writable=True),
        "channels": fields.s32(src.dims[1]),
    }
    config |= {"Padded": padded.dtype, "vectors": vectors}
    expressions = (lower(on_input, conv.math, "evaluate_prologue"),)
    return grid_stride.launch("conv/pad.cu", device, threads, config, params, _HEADERS, expressions)


def fold_launches(conv: ConvProblem, padded: Tensor, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    """Return the launch that adds the temporary up into diff_src."""
    target = Target(conv.src, conv.accumulator, conv.math, conv.expression)
    code = direct_epilogue(target, ALIGNMENT // padded.dtype.itemsize).code()
    threads, config, params = _pieces(conv, padded, conv.src)
    params |= {"padded": fields.tensor(padded, ALIGNMENT), **code.params}
    (launch,) = grid_stride.launch("conv/fold.cu", device, threads, {**config, **code.config}, params, _HEADERS)
    return (replace(launch, functions=code.functions),)


def _pieces(conv: ConvProblem, padded: Tensor, written: Tensor) -> tuple[int, dict[str, Constant], dict[str, Field]]:
    """Return the number of threads, and the config and params of conv/pieces.cuh."""
    along_channels = conv.src.strides[1] == 1
    pixels, pieces = written.size // written.dims[1], ceil_div(padded.dims[1] * padded.dtype.itemsize, ALIGNMENT)
    count = pieces * (pixels if along_channels else round_up(pixels, WARP))
    params = {
        "count": fields.s64(count),
        "pixel_pieces": fields.divisor(pieces),
        "window": fields.window(conv.window, conv.src, conv.dst),
        "grid": grid_field(written.dims[2:]),
        "pixels": fields.s32(pixels),
    }
    return count, {"along_channels": along_channels, "border": f"Border::{conv.border}"}, params
