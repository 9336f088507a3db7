"""How a tensor-core convolution gets from its accumulators to dst: see kernels/conv/epilogue_*.cuh."""

import math
from dataclasses import dataclass

from primdesc.cuda import fields
from primdesc.cuda.conv.limits import HALF_TYPES
from primdesc.cuda.fields import Field
from primdesc.cuda.plan import Constant
from primdesc.cuda.steps import chain, may_be_number
from primdesc.cuda.tensor_map import ROW, TiledMap, map_axes
from primdesc.problems import ConvProblem, Ints, Tensor

SLAB_PIXELS, SLAB_CHANNELS, SLAB_BYTES = 16, ROW, 2048

# The TMA epilogue unrolls the chain for every accumulator, so a long one would cost compile time and instruction
# cache. These are rough instruction counts; any other step counts 2.
_INSTRUCTIONS = {"logistic": 6, "swish": 7, "gelu_tanh": 11, "exp": 8, "sqrt": 12, "div": 12, "tanh": 16}
_INSTRUCTIONS |= {"gelu_erf": 26, "elu": 26, "log": 24, "soft_relu": 50, "mish": 55, "pow": 70}
_PER_PIXEL_INSTRUCTIONS = 16  # such an operand also takes registers, of which there are enough for one
_MAX_UNROLLED_INSTRUCTIONS = 36


@dataclass(frozen=True)
class Epilogue:
    """The epilogue's share of a launch."""

    config: dict[str, Constant]
    params: dict[str, Field]
    functions: tuple[str, ...]
    prefetches: bool = False
    slow_because: str = ""  # why TMA does not store dst

    def slabs_per_warp(self, slabs_per_tile: int) -> int:
        """A prefetched operand needs room for a whole tile. Otherwise two: one to fill while the other drains."""
        return slabs_per_tile if self.prefetches else 2

    @property
    def summary(self) -> str:
        """In words."""
        return (
            f"dst is written an element at a time, which is slower: {self.slow_because}." if self.slow_because else ""
        )


def plan_epilogue(conv: ConvProblem, line_axes: Ints, pixel_axes: Ints) -> Epilogue:
    """The epilogue for a kernel whose lines of pixels run over `pixel_axes` of dst, and follow over `line_axes`."""
    dst = conv.dst
    width = math.prod(dst.dims[axis] for axis in pixel_axes)
    sizes = b"".join(fields.divisor(size, 32).data for size in dst.dims[2:])
    output = Field("Output", fields.s32(dst.dims[1]).data + fields.s32(width).data + sizes, 4)

    def slab_map(tensor: Tensor) -> TiledMap | None:
        axes = map_axes(tensor, [(1,), pixel_axes, line_axes])
        fits = axes and tensor.dtype in HALF_TYPES and tensor.dims == dst.dims and dst.dims[1] % 8 == 0
        return TiledMap(tensor.name, *axes, (SLAB_CHANNELS, SLAB_PIXELS, 1)) if axes and fits else None

    dst_map = slab_map(dst)
    if dst_map is None:
        advice = "make it f16 or bf16 and channels last, with channels in multiples of 8"
        return _element_by_element(conv, output, advice)

    prefetched = next((step.operand for step in conv.steps if step.operand and slab_map(step.operand)), None)

    def operand_field(operand: Tensor) -> Field:
        return Field(f"Prefetched<{operand.dtype}>", b"\0", 1) if operand == prefetched else _loaded_operand(operand)

    loaded = [step.operand for step in conv.steps if step.operand and step.operand != prefetched]
    for operand in loaded:
        if operand.blocks or operand.strides[1] > 1:
            return _element_by_element(conv, output, f"make {operand.name} channels last")
    per_pixel = sum(any(_pixel_strides(operand)) for operand in loaded)
    instructions = sum(_INSTRUCTIONS.get(step.op, 2) for step in conv.steps) + per_pixel * _PER_PIXEL_INSTRUCTIONS
    if instructions > _MAX_UNROLLED_INSTRUCTIONS:
        return _element_by_element(conv, output, "its post-ops are too many or too costly to unroll")
    steps = chain(conv.steps, conv.math, operand_field=operand_field)
    prefetch_map = fields.tensor_map((prefetched and slab_map(prefetched)) or dst_map)
    return Epilogue(
        {"Dst": dst.dtype, "prefetches": prefetched is not None},
        {"dst_map": fields.tensor_map(dst_map), "prefetch_map": prefetch_map, "output": output, **steps.params},
        (steps.function, '#include "conv/epilogue_tma.cuh"'),
        prefetches=prefetched is not None,
    )


def _pixel_strides(operand: Tensor) -> Ints:
    return operand.strides[:1] + operand.strides[2:]


def _loaded_operand(operand: Tensor) -> Field:
    """`Scalar`, `PerChannel` or `PerPixel`."""
    if may_be_number(operand):
        return fields.scalar(operand)
    address, strides = fields.pointer(operand.name, operand.dtype), _pixel_strides(operand)
    if operand.strides[1] == 1 and not any(strides):
        return address._replace(ctype=f"PerChannel<{operand.dtype}>")
    data = address.data + b"".join(fields.s64(stride).data for stride in strides)
    return address._replace(ctype=f"PerPixel<{operand.dtype}, {operand.strides[1]}>", data=data)


def _element_by_element(conv: ConvProblem, output: Field, because: str) -> Epilogue:
    dst, steps = conv.dst, chain(conv.steps, conv.math)
    return Epilogue(
        {"channels_last": dst.strides[1] == 1 or any(block.axis == 1 for block in dst.blocks)},
        {"dst": fields.tensor(dst), "output": output, **steps.params},
        (steps.function, '#include "conv/epilogue_any.cuh"'),
        slow_because=because,
    )
