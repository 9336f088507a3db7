"""The implementation cuda:pointwise: 1x1 layers with few channels, which are bound by memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.conv.epilogue import Epilogue, unrolled_steps
from primdesc.cuda.conv.limits import require_dense
from primdesc.cuda.conv.phases import gemm_weights
from primdesc.cuda.conv.target import Target, flattened
from primdesc.cuda.conv.wgmma_gemm import require_half_types
from primdesc.cuda.conv.wgmma_plans import unaligned_fallback
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Constant, KernelLaunch, Plan
from primdesc.problems import ConvProblem, Tensor

_MAX_CHANNELS, _MAX_WEIGHTS = 256, 128 * 128
_MAX_PIXELS = 2**30  # warps count on beyond the last
_CHUNK, _ROWS = 32, 16
_STRIP_BYTES = 8192  # the most that a warp reads and writes at a time
SHAPES = None

# On an H200.
_LAUNCH_MICROSECONDS, _STRIP_MICROSECONDS = 2.4, 0.6
_BYTES_READ_PER_MICROSECOND, _BYTES_WRITTEN_PER_MICROSECOND = 4.2e6, 3.7e6
_STAGING_MICROSECONDS = 1e-4  # for each weight and block of an SM
_PRODUCT_MICROSECONDS = 1.8e-3  # of an SM, for one mma.sync and its share of the weights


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
        return (self.inputs + -self.inputs % dealt) * (self.outputs + -self.outputs % _CHUNK)


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One plan."""
    layer = _layer(conv, device)
    fitting = (down for down in (4, 2) if 2 * down * _ROWS * (layer.inputs + layer.outputs) <= _STRIP_BYTES)
    for down, warps, resident in SHAPES or [
        (next(fitting, 1), 12 if layer.inputs > 192 or layer.epilogue.is_heavy else 16, 1)
    ]:
        shared_bytes = 2 * (layer.staged_weights + warps * down * _ROWS * layer.outputs)
        if SHAPES and (
            resident * (shared_bytes + 1024) > device.shared_bytes
            or down * (layer.inputs // 4 + 20) > 1500 // warps // resident
        ):
            continue
        require(
            shared_bytes <= device.shared_bytes,
            f"a block needs {shared_bytes} bytes of shared memory, and the device has {device.shared_bytes}",
        )
        yield Plan(
            f"warps stream strips of {down * _ROWS} pixels past weights that stay in shared memory, on tensor cores.",
            (_launch(layer, down, warps, resident, shared_bytes, device),),
            f"{down}-{warps}-{resident}",
            fallback=unaligned_fallback(conv, device),
            microseconds=_microseconds(layer, device),
        )


def _layer(conv: ConvProblem, device: DeviceInfo) -> _Layer:
    window, output = conv.window, conv.output
    require(conv.direction != "backward_weights", "the kernel has no backward-weights pass")
    require(
        window.taps == 1 and max(window.strides) == 1 and not any(window.pad_begin + window.pad_end),
        f"the filter is {window.kernel} with strides {window.strides}; the kernel takes 1x1, unstrided and unpadded",
    )
    require(device.sm >= 80, f"mma.sync needs sm_80, and the device is sm_{device.sm}")
    require_dense(conv)
    require_half_types(conv, conv.input, conv.weights)
    require(output.dtype.itemsize == 2, f"{output.name} is {output.dtype}, and the kernel writes 16-bit types")
    require(
        max(conv.group_ic, conv.group_oc) <= _MAX_CHANNELS and conv.weights.size <= _MAX_WEIGHTS,
        f"there are {conv.group_oc} by {conv.group_ic} weights; the limits are {_MAX_CHANNELS} a side and "
        f"{_MAX_WEIGHTS} in all",
    )
    pixels = output.size // output.dims[1]
    require(pixels < _MAX_PIXELS, f"there are {pixels} pixels, and the limit is {_MAX_PIXELS}")
    require(not conv.weights.blocks, f"{conv.weights.name} has a blocked layout; use a plain one")
    pitches = _pitch(conv.input), _pitch(output)
    unrolled = unrolled_steps(Target(output, conv.accumulator, conv.math, conv.steps))
    require(unrolled, "the post-ops are too costly to unroll, or have operands that are not channels last")
    assert unrolled
    return _Layer(conv, *pitches, *unrolled)


def _pitch(tensor: Tensor) -> int:
    flat = flattened(Target(tensor, tensor.dtype, tensor.dtype))
    require(flat.flat, f"{tensor.name} is not channels last with evenly spaced pixels")
    return flat.tensor.strides[4] or tensor.dims[1] * (tensor.size == tensor.dims[1])


def _microseconds(layer: _Layer, device: DeviceInfo) -> float:
    conv = layer.conv
    read = 2 * (conv.input.size + conv.output.size * bool(layer.prefetched))
    in_memory = read / _BYTES_READ_PER_MICROSECOND + 2 * conv.output.size / _BYTES_WRITTEN_PER_MICROSECOND
    products = layer.pixels / _ROWS / device.sm_count * layer.staged_weights / 128
    fixed = _LAUNCH_MICROSECONDS + _STRIP_MICROSECONDS + layer.staged_weights * _STAGING_MICROSECONDS
    return fixed + max(in_memory, products * _PRODUCT_MICROSECONDS)


def _launch(layer: _Layer, down: int, warps: int, resident: int, shared_bytes: int, device: DeviceInfo) -> KernelLaunch:
    conv, weights, store_bytes = layer.conv, gemm_weights(layer.conv), 2 * layer.store_width
    config: dict[str, Constant] = {
        **layer.epilogue.config,
        "Input": conv.input.dtype,
        "threads": 32 * warps,
        "resident_blocks": resident,
        "shared_bytes": shared_bytes,
        "inputs": layer.inputs,
        "outputs": layer.outputs,
        "down": down,
        "load_width": layer.load_width,
        "store_width": layer.store_width,
        "dense": layer.output_pitch == layer.outputs,
    }
    params = {
        "input": fields.pointer(conv.input.name, "u16", aligned=2 * layer.load_width),
        "weights": fields.pointer(weights.name, "u16"),
        "dst": fields.pointer(conv.output.name, "u16", aligned=store_bytes, writable=True),
        "prefetched": fields.pointer((layer.prefetched or conv.output).name, "u16", aligned=store_bytes),
        "input_pitch": fields.s64(layer.input_pitch),
        "output_pitch": fields.s64(layer.output_pitch),
        "output_stride": fields.s64(weights.strides[1]),
        "input_stride": fields.s64(weights.strides[2]),
        **layer.epilogue.params,
    }
    blocks = min(math.ceil(layer.pixels / (down * _ROWS)), resident * device.sm_count)
    headers, functions = ("conv/output.cuh",), layer.epilogue.functions
    return KernelLaunch("conv/pointwise.cu", config, params, blocks, headers, functions, shared_bytes)
