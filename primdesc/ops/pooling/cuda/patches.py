"""Patches, the few neighbouring outputs that one thread computes, and what their two kernels have in common."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints
from primdesc.ops.pooling.cuda.views import HEADERS, MAX_COUNT, neutral, reduction_config, require_elements, tensors
from primdesc.ops.pooling.problem import PoolingProblem

_MAX_TAPS = 4096  # one thread sums them in f32, and a tap's number has 16 bits
_MAX_EXTENT = 2**14  # times the stride, it stays within 32 bits
_MAX_OUTPUTS = 16
_MAX_UNROLLED_LOADS = 48
_MAX_UNROLLED_PAIRS = 200  # of an input and an output that a tap may join


class Axis(NamedTuple):
    """One axis of a patch: see `PatchAxis` in kernels/pooling/params.cuh."""

    backward: bool
    kernel: int
    stride: int
    dilation: int
    pad: int
    overhang: int
    outputs: int

    @property
    def span(self) -> int:
        """The number of inputs from the first that a patch may read to the last."""
        extent = (self.kernel - 1) * self.dilation + 1
        if not self.backward:
            return (self.outputs - 1) * self.stride + extent
        whole_strides = self.outputs % self.stride == 0
        phase = extent - self.stride + ((self.pad - extent) % self.stride if whole_strides else self.stride - 1)
        return (phase + self.outputs - 1) // self.stride + 1

    @property
    def step(self) -> int:
        """The distance between the inputs that a patch reads."""
        if self.backward:
            return 1
        return self.dilation if self.outputs == 1 else math.gcd(self.stride, self.dilation)

    @property
    def loads(self) -> int:
        """The number of inputs that a patch reads."""
        return ceil_div(self.span, self.step)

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
        arguments = (*self, self.span, self.step, unrolled)
        return f"PatchAxis<{', '.join(str(argument).lower() for argument in arguments)}>{{}}"


@dataclass(frozen=True)
class Patch:
    """The outputs of one thread and the inputs that they need, along D, H and W."""

    pool: PoolingProblem
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, pool: PoolingProblem, rows: int, columns: int) -> Patch:
        """Return a patch of up to `rows` by `columns` windows, fewer where its code would be too long."""
        w = pool.window
        # Backward, a window is worth a stride of outputs. Past a stride of 3 each thread works out its own taps.
        units = [s if pool.backward and s <= (2 if axis == 0 else 3) else 1 for axis, s in enumerate(w.strides)]
        rows = rows if pool.output.dims[3] > 1 else 1
        overhangs = [
            max(end - size, pad, 0) for end, size, pad in zip(_ends(pool), pool.src.dims[2:], w.pad_end, strict=True)
        ]
        while True:
            outputs = (n * unit for n, unit in zip((1, rows, columns), units, strict=True))
            geometry = zip(w.kernel, w.strides, w.dilations, w.pad_begin, overhangs, outputs, strict=True)
            patch = cls(pool, tuple(Axis(pool.backward, *axis) for axis in geometry))
            if rows * columns == 1 or (patch.unrolled[1] and patch.outputs <= _MAX_OUTPUTS):
                return patch
            rows, columns = (rows, columns // 2) if columns > 1 else (rows - 1, 1)

    @property
    def outputs(self) -> int:
        """The number of positions that a thread writes."""
        return math.prod(axis.outputs for axis in self.axes)

    @property
    def loads(self) -> int:
        """The number of positions that a thread reads."""
        return math.prod(axis.loads for axis in self.axes)

    @functools.cached_property
    def unrolled(self) -> tuple[bool, ...]:
        """For each axis, whether its loop is short enough to unroll, with those inside it."""
        loads = [math.prod(axis.loads for axis in self.axes[first:]) for first in range(3)]
        taps = [math.prod(axis.kernel for axis in self.axes[first:]) for first in range(3)]
        windows = max(self.outputs // (math.prod(self.pool.window.strides) if self.pool.backward else 1), 1)
        pairs = zip(loads, taps, strict=True)
        return tuple(n <= _MAX_UNROLLED_LOADS and min(n, k) * windows <= _MAX_UNROLLED_PAIRS for n, k in pairs)

    @property
    def has_depth(self) -> bool:
        """Whether any position along D but 0 comes up."""
        depth = self.axes[0]
        return max(self.pool.src.dims[2], self.pool.dst.dims[2], depth.kernel, depth.stride, depth.pad + 1) > 1

    @property
    def counts(self) -> Ints:
        """The number of patches that cover the output along each axis."""
        return tuple(
            ceil_div(size, axis.outputs) for size, axis in zip(self.pool.output.dims[2:], self.axes, strict=True)
        )

    @property
    def name(self) -> str:
        """The shape of the outputs as text, such as 1x2x2."""
        return "x".join(str(axis.outputs) for axis in self.axes)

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
        config = {
            **config,
            **reduction_config(pool),
            "has_depth": self.has_depth,
            "paired": is_paired,
            "whole_windows": pool.algorithm == "max" or _windows_are_whole(pool),
            **{name: axis.constant(u) for name, axis, u in zip("dhw", self.axes, self.unrolled, strict=True)},
        }
        params = {
            **params,
            "input_sizes": fields.dhw(tensors(pool)[0].dims[2:]),
            "output_sizes": fields.dhw(pool.output.dims[2:]),
            "counted": fields.dhw(_counted_ends(pool)),
            "neutral": neutral(pool),
            **lowered.params,
        }
        return KernelLaunch(path, config, params, blocks, HEADERS, (lowered.function,), shared_bytes)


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


def _counted_ends(pool: PoolingProblem) -> Ints:
    """Return the src positions before which a tap counts towards the divisor."""
    padding = pool.window.pad_end if pool.algorithm == "avg_include_padding" else (0, 0, 0)
    return tuple(size + pad for size, pad in zip(pool.src.dims[2:], padding, strict=True))


def _windows_are_whole(pool: PoolingProblem) -> bool:
    """Return whether every tap of every window counts."""
    if pool.algorithm == "avg_exclude_padding" and any(pool.window.pad_begin):
        return False
    return all(end <= limit for end, limit in zip(_ends(pool), _counted_ends(pool), strict=True))


def _ends(pool: PoolingProblem) -> Ints:
    """Return the src position that follows the last window, along each axis."""
    w = pool.window
    axes = zip(pool.dst.dims[2:], w.strides, w.extents, w.pad_begin, strict=True)
    return tuple((n - 1) * stride + extent - pad for n, stride, extent, pad in axes)
