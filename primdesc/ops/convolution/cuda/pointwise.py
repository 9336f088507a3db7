"""The implementation cuda:pointwise: 1x1 layers with few channels, which are bound by memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.cost.model import ByMma, Costs, Fixed, OnChip, Ratio
from primdesc.cuda.epilogue.operands import pixel_strides
from primdesc.cuda.epilogue.stores import unrolled_steps
from primdesc.cuda.epilogue.target import Target, flat_strides
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import Unsupported, require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import require_dense, require_half_types
from primdesc.ops.convolution.cuda.phases import gemm_weights
from primdesc.ops.convolution.problem import ConvProblem

_MAX_CHANNELS, _MAX_WEIGHTS = 256, 128 * 128
_MAX_LOADS = 64  # for a pixel
_MAX_PIXELS = 2**30  # warps count on beyond the last
_CHUNK, _ROWS = 32, 16
_MAX_CHANNELS_FOR_M_TILES = {4: 32, 2: 128}  # in and out together, for a warp to take that many times 16 pixels at once
_MAX_INPUTS_FOR_16_WARPS = 192  # more need more registers


class Workload(NamedTuple):
    """What the cost model knows of a layer."""

    read_bytes: int
    written_bytes: int
    weights: int  # with the zeros that fill the last step and chunk
    m_tiles: float  # of an SM
    narrow_loads: float  # of less than 8 bytes, for each of those


@dataclass(frozen=True)
class PointwiseCosts(Costs):
    """The costs of the pointwise kernel."""

    start: Fixed = 0.14
    read: Ratio = 0.993  # the weight of a byte that is read from device memory
    write: Ratio = 1.14
    weight: OnChip = 0.00018  # laying one out in shared memory
    product: ByMma = 0.000312  # what an mma.sync and the reading of its 128 weights add
    narrow_load: OnChip = 0.0035

    def microseconds(self, work: Workload) -> float:
        """Return the time of device memory, plus what an SM's work adds to it."""
        memory = self.memory(work.read_bytes * self.read + work.written_bytes * self.write)
        m_tile = work.weights / 128 * self.product + work.narrow_loads * self.narrow_load
        return self.launch + self.start + memory + work.weights * self.weight + work.m_tiles * m_tile


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the one plan of kernels/conv/pointwise.cu."""
    _require_legal(conv)
    output, weights, input_pitch, output_pitch = (
        conv.output,
        gemm_weights(conv),
        _pitch(conv.input),
        _pitch(conv.output),
    )
    target = Target(output, conv.accumulator, conv.math, conv.expression)
    unrolled = unrolled_steps(target)
    require(unrolled, "the post-ops are too costly to unroll, or have operands that are not channels last")
    assert unrolled
    (epilogue, prefetched), inputs, outputs = unrolled, conv.input.dims[1], output.dims[1]

    # Four lanes share a pixel of the input. Where the output's pixels have no gaps, a vector may span two.
    load_width = math.gcd(8 if inputs > 16 else 4, inputs, input_pitch)
    store_width = math.gcd(8, output.size) if output_pitch == outputs else math.gcd(8, outputs, output_pitch)
    require(
        inputs <= _MAX_LOADS * load_width,
        f"{conv.input.name} has {inputs} channels in vectors of {load_width}; {_MAX_LOADS} vectors fit",
    )
    m_tiles = next((count for count, most in _MAX_CHANNELS_FOR_M_TILES.items() if inputs + outputs <= most), 1)
    warps = 12 if inputs > _MAX_INPUTS_FOR_16_WARPS or epilogue.is_heavy else 16
    staged_weights = round_up(inputs, 32 if load_width == 8 else 16) * round_up(outputs, _CHUNK)
    shared_bytes = 2 * (staged_weights + warps * m_tiles * _ROWS * outputs)
    require(
        shared_bytes <= device.shared_bytes,
        f"a block needs {shared_bytes} bytes of shared memory, and the device has {device.shared_bytes}",
    )
    pixels = output.size // outputs

    def launches() -> tuple[KernelLaunch, ...]:
        config: dict[str, Constant] = {
            "Input": conv.input.dtype,
            "threads": WARP * warps,
            "shared_bytes": shared_bytes,
            "inputs": inputs,
            "outputs": outputs,
            "m_tiles": m_tiles,
            "load_width": load_width,
            "store_width": store_width,
            "inputs_innermost": weights.strides[2] < weights.strides[1],
            "dense": output_pitch == outputs,
        }
        params = {
            "input": fields.pointer(conv.input.name, "u16", aligned=2 * load_width),
            "weights": fields.pointer(weights.name, "u16"),
            "dst": fields.pointer(output.name, "u16", aligned=2 * store_width, writable=True),
            "prefetched": fields.pointer((prefetched or output).name, "u16", aligned=2 * store_width),
            "input_pitch": fields.s64(input_pitch),
            "output_pitch": fields.s64(output_pitch),
            "output_stride": fields.s32(weights.strides[1]),
            "input_stride": fields.s32(weights.strides[2]),
        }
        blocks = min(ceil_div(pixels, m_tiles * _ROWS), device.sm_count)
        return (epilogue.launch("conv/pointwise.cu", config, params, blocks, shared_bytes=shared_bytes),)

    # An operand as large as the output is read by elements, unless it lies as the output does.
    unfetched = [operand for operand in target.residuals if operand != prefetched and any(pixel_strides(operand))]
    read_bytes = sum(each.size * each.dtype.itemsize for each in filter(None, (conv.input, prefetched, *unfetched)))
    narrow_loads = (inputs / load_width / 2 if load_width < 4 else 0) + len(unfetched) * outputs / 2
    work = Workload(read_bytes, 2 * output.size, staged_weights, pixels / _ROWS / device.sm_count, narrow_loads)
    estimate = PointwiseCosts.on(device.profile).estimate(work)
    yield Plan(
        f"warps stream strips of {m_tiles * _ROWS} pixels past weights that stay in shared memory, on tensor cores.",
        launches,
        fallback=unaligned_fallback(conv, device),
        microseconds=estimate.microseconds,
        estimates=(estimate,),
    )


def _require_legal(conv: ConvProblem) -> None:
    window, output = conv.window, conv.output
    require(conv.direction != "backward_weights", "the kernel has no backward-weights pass")
    if window.taps > 1 or max(window.strides) > 1 or any(window.pad_begin + window.pad_end):
        raise Unsupported(
            f"the filter is {window.kernel} with strides {window.strides}; the kernel takes 1x1, unstrided and unpadded"
        )
    require_dense(conv)
    require_half_types(conv)
    require(output.dtype.itemsize == 2, f"{output.name} is {output.dtype}, and the kernel writes 16-bit types")
    require(
        max(conv.group_ic, conv.group_oc) <= _MAX_CHANNELS and conv.weights.size <= _MAX_WEIGHTS,
        f"there are {conv.group_oc} by {conv.group_ic} weights; the limits are {_MAX_CHANNELS} a side and "
        f"{_MAX_WEIGHTS} in all",
    )
    pixels = output.size // output.dims[1]
    require(pixels < _MAX_PIXELS, f"there are {pixels} pixels, and the limit is {_MAX_PIXELS}")
    require(not conv.weights.blocks, f"{conv.weights.name} has a blocked layout; use a plain one")
    require(
        max(conv.weights.strides) < _MAX_PIXELS // _MAX_CHANNELS, f"{conv.weights.name} is too sparse; make it dense"
    )


def _pitch(tensor: Tensor) -> int:
    strides = flat_strides(tensor, tensor.dims)
    if strides is None:
        raise Unsupported(f"{tensor.name} is not channels last with evenly spaced pixels")
    return strides[4] or tensor.dims[1] * (tensor.size == tensor.dims[1])
