"""How a kernel gets from its accumulators to its target. kernels/epilogue/output.cuh compares the epilogues."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from primdesc.cuda.epilogue.operands import is_heavy, lying_as, operand_field, pixel_strides, why_rolled
from primdesc.cuda.epilogue.target import Target, flattened
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.sliced import Sliced, sliced
from primdesc.cuda.plan.tensor_map import ALIGNMENT, ROW_BYTES, SECTOR_BYTES, Im2colMap, Operand, TiledMap, in_place
from primdesc.ir.tensor import Tensor

SLAB_PIXELS, SLAB_CHANNELS = 16, 64
_MAX_RUN_BYTES = 512  # of a tile's row, which a warp stores in one instruction
_Config = Mapping[str, Constant]
_Params = Mapping[str, Field]


class Code(NamedTuple):
    """An epilogue's share of a launch."""

    config: _Config
    params: _Params
    headers: tuple[str, ...]
    functions: tuple[str, ...]


class Epilogue(NamedTuple):
    """What the cost models need to know of an epilogue. Its code is generated only for a launch."""

    code: Callable[[], Code]
    box_channels: int = SLAB_CHANNELS  # that are stored together
    slab_bytes: int = 0  # of shared memory
    store_width: int = 0  # the channels of a vector, where threads store their own results
    by_tma: bool = False
    sliced: Sliced | None = None  # the output, if threads store it by slices
    row_runs: int | None = None  # if it stores runs: how many a row is cut into, or 0 if rows join into longer ones
    scatters: bool = False  # whether it stores narrow vectors to merged phases
    straddling: float = 0.0  # the share of the rows of its boxes that lie in two cache lines
    prefetches: bool = False
    cluster: int = 1  # the blocks that add up their sums
    is_heavy: bool = False  # see `is_heavy`
    slow_because: str = ""  # what to change so that it stores whole vectors, unrolled

    def warp_bytes(self, slabs: float) -> int:
        """Return the shared memory of a warp that has `slabs` of each tile.

        A prefetched operand or a cluster needs room for them all. Otherwise stores take turns with two buffers or more.
        """
        holds_all = self.prefetches or self.cluster > 1
        return int(self.slab_bytes * slabs) if holds_all else max(self.slab_bytes, 4096)

    def lines_a_pixel(self, channels: float) -> float:
        """Return the stores to a cache line that it takes for `channels` of a pixel."""
        if self.scatters:
            return channels / self.store_width / 2
        if self.sliced and self.sliced.along_pixels:
            return channels / SLAB_CHANNELS * (1 + self.straddling) * (1 + self.prefetches / 2)
        return math.ceil(channels / self.box_channels) * (1 + self.straddling)

    def launch(
        self,
        path: str,
        config: _Config,
        params: _Params,
        blocks: int,
        headers: tuple[str, ...] = (),
        shared_bytes: int = 0,
    ) -> KernelLaunch:
        """Return the launch of a kernel that ends in this epilogue."""
        own = self.code()
        config, params, headers = {**config, **own.config}, {**params, **own.params}, own.headers + headers
        return KernelLaunch(path, config, params, blocks, headers, own.functions, shared_bytes)


def fastest_epilogue(target: Target) -> Epilogue:
    """Return the epilogue by TMA where that can write the target, else the one by rows."""
    return _tma_epilogue(target, 0) or rows_epilogue(target)


def boxes_epilogue(target: Target, spare_channels: int = 0) -> Epilogue | None:
    """Return the epilogue by TMA or by slices, if any. A tile's last slab lacks `spare_channels`: none, or half."""
    return _tma_epilogue(target, spare_channels) or _sliced_epilogue(target, spare_channels)


def runs_epilogue(target: Target, columns: int) -> Epilogue | None:
    """Return the epilogue for channels-last rows of any alignment, if any, for a warp that has `columns` of a tile."""
    dst, itemsize, pitch = target.tensor, target.tensor.dtype.itemsize, _pixel_pitch(target)
    if not pitch or itemsize > 4 or columns * itemsize > _MAX_RUN_BYTES or pitch * SLAB_PIXELS >= MAX_COUNT:
        return None
    width = _store_width(target, 2)

    def params() -> _Params:
        return {"dst": fields.tensor(dst, aligned=width * itemsize), "pitch": fields.s32(pitch)}

    config = {"box_channels": SLAB_CHANNELS // 2, "spare_channels": -columns % SLAB_CHANNELS, "store_width": width}
    epilogue = _unrolled(target, None, "epilogue/runs.cuh", config, params, store_width=width)
    return epilogue and epilogue._replace(
        box_channels=ROW_BYTES // itemsize,
        slab_bytes=SLAB_PIXELS * (columns * itemsize + SECTOR_BYTES),
        row_runs=0 if pitch == target.channels <= columns else math.ceil(target.channels / columns),
        is_heavy=is_heavy(target, target.expression.operands),  # it finds ragged addresses a box at a time
    )


def rows_epilogue(target: Target, max_width: int = 8) -> Epilogue:
    """Return the epilogue for any GPU and any target. With `max_width` 1 it needs no alignment."""
    dst, loaded = target.tensor, target.expression.operands
    rolled = why_rolled(target, loaded)
    width = _store_width(target, 1 if rolled else max_width)  # a vector would repeat the expression for each channel
    is_wide, channels_last = width >= 4, dst.strides[1] == 1 or any(block.axis == 1 for block in dst.blocks)
    config = {"unrolls": is_wide, "along_channels": channels_last and target.dims[1] >= 32}
    return Epilogue(
        partial(_direct_code, target, width, "epilogue/rows.cuh", config),
        store_width=width,
        slab_bytes=SLAB_PIXELS * SLAB_CHANNELS * target.accumulator.itemsize,
        is_heavy=is_wide and is_heavy(target, loaded),
        slow_because=rolled or ("" if is_wide else f"give {dst.name} channels last, in multiples of 8"),
        scatters=target.merged and width < 8,
    )


def cluster_epilogue(target: Target, blocks: int, columns: int) -> Epilogue | None:
    """Return the epilogue of a cluster that has split K, with `columns` to a warp, if the expression unrolls."""
    if target.repair or why_rolled(target, target.expression.operands):
        return None
    direct = direct_epilogue(target, math.gcd(8, columns // blocks // 4), "epilogue/cluster.cuh")
    return direct._replace(slab_bytes=SLAB_PIXELS * (SLAB_CHANNELS + 2) * target.accumulator.itemsize, cluster=blocks)


def direct_epilogue(target: Target, max_width: int, header: str = "epilogue/results.cuh") -> Epilogue:
    """Return an epilogue on `results_at`, by which each thread stores vectors of up to `max_width` channels."""
    width = _store_width(target, max_width)
    return Epilogue(partial(_direct_code, target, width, header, {}), store_width=width)


def unrolled_steps(target: Target) -> tuple[Epilogue, Tensor | None] | None:
    """Return only `result_of` and the operand to prefetch, for a kernel's own stores, if the expression unrolls."""
    prefetched = lying_as(target.tensor, target.expression)
    epilogue = _unrolled(target, prefetched, "epilogue/output.cuh", {}, dict)
    return (epilogue, prefetched) if epilogue else None


def _store_width(target: Target, max_width: int) -> int:
    dst = target.tensor
    widest = min(max_width, 16 // dst.dtype.itemsize) if dst.strides[1] == 1 and not dst.blocks else 1
    return math.gcd(widest, target.dims[1], *pixel_strides(dst))


def _pixel_pitch(target: Target) -> int | None:
    """Return the elements from one pixel of a line to the next, if they are evenly spaced and have channels last."""
    dst = target.tensor
    if target.is_phased or dst.blocks or dst.strides[1] != 1:
        return None
    axes = [(target.dims[i], dst.strides[i]) for i in (4, 3, 2, 0)[: target.line_rank] if target.dims[i] > 1]
    if any(outer != size * inner for (size, inner), (_, outer) in itertools.pairwise(axes)):
        return None
    return axes[0][1] if axes else target.channels


def _direct_code(target: Target, width: int, header: str, config: _Config) -> Code:
    target = flattened(target)
    reads_operands = bool(target.sum_offsets or target.expression.operands)
    config = {"store_width": width, "reads_operands": reads_operands, "repairs": bool(target.repair), **config}
    params = {"dst": fields.tensor(target.tensor, aligned=width * target.tensor.dtype.itemsize)}
    return _code(target, None, header, config, params)


def _code(target: Target, prefetched: Tensor | None, header: str, config: _Config, params: _Params) -> Code:
    """Add what all epilogues share: `result_of(params, sum, element)` and all that it reads."""
    expression = target.expression.rounded_to(target.tensor.dtype)
    lowered = lower(expression, target.math, operand_field=lambda operand: operand_field(operand, prefetched))
    exact = "s32(u32(sum) - p.sum_offsets.read(at))" if target.sum_offsets else "sum"
    result_of = (
        "DEVICE Config::Math result_of(const Params& p, Config::Accumulator sum, const Element& at) {\n"
        f"  return evaluate(p, Config::Math({exact}), at);\n}}"
    )
    params, headers = {**params, "output": target.field, **lowered.params}, ["epilogue/output.cuh"]
    for hook in filter(None, (target.sum_offsets, target.repair)):
        params.update(hook.params)
        headers.append(hook.header)
    config = {"Dst": target.tensor.dtype, "Math": target.math, "Accumulator": target.accumulator, **config}
    return Code(config, params, tuple(headers), (lowered.function, result_of, f'#include "{header}"'))


def _unrolled(
    target: Target, prefetched: Tensor | None, header: str, config: _Config, params: Callable[[], _Params], **facts: Any
) -> Epilogue | None:
    """Make an epilogue that applies the expression to the accumulators where they are, if it unrolls."""
    loaded = [operand for operand in target.expression.operands if operand != prefetched]
    if target.repair or why_rolled(target, loaded):
        return None
    ragged = bool("box_channels" in config and target.channels % 8 and (loaded or target.sum_offsets))  # see boxes.cuh
    config = {**config, "prefetches": bool(prefetched), "ragged": ragged}
    return Epilogue(
        lambda: _code(target, prefetched, header, config, params()),
        int(config.get("box_channels", SLAB_CHANNELS)),
        slab_bytes=SLAB_PIXELS * SLAB_CHANNELS * target.tensor.dtype.itemsize,
        prefetches=bool(prefetched),
        is_heavy=is_heavy(target, loaded, ragged),
        **facts,
    )


def _sliced_epilogue(target: Target, spare_channels: int) -> Epilogue | None:
    dst, channels = target.tensor, SLAB_CHANNELS - spare_channels
    slices = sliced(dst, target.channels, [count == 1 for count in target.phases], min_pixels=1)
    if slices is None or target.merged:
        return None
    prefetched, straddling = lying_as(dst, target.expression), slices.straddling(channels, target.channels)

    def params() -> _Params:
        return {"dst": slices.field, "prefetched": fields.pointer((prefetched or dst).name, "u16", 2 * slices.width)}

    config = {"box_channels": channels, "spare_channels": spare_channels}
    return _unrolled(target, prefetched, "epilogue/slices.cuh", config, params, sliced=slices, straddling=straddling)


def _tma_epilogue(target: Target, spare_channels: int) -> Epilogue | None:
    dst, itemsize = target.tensor, target.tensor.dtype.itemsize
    channels = min(SLAB_CHANNELS - spare_channels, ROW_BYTES // itemsize)
    seen = _phase_view(target, channels) if target.is_phased else _slab_view(target, dst)
    # A TMA store clips a row only at a multiple of 16 bytes, and writes the bytes up to there.
    overruns = target.channels * itemsize % ALIGNMENT and not target.owns_gaps
    if seen is None or overruns or itemsize > 4 or (spare_channels and itemsize == 1):
        return None
    to_prefetch = next(filter(None, (_slab_view(target, operand) for operand in target.residuals)), None)
    prefetched = to_prefetch and to_prefetch.tensor

    def params() -> _Params:
        return {
            "dst_map": _map_field(target, seen, channels),
            "prefetch_map": _map_field(target, to_prefetch or seen, channels),
            "dst_strides": fields.dhw(dst.strides[2:] if target.is_phased else (0, 0, 0)),
        }

    config = {"box_channels": channels, "spare_channels": spare_channels, "stores_phases": target.is_phased}
    straddling = seen.straddling(channels)
    return _unrolled(target, prefetched, "epilogue/tma.cuh", config, params, by_tma=True, straddling=straddling)


def _map_field(target: Target, seen: Operand, channels: int) -> Field:
    """Return the tensor map whose box is `channels` of a slab."""
    if not target.is_phased:
        return fields.tensor_map(TiledMap(*seen.map_fields, (channels, SLAB_PIXELS, 1)))
    return fields.tensor_map(Im2colMap(*seen.map_fields, (channels, SLAB_PIXELS), (0, 0, 0), (0, 0, 0), (1, 1, 1)))


def _slab_view(target: Target, tensor: Tensor) -> Operand | None:
    """See a tensor like the output as (channel, pixel, line)."""
    dst, itemsize, pixel_axes = target.tensor, tensor.dtype.itemsize, (0, 2, 3, 4)
    if target.is_phased or (tensor.dims, itemsize) != (dst.dims, dst.dtype.itemsize):
        return None
    if target.groups == 1:
        return in_place(tensor, [(1,), pixel_axes[-target.line_rank :], pixel_axes[: -target.line_rank]])
    if target.lines != target.groups or target.group_axis != 1:
        return None
    dims, strides = (*target.dims, target.groups), (*tensor.strides, target.channels * tensor.strides[1])
    seen = in_place(replace(tensor, dims=dims, strides=strides), [(1,), pixel_axes, (5,)])
    return seen and seen._replace(tensor=tensor)


def _phase_view(target: Target, channels: int) -> Operand | None:
    """See phase 0 with a channel axis that is long enough to reach every other phase.

    Its map cannot clip a store, so the phases must be equally large and the channels must fill whole boxes.
    """
    dst, itemsize, strides = target.tensor, target.tensor.dtype.itemsize, target.tensor.strides[2:]
    apart = tuple(stride * count for stride, count in zip(strides, target.phases, strict=True))
    reach = dst.dims[1] + sum(apart) - sum(strides)
    phase = replace(dst, dims=(dst.dims[0], reach, *target.grid), strides=(*dst.strides[:2], *apart))
    seen = in_place(phase, [(1,), (4,), (3,), (2,), (0,)])
    ragged = target.dims[1] % channels or math.prod(target.grid + target.phases) != math.prod(dst.dims[2:])
    unaligned = any(stride * itemsize % ALIGNMENT for stride in strides)
    return None if target.merged or ragged or unaligned or max(reach, *strides) >= 2**31 else seen
