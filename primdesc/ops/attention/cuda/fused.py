"""What the two fused kernels share: their limits, the tile scheduler, masks, stores and split keys."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ops.attention.cuda import views
from primdesc.ops.attention.problem import HALVES, AttentionProblem

MAX_WIDTH = 256
_PARTIALS = "partial sums"
_MIN_KEYS_TO_SPLIT, _MIN_SPLIT_KEYS = 1024, 256  # fewer do not repay the second launch
_MOST_IDLE_SMS = 1 / 8  # that a persistent kernel leaves out to even out its blocks
_FOLDED_SCALES = 2.0**-100, 2.0**100  # between these, the scale can be part of the exponential


def restated(problem: AttentionProblem, suits: Callable[[Tensor], bool], device: DeviceInfo) -> views.Staged:
    """Return the problem on tensors of rank 5, with copies of the factors that `suits` turns down, or refuse it."""
    dtype, widths = problem.factor_type, (problem.query.dims[-1], problem.value.dims[-1])
    require(dtype in HALVES, f"the products need {dtype}, and the kernel takes f16 or bf16")
    require(max(widths) <= MAX_WIDTH, f"query and value have widths {widths}, and the limit is {MAX_WIDTH}")
    problem = views.simplified(problem)
    largest = max(math.prod(problem.query.dims[:-1]), problem.key.dims[-2])
    require(largest < MAX_COUNT // 2, f"there are {largest} queries or keys, and the kernel counts them in 30 bits")

    def is_usable(name: str, tensor: Tensor) -> bool:
        if name in views.FACTORS:
            return suits(tensor)
        return views.is_plain(tensor) and (name == "output" or tensor.strides[-1] <= 1)

    staged = views.staged(problem, is_usable, device)
    return staged._replace(problem=staged.problem.with_tensors(lambda _, tensor: _of_rank_5(tensor, problem.output)))


def _of_rank_5(tensor: Tensor, output: Tensor) -> Tensor:
    """Return the tensor as (outer, batch, heads, rows, columns), where `outer` is all batch axes but the last."""
    axes = [axis for axis, dim in enumerate(output.dims[:-3]) if dim > 1]
    size, stride = 1, tensor.strides[axes[-2]] if len(axes) > 1 else 0
    for axis in reversed(axes[:-1]):
        require(tensor.strides[axis] == size * stride, f"{tensor.name} has more than two batch axes that do not merge")
        size *= output.dims[axis]
    batch, batch_stride = (tensor.dims[axes[-1]], tensor.strides[axes[-1]]) if axes else (1, 0)
    return views.reshaped(tensor, (size, batch, *tensor.dims[-3:]), (stride, batch_stride, *tensor.strides[-3:]))


def tile_widths(problem: AttentionProblem) -> tuple[int, int]:
    """Return the widths of query and value, in whole instructions."""
    return round_up(problem.query.dims[-1], 16), round_up(problem.value.dims[-1], 16)


def mask_registers(problem: AttentionProblem) -> float:
    """Return the registers of a thread that hold the mask, for each key of a step."""
    mask = problem.mask
    if mask is None or not mask.strides[4]:
        return 0
    if problem.has_boolean_mask and not mask.strides[3]:
        return 1 / WARP
    return (1 / 2 if mask.strides[3] else 1 / 4) / (2 if _has_pairs(mask) and mask.dtype.itemsize < 4 else 1)


def _has_pairs(mask: Tensor) -> bool:
    return views.has_whole_pieces(mask, 2, 2 * mask.dtype.itemsize)


class Grid(NamedTuple):
    """The blocks of a launch, and how many heads are scheduled together."""

    blocks: int
    section: int


class Splits(NamedTuple):
    """How the keys of a query are shared out among tiles."""

    number: int
    keys: int  # of each but the last


@dataclass(frozen=True)
class Schedule:
    """The tiles of a restated problem: `rows` queries each, which take `keys` at a step."""

    problem: AttentionProblem
    device: DeviceInfo
    rows: int
    keys: int
    slots: int = 0  # the tiles that the GPU runs at once. Keys are split to fill them, and never if it is 0
    is_persistent: bool = False  # whether a block stays on each slot, rather than taking one tile

    @property
    def row_tiles(self) -> int:
        """The number of tiles that cover the queries of a head."""
        return ceil_div(self.problem.query.dims[3], self.rows)

    @property
    def matrices(self) -> int:
        """The number of heads in the whole batch."""
        return math.prod(self.problem.query.dims[:3])

    @cached_property
    def splits(self) -> Splits:
        """The splits of the keys, none of which is empty."""
        keys, wanted = self.problem.key.dims[3], self.slots // (self.matrices * self.row_tiles)
        if wanted < 2 or self.problem.causal or keys < _MIN_KEYS_TO_SPLIT:
            return Splits(1, keys)
        each = round_up(max(ceil_div(keys, wanted), _MIN_SPLIT_KEYS), self.keys)
        return Splits(ceil_div(keys, each), each)

    @property
    def tiles(self) -> int:
        """The number of tiles."""
        return self.matrices * self.row_tiles * self.splits.number

    def plan(self, summary: str, variant: str, launch: Callable[[], KernelLaunch], is_aligned: bool = True) -> Plan:
        """Return the plan of a fused kernel. Without `is_aligned`, the mask and the output may be at any address."""
        summary, splits = f"{summary}, in tiles of {self.rows} queries by {self.keys} keys.", self.splits.number
        temporaries = {}
        if splits > 1:
            summary += f" The keys are split {splits} ways."
            temporaries[_PARTIALS] = 4 * self.matrices * self.problem.query.dims[3] * splits * self._partial_pitch
        return Plan(summary, lambda: self._launches(launch(), is_aligned), variant, temporaries)

    @property
    def _partial_pitch(self) -> int:
        return tile_widths(self.problem)[1] + 2  # the sums, their maximum and their total

    def _launches(self, launch: KernelLaunch, is_aligned: bool) -> tuple[KernelLaunch, ...]:
        """Complete a launch with what the headers of kernels/attention/ read, and add up any splits."""
        problem, splits = self.problem, self.splits
        width, value_width = tile_widths(problem)
        mask, output = problem.mask or problem.query, problem.output
        mask = replace(mask, dtype=DataType.u8) if problem.has_boolean_mask else mask
        adds_mask = problem.mask is not None and not problem.has_boolean_mask
        scales_first = adds_mask or not _FOLDED_SCALES[0] < problem.scale < _FOLDED_SCALES[1]
        in_pairs = is_aligned and problem.mask is not None and _has_pairs(mask)
        is_float = output.dtype in (*HALVES, DataType.f32)
        stores_vectors = is_aligned and is_float and views.has_whole_pieces(output, 8, 8)
        config: dict[str, Constant] = {
            "Element": problem.query.dtype,
            "tile_rows": self.rows,
            "tile_keys": self.keys,
            "tile_width": width,
            "tile_value_width": value_width,
            "is_split": splits.number > 1,
            "scales_first": scales_first,
            "has_mask": problem.mask is not None,
            "mask_is_boolean": problem.has_boolean_mask,
            "mask_has_rows": problem.mask is not None and mask.strides[3] > 0,
            "mask_has_keys": problem.mask is not None and mask.strides[4] > 0,
            "mask_in_pairs": in_pairs,
            "stores_vectors": stores_vectors,
        }
        exponent_scale = math.log2(math.e) * (1 if scales_first else problem.scale)
        shared: dict[str, Field] = {  # with attention/combine.cu
            "output": fields.tensor(output, 8 if stores_vectors else 1),
            "partials": fields.pointer(_PARTIALS if splits.number > 1 else None, "f32", writable=True),
            "partial_pitch": fields.s32(self._partial_pitch),
            "exponent_scale": fields.number(exponent_scale, DataType.f32),
            "queries": fields.s32(output.dims[3]),
        }
        divisors = {
            "row_tiles": self.row_tiles,
            "section": self.grid.section,
            "splits": splits.number,
            "batch": output.dims[1],
            "heads": output.dims[2],
            "key_group": problem.group_size(problem.key),
            "value_group": problem.group_size(problem.value),
        }
        params = {
            "mask": fields.tensor(mask, 2 * mask.dtype.itemsize if in_pairs else 1),
            **shared,
            **{name: fields.divisor(value, 32) for name, value in divisors.items()},
            "tiles": fields.s32(self.tiles),
            "split_keys": fields.s32(splits.keys),
            "keys": fields.s32(problem.key.dims[3]),
            "value_width": fields.s32(output.dims[4]),
            "causal": fields.s32(problem.causal),
            "scale": fields.number(problem.scale, DataType.f32),
        }
        launch = replace(launch, config={**launch.config, **config}, params={**launch.params, **params})
        if splits.number == 1:
            return (launch,)
        sizes = {name: fields.s32(divisors[name]) for name in ("splits", "batch", "heads")}
        params = {"walk": fields.walk(output), **shared, **sizes, "summary": fields.s32(value_width)}
        return launch, *grid_stride.launch("attention/combine.cu", self.device, output.size, {}, params)

    @cached_property
    def grid(self) -> Grid:
        """The grid. Under `causal`, a section is a divisor of all the heads that fills up to half of L2.

        Tiles then differ in length, and where a section has about as many as a wave, the same blocks would get the
        long ones every time. So a persistent kernel tries a few grids, and takes the one that finishes first.
        """
        problem, blocks = self.problem, min(self.tiles, self.slots) if self.is_persistent else self.tiles
        if not problem.causal:
            return Grid(blocks, 1)
        head_bytes = sum(2 * math.prod(t.dims[3:]) / problem.group_size(t) for t in (problem.key, problem.value))
        most = min(int(self.device.profile.l2_bytes / 2 / head_bytes), self.matrices, 2 * self.device.sm_count)
        sections = [heads for heads in range(most, 1, -1) if self.matrices % heads == 0]
        if blocks == self.tiles:
            return Grid(blocks, max(sections, default=1))
        counts = range(blocks, blocks - int(blocks * _MOST_IDLE_SMS) - 1, -1)
        return min((Grid(count, section) for section in (*sections[:2], 1) for count in counts), key=self.most_steps)

    def most_steps(self, grid: Grid) -> int:
        """Return the steps of the busiest block under `causal`, in the order of kernels/attention/tiles.cuh."""
        ends = np.arange(self.row_tiles, 0, -1) * self.rows
        steps = -(-np.minimum(ends, min(self.problem.query.dims[3], self.problem.key.dims[3])) // self.keys)
        waves = np.zeros(round_up(self.tiles, 2 * grid.blocks), np.int64)
        waves[: self.tiles].reshape(-1, self.row_tiles, grid.section)[:] = steps[:, None]
        forwards, backwards = waves.reshape(-1, 2, grid.blocks).sum(0)
        return int((forwards + backwards[::-1]).max())
