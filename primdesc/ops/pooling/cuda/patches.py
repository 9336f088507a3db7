"""Patches, the few neighbouring outputs of one thread, and the kernel that reads them straight from global memory."""

import math
from collections.abc import Iterator, Mapping

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import require
from primdesc.ops.pooling.cuda.views import (
    HEADERS,
    MAX_COUNT,
    adjacent_channels,
    dhw_divisors,
    neutral,
    reduction_config,
    require_elements,
    tensors,
    view,
    widest_lanes,
)
from primdesc.ops.pooling.problem import PoolingProblem

_MAX_TAPS = 4096  # one thread sums them in f32, and a tap's number has 16 bits
_MAX_EXTENT = 2**14  # times the stride, it stays within 32 bits
_MAX_OUTPUTS = 16
_MAX_UNROLLED_LOADS = 48
_MAX_UNROLLED_PAIRS = 200  # of an input and an output that a tap may join

# For vectors.cu. Measured on an H200, as are the shapes of patches.
_THREADS = 128
_GROUP_BYTES = 128  # a block takes so little of each pixel that it holds many neighbouring pixels


class Axis:
    """One axis of a patch: see `PatchAxis` in kernels/pooling/params.cuh."""

    def __init__(self, pool: PoolingProblem, axis: int, windows: int) -> None:
        w, size = pool.window, pool.src.dims[2 + axis]
        self.backward, self.kernel, self.dilation = pool.backward, w.kernel[axis], w.dilations[axis]
        stride, extent, pad = w.strides[axis], w.extents[axis], w.pad_begin[axis]
        self.stride, self.pad = stride, pad
        self.end = (pool.dst.dims[2 + axis] - 1) * stride + extent - pad  # the src position after the last window
        self.overhang = max(self.end - size, w.pad_end[axis], 0)
        # Backward, a window is worth a stride of outputs. Past a stride of 3 each thread works out its own taps.
        self.outputs = windows * (stride if pool.backward and stride <= (2 if axis == 0 else 3) else 1)
        # A patch reads every `step`th of `span` inputs.
        if pool.backward:
            phase = extent - stride + ((pad - extent) % stride if self.outputs % stride == 0 else stride - 1)
            self.span, self.step = (phase + self.outputs - 1) // stride + 1, 1
        else:
            self.span = (self.outputs - 1) * stride + extent
            self.step = self.dilation if self.outputs == 1 else math.gcd(stride, self.dilation)
        self.loads = ceil_div(self.span, self.step)

    def first_input(self, patch: int) -> int:
        """Return the position at which the patch with this number starts to read."""
        if not self.backward:
            return patch * self.outputs * self.stride - self.pad
        return -(((self.kernel - 1) * self.dilation - self.pad - patch * self.outputs) // self.stride)

    def reach(self, patches: int) -> int:
        """Return the most inputs that so many neighbouring patches span."""
        outputs = (patches - 1) * self.outputs
        return self.span + (ceil_div(outputs, self.stride) if self.backward else outputs * self.stride)

    def constant(self, unrolled: bool) -> str:
        """Return the axis as a C++ constant for `Config`."""
        window = self.backward, self.kernel, self.stride, self.dilation, self.pad, self.overhang
        arguments = *window, self.outputs, self.span, self.step, unrolled
        return f"PatchAxis<{', '.join(str(argument).lower() for argument in arguments)}>{{}}"


class Patch:
    """The outputs of one thread and the inputs that they need: `rows` by `columns` windows."""

    def __init__(self, pool: PoolingProblem, rows: int, columns: int) -> None:
        self.pool = pool
        self.axes = [Axis(pool, axis, windows) for axis, windows in enumerate((1, rows, columns))]
        self.shape = shape = [axis.outputs for axis in self.axes]
        self.name = "x".join(map(str, shape))
        self.outputs = math.prod(shape)
        self.counts = tuple(map(ceil_div, pool.output.dims[2:], shape))  # of patches that cover the output
        # An axis is unrolled if its loop is short enough, with those inside it.
        loads = [math.prod(axis.loads for axis in self.axes[first:]) for first in range(3)]
        windows = max(self.outputs // (math.prod(pool.window.strides) if pool.backward else 1), 1)
        pairs = [min(loads[first], math.prod(pool.window.kernel[first:])) * windows for first in range(3)]
        self.unrolled = [loads[i] <= _MAX_UNROLLED_LOADS and pairs[i] <= _MAX_UNROLLED_PAIRS for i in range(3)]
        self.loads = loads[0]
        # How far the first patch reads before the input, and the last after it.
        inputs = zip(self.axes, self.counts, (pool.dst if pool.backward else pool.src).dims[2:], strict=True)
        after = [max(axis.first_input(count - 1) + axis.span - size, 0) for axis, count, size in inputs]
        self.margins = [max(-axis.first_input(0), 0) for axis in self.axes], after
        depth = self.axes[0]
        self.has_depth = max(pool.src.dims[2], pool.dst.dims[2], depth.kernel, depth.stride, depth.pad + 1) > 1

    def launch(
        self,
        path: str,
        device: DeviceInfo,
        config: Mapping[str, Constant],
        params: Mapping[str, Field],
        blocks: int,
        shared_bytes: int = 0,
    ) -> KernelLaunch:
        """Return a launch with this `config` and `params`, and all that kernels/pooling/patch.cuh reads."""
        pool, lowered = self.pool, lower(self.pool.expression, self.pool.math)
        compares_pairs = pool.src.dtype == DataType.f16 or (pool.src.dtype == DataType.bf16 and device.sm >= 90)
        is_paired = compares_pairs and pool.algorithm == "max" and not pool.backward and int(config["lanes"]) % 2 == 0
        # A tap counts towards the divisor if it lies before these positions.
        padding = pool.window.pad_end if pool.algorithm == "avg_include_padding" else (0, 0, 0)
        counted = tuple(size + pad for size, pad in zip(pool.src.dims[2:], padding, strict=True))
        starts_short = pool.algorithm == "avg_exclude_padding" and any(pool.window.pad_begin)
        ends_short = any(axis.end > limit for axis, limit in zip(self.axes, counted, strict=True))
        config = {
            **config,
            **reduction_config(pool),
            "has_depth": self.has_depth,
            "paired": is_paired,
            "whole_windows": pool.algorithm == "max" or not (starts_short or ends_short),
            **{name: axis.constant(u) for name, axis, u in zip("dhw", self.axes, self.unrolled, strict=True)},
        }
        params = {
            **params,
            "input_sizes": fields.dhw(tensors(pool)[0].dims[2:]),
            "output_sizes": fields.dhw(pool.output.dims[2:]),
            "counted": fields.dhw(counted),
            "neutral": neutral(pool),
            **lowered.params,
        }
        return KernelLaunch(path, config, params, blocks, HEADERS, (lowered.function,), shared_bytes)


def patches_of(pool: PoolingProblem, *shapes: tuple[int, int]) -> Iterator[Patch]:
    """Yield the distinct patches of up to these rows by columns of windows, fewer where the code would be too long."""

    def fitted(rows: int, columns: int) -> Patch:
        patch = Patch(pool, rows, columns)
        if rows * columns == 1 or (patch.unrolled[1] and patch.outputs <= _MAX_OUTPUTS):
            return patch
        return fitted(rows, columns // 2) if columns > 1 else fitted(rows - 1, 1)

    names = set()
    for rows, columns in shapes:
        patch = fitted(rows if pool.output.dims[3] > 1 else 1, columns)
        if patch.name not in names:
            names.add(patch.name)
            yield patch


def require_small_window(pool: PoolingProblem) -> None:
    """Refuse what no patch can do."""
    require_elements(pool)
    w, sizes = pool.window, pool.src.dims[2:]
    require(w.taps <= _MAX_TAPS, f"the window has {w.taps} taps; expected at most {_MAX_TAPS}, or the whole image")
    longest = max(*w.extents, *w.strides, *w.dilations, *w.pad_begin, *w.pad_end)
    require(longest <= _MAX_EXTENT, f"an extent, stride or padding is {longest}; expected at most {_MAX_EXTENT}")
    require(max(sizes) < MAX_COUNT, f"the spatial sizes are {sizes}; expected under {MAX_COUNT}")
    if pool.algorithm == "max" and not pool.backward:
        axes = zip(sizes, pool.dst.dims[2:], w.strides, w.dilations, w.extents, w.pad_begin, strict=True)
        require(
            all(pad < extent and (n - 1) * s - pad < size and d <= size for size, n, s, d, extent, pad in axes),
            f"with padding {w.pad_begin} and {w.pad_end} a window may hold no element; expected less than {w.extents}",
        )


def vectors_plans(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan of kernels/pooling/vectors.cu for each shape of patch, best first."""
    require_small_window(pool)
    inner = adjacent_channels(*tensors(pool))
    lanes = widest_lanes(pool, *(view(tensor, inner) for tensor in tensors(pool)))
    unaligned = _plan(next(patches_of(pool, _best_shape(pool, 1))), device, inner, 1, None) if lanes > 1 else None
    for patch in patches_of(pool, _best_shape(pool, lanes), (1, 1), (2, 1)):
        yield _plan(patch, device, inner, lanes, unaligned)


def _best_shape(pool: PoolingProblem, lanes: int) -> tuple[int, int]:
    """Return the rows and columns of windows in a patch. More pay where windows overlap, or where lanes are few."""
    stride, extent = pool.window.strides[1], pool.window.extents[1]
    is_narrow = lanes * pool.math.itemsize <= 8
    if stride == 1 and extent > 1:
        return 4, (2 if is_narrow else 1)
    if is_narrow:
        return 4, 1
    return (2 if extent > stride and not pool.backward else 1), 1


def _plan(patch: Patch, device: DeviceInfo, inner: int, lanes: int, fallback: Plan | None) -> Plan:
    pool, itemsize = patch.pool, patch.pool.src.dtype.itemsize
    group = math.gcd(inner, _GROUP_BYTES // itemsize)
    if group * itemsize >= _GROUP_BYTES // 2 and not any(tensor.blocks for tensor in tensors(pool)):
        inner = group
    views = [view(tensor, inner) for tensor in tensors(pool)]
    count = pool.src.dims[0] * pool.src.dims[1] // lanes * math.prod(patch.counts)
    require(count < 2**31 - _THREADS, f"there are {count} patches; expected under 2**31")
    steps = [max(axis.span, axis.outputs) for axis in patch.axes]
    farthest = max(sum(map(math.prod, zip(steps, v.strides, strict=True))) for v in views)
    require(farthest < 2 * MAX_COUNT, f"a patch spans {farthest} elements of a tensor; expected under 2**31")
    is_plain = not pool.expression and itemsize > 1 and all(patch.unrolled)
    per_sm = 6 if is_plain and patch.loads <= 15 and patch.outputs <= 4 else 4  # the most that leave enough registers
    config: dict[str, Constant] = {"threads": _THREADS, "blocks_per_sm": per_sm, "lanes": lanes, "staged": False}

    def launches() -> tuple[KernelLaunch, ...]:
        params = {
            **{name: v.field(lanes) for name, v in zip(("input", "output", "workspace"), views, strict=True)},
            "count": fields.s32(count),
            "vectors": fields.divisor(inner // lanes, 32),
            "patches": dhw_divisors(patch.counts),
            "groups": fields.divisor(views[0].groups, 32),
        }
        return (patch.launch("pooling/vectors.cu", device, config, params, ceil_div(count, _THREADS)),)

    summary = f"a thread computes {patch.name} positions of {lanes} channels, straight from global memory."
    return Plan(summary, launches, patch.name, fallback=fallback)
