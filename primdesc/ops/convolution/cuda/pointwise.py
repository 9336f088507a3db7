"""The implementation cuda:pointwise: 1x1 layers with few channels, which are bound by memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primdesc.base.integers import round_up
from primdesc.cuda.epilogue.stores import Epilogue, unrolled_steps
from primdesc.cuda.epilogue.target import Target, flattened
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import require_dense, require_half_types
from primdesc.ops.convolution.cuda.phases import gemm_weights
from primdesc.ops.convolution.problem import ConvProblem

_MAX_CHANNELS, _MAX_WEIGHTS = 256, 128 * 128
_MAX_LOADS = 64  # for a pixel
_MAX_PIXELS = 2**30  # warps count on beyond the last
_CHUNK, _ROWS = 32, 16
_MAX_CHANNELS_FOR_ROWS = {4: 32, 2: 128}  # in and out together, for a warp to take that many times 16 pixels at once
_MAX_INPUTS_FOR_16_WARPS = 192  # more need more registers

# On an H200.
_FIXED_MICROSECONDS = 1.49
_BYTES_READ_PER_MICROSECOND, _BYTES_WRITTEN_PER_MICROSECOND = 4.42e6, 3.83e6
_STAGING_MICROSECONDS = 1.79e-4  # for each weight
_PRODUCT_MICROSECONDS = 3.12e-4  # that an mma.sync and the reading of its weights add
_LOAD_MICROSECONDS = 0.0035  # that a load of less than 8 bytes adds


@dataclass(frozen=True)
class _Layer:
    """The problem as the kernel sees it."""

    conv: ConvProblem
    input_pitch: int
    output_pitch: int
    epilogue: Epilogue
    prefetched: Tensor | None

    @property
    def inputs(self) -> int:
        """Channels."""
        return self.conv.input.dims[1]

    @property
    def outputs(self) -> int:
        """Channels."""
        return self.conv.output.dims[1]

    @property
    def pixels(self) -> int:
        """Of all images."""
        return self.conv.output.size // self.outputs

    @property
    def load_width(self) -> int:
        """Four lanes share a pixel."""
        return math.gcd(8 if self.inputs > 16 else 4, self.inputs, self.input_pitch)

    @property
    def store_width(self) -> int:
        """Where pixels have no gaps, a vector may span two."""
        if self.output_pitch == self.outputs:
            return math.gcd(8, self.conv.output.size)
        return math.gcd(8, self.outputs, self.output_pitch)

    @property
    def staged_weights(self) -> int:
        """With the zeros that fill the last step and chunk."""
        dealt = 32 if self.load_width == 8 else 16
        return (round_up(self.inputs, dealt)) * (round_up(self.outputs, _CHUNK))


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One plan."""
    layer = _layer(conv)
    down = next((down for down, most in _MAX_CHANNELS_FOR_ROWS.items() if layer.inputs + layer.outputs <= most), 1)
    warps = 12 if layer.inputs > _MAX_INPUTS_FOR_16_WARPS or layer.epilogue.is_heavy else 16
    shared_bytes = 2 * (layer.staged_weights + warps * down * _ROWS * layer.outputs)
    require(
        shared_bytes <= device.shared_bytes,
        f"a block needs {shared_bytes} bytes of shared memory, and the device has {device.shared_bytes}",
    )
    yield Plan(
        f"warps stream strips of {down * _ROWS} pixels past weights that stay in shared memory, on tensor cores.",
        (_launch(layer, down, warps, shared_bytes, device),),
        fallback=unaligned_fallback(conv, device),
        microseconds=_microseconds(layer, device),
    )


def _layer(conv: ConvProblem) -> _Layer:
    window, output = conv.window, conv.output
    require(conv.direction != "backward_weights", "the kernel has no backward-weights pass")
    require(
        window.taps == 1 and max(window.strides) == 1 and not any(window.pad_begin + window.pad_end),
        f"the filter is {window.kernel} with strides {window.strides}; the kernel takes 1x1, unstrided and unpadded",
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
    pitches = _pitch(conv.input), _pitch(output)
    unrolled = unrolled_steps(Target(output, conv.accumulator, conv.math, conv.expression))
    require(unrolled, "the post-ops are too costly to unroll, or have operands that are not channels last")
    assert unrolled
    layer = _Layer(conv, *pitches, *unrolled)
    require(
        layer.inputs <= _MAX_LOADS * layer.load_width,
        f"{conv.input.name} has {layer.inputs} channels in vectors of {layer.load_width}; {_MAX_LOADS} vectors fit",
    )
    return layer


def _pitch(tensor: Tensor) -> int:
    flat = flattened(Target(tensor, tensor.dtype, tensor.dtype))
    require(flat.flat, f"{tensor.name} is not channels last with evenly spaced pixels")
    return flat.tensor.strides[4] or tensor.dims[1] * (tensor.size == tensor.dims[1])


def _microseconds(layer: _Layer, device: DeviceInfo) -> float:
    conv = layer.conv
    read = 2 * (conv.input.size + conv.output.size * bool(layer.prefetched))
    in_memory = read / _BYTES_READ_PER_MICROSECOND + 2 * conv.output.size / _BYTES_WRITTEN_PER_MICROSECOND
    loads = layer.inputs / layer.load_width / 2 if layer.load_width < 4 else 0
    each_rows = layer.staged_weights / 128 * _PRODUCT_MICROSECONDS + loads * _LOAD_MICROSECONDS
    on_sm = layer.staged_weights * _STAGING_MICROSECONDS + layer.pixels / _ROWS / device.sm_count * each_rows
    return _FIXED_MICROSECONDS + in_memory + on_sm


def _launch(layer: _Layer, down: int, warps: int, shared_bytes: int, device: DeviceInfo) -> KernelLaunch:
    conv, weights, store_bytes = layer.conv, gemm_weights(layer.conv), 2 * layer.store_width
    config: dict[str, Constant] = {
        **layer.epilogue.config,
        "Input": conv.input.dtype,
        "threads": 32 * warps,
        "shared_bytes": shared_bytes,
        "inputs": layer.inputs,
        "outputs": layer.outputs,
        "down": down,
        "load_width": layer.load_width,
        "store_width": layer.store_width,
        "inputs_innermost": weights.strides[2] < weights.strides[1],
        "dense": layer.output_pitch == layer.outputs,
    }
    params = {
        "input": fields.pointer(conv.input.name, "u16", aligned=2 * layer.load_width),
        "weights": fields.pointer(weights.name, "u16"),
        "dst": fields.pointer(conv.output.name, "u16", aligned=store_bytes, writable=True),
        "prefetched": fields.pointer((layer.prefetched or conv.output).name, "u16", aligned=store_bytes),
        "input_pitch": fields.s64(layer.input_pitch),
        "output_pitch": fields.s64(layer.output_pitch),
        "output_stride": fields.s32(weights.strides[1]),
        "input_stride": fields.s32(weights.strides[2]),
        **layer.epilogue.params,
    }
    blocks = min(math.ceil(layer.pixels / (down * _ROWS)), device.sm_count)
    headers, functions = ("epilogue/output.cuh",), layer.epilogue.functions
    return KernelLaunch("conv/pointwise.cu", config, params, blocks, headers, functions, shared_bytes)
