"""How a GEMM gets from its accumulators to its target: see kernels/epilogue/."""

import math
from dataclasses import dataclass, replace

from primdesc.cuda.epilogue import unrolling
from primdesc.cuda.epilogue.operands import lying_as, operand_field, pixel_strides
from primdesc.cuda.epilogue.target import Target, flattened
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.operands import Operand
from primdesc.cuda.plan.plan import Constant
from primdesc.cuda.plan.sliced import Sliced, sliced
from primdesc.cuda.plan.tensor_map import ALIGNMENT, ROW_BYTES, Im2colMap, TiledMap, map_axes
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.repair import repair_params

SLAB_PIXELS, SLAB_CHANNELS = 16, 64


@dataclass(frozen=True)
class Epilogue:
    """The epilogue's share of a launch. A kernel also needs epilogue/output.cuh, and `Config::warp_bytes`."""

    config: dict[str, Constant]
    params: dict[str, Field]
    functions: tuple[str, ...]
    slab_bytes: int
    by_tma: bool = False
    sliced: Sliced | None = None  # the output, if threads store it by slices
    scatters: bool = False  # whether it stores narrow vectors to merged phases
    straddling: float = 0.0  # the share of the rows of its boxes that lie in two cache lines
    prefetches: bool = False
    cluster: int = 1  # the blocks that add up their sums
    is_heavy: bool = False  # see `unrolling.is_heavy`
    slow_because: str = ""  # what to change so that it stores whole vectors, unrolled

    def warp_bytes(self, slabs: float) -> int:
        """The shared memory of a warp that has `slabs` of each tile.

        A prefetched operand or a cluster needs room for them all. Otherwise stores take turns with two buffers or more.
        """
        return int(self.slab_bytes * slabs) if self.prefetches or self.cluster > 1 else max(self.slab_bytes, 4096)

    def lines_a_pixel(self, channels: float) -> float:
        """The stores to a cache line that it takes for `channels` of a pixel."""
        if self.scatters:
            return channels / int(self.config["store_width"]) / 2
        if self.sliced and self.sliced.along_pixels:
            return channels / SLAB_CHANNELS * (1 + self.straddling) * (1 + self.prefetches / 2)
        return math.ceil(channels / int(self.config.get("box_channels", SLAB_CHANNELS))) * (1 + self.straddling)

    @property
    def summary(self) -> str:
        """In words."""
        return f"Its results take a slow way out; to avoid that, {self.slow_because}." if self.slow_because else ""


def fastest_epilogue(target: Target) -> Epilogue:
    """For Hopper: by TMA where that can be, else by rows."""
    return _tma_epilogue(target, 0) or rows_epilogue(target)


def warpgroup_epilogue(target: Target, spare_channels: int = 0) -> Epilogue | None:
    """By TMA or by slices, or None, for tiles whose last slab lacks `spare_channels`, which is 0 or half of it."""
    return _tma_epilogue(target, spare_channels) or _sliced_epilogue(target, spare_channels)


def cluster_epilogue(target: Target, blocks: int, columns: int) -> Epilogue | None:
    """For a cluster of `blocks` that have split K, with `columns` to a warp. None if the steps cannot be unrolled."""
    if unrolling.why_rolled(target, target.expression.operands):
        return None
    direct = direct_epilogue(target, math.gcd(8, columns // blocks // 4))
    return replace(
        direct,
        config={**direct.config, "cluster": blocks},
        functions=(*direct.functions, '#include "epilogue/cluster.cuh"'),
        slab_bytes=SLAB_PIXELS * (SLAB_CHANNELS + 2) * target.accumulator.itemsize,
        cluster=blocks,
    )


def _tma_epilogue(target: Target, spare_channels: int) -> Epilogue | None:
    itemsize = target.tensor.dtype.itemsize
    box_channels = min(SLAB_CHANNELS - spare_channels, ROW_BYTES // itemsize)

    def slab_map(tensor: Tensor | None) -> TiledMap | None:
        return _slab_map(target, tensor, box_channels) if tensor else None

    dst_map = _phase_map(target, box_channels) if target.is_phased else slab_map(target.tensor)
    # A TMA store clips a row only at a multiple of 16 bytes, and writes the bytes up to there.
    overruns = target.channels * itemsize % ALIGNMENT and not target.owns_gaps
    if dst_map is None or overruns or (spare_channels and itemsize == 1):
        return None
    prefetched = next((operand for operand in target.expression.operands if slab_map(operand)), None)
    boxes = _boxes(target, prefetched, box_channels, spare_channels, "epilogue/tma.cuh")
    straddling = Operand(target.tensor, dst_map.dims, dst_map.stride_bytes).straddling(box_channels)
    params = {
        "dst_map": fields.tensor_map(dst_map),
        "prefetch_map": fields.tensor_map(slab_map(prefetched) or dst_map),
        "dst_strides": fields.dhw(target.tensor.strides[2:] if target.is_phased else (0, 0, 0)),
    }
    return boxes and replace(
        boxes,
        config={**boxes.config, "stores_phases": target.is_phased},
        params=params | boxes.params,
        by_tma=True,
        straddling=straddling,
    )


def _sliced_epilogue(target: Target, spare_channels: int) -> Epilogue | None:
    dst = target.tensor
    way = sliced(dst, target.channels, [count == 1 for count in target.phases], min_pixels=1)
    if way is None or target.merged:
        return None

    prefetched = lying_as(target.tensor, target.expression)
    boxes = _boxes(target, prefetched, SLAB_CHANNELS - spare_channels, spare_channels, "epilogue/slices.cuh")
    straddling = way.straddling(SLAB_CHANNELS - spare_channels, target.channels)
    params = {"dst": way.field, "prefetched": fields.pointer((prefetched or dst).name, "u16", aligned=2 * way.width)}
    return boxes and replace(boxes, params=params | boxes.params, sliced=way, straddling=straddling)


def unrolled_steps(target: Target) -> tuple[Epilogue, Tensor | None] | None:
    """Only `result_of`, and the operand that the kernel must prefetch. None if the steps cannot be unrolled."""
    prefetched = lying_as(target.tensor, target.expression)
    loaded = [operand for operand in target.expression.operands if operand != prefetched]
    if unrolling.why_rolled(target, loaded):
        return None
    config, params, functions = _results(target, prefetched)
    is_heavy = unrolling.is_heavy(target, loaded)
    return Epilogue({**config, "prefetches": bool(prefetched)}, params, functions, 0, is_heavy=is_heavy), prefetched


def _boxes(target: Target, prefetched: Tensor | None, channels: int, spare: int, header: str) -> Epilogue | None:
    """What epilogue/boxes.cuh needs for boxes of `channels`, or None if the steps cannot be unrolled."""
    loaded = [operand for operand in target.expression.operands if operand != prefetched]
    if unrolling.why_rolled(target, loaded):
        return None
    config, params, functions = _results(target, prefetched)
    ragged = bool(target.channels % 8 and (loaded or target.zero_point_sums))  # else they are read in eights
    config |= {"box_channels": channels, "spare_channels": spare, "ragged": ragged, "prefetches": bool(prefetched)}
    return Epilogue(
        config,
        params,
        (*functions, f'#include "{header}"'),
        SLAB_PIXELS * SLAB_CHANNELS * target.tensor.dtype.itemsize,
        prefetches=prefetched is not None,
        is_heavy=unrolling.is_heavy(target, loaded, ragged),
    )


def rows_epilogue(target: Target, max_width: int = 8) -> Epilogue:
    """For any GPU and any target: `Epilogue` of epilogue/rows.cuh. With `max_width` 1 it needs no alignment."""
    loaded = target.expression.operands
    rolled = unrolling.why_rolled(target, loaded)
    direct = direct_epilogue(target, 1 if rolled else max_width)  # a vector would repeat the chain for each channel
    width = int(direct.config["store_width"])
    channels_last = target.tensor.strides[1] == 1 or any(block.axis == 1 for block in target.tensor.blocks)
    config = {"unrolls": width >= 4 and not rolled, "along_channels": channels_last and target.dims[1] >= 32}
    narrow = f"give {target.tensor.name} channels last, in multiples of 8" if width < 4 else ""
    return replace(
        direct,
        config={**direct.config, **config},
        functions=(*direct.functions, '#include "epilogue/rows.cuh"'),
        slab_bytes=SLAB_PIXELS * SLAB_CHANNELS * target.accumulator.itemsize,
        is_heavy=config["unrolls"] and unrolling.is_heavy(target, loaded),
        slow_because=rolled or narrow,
        scatters=target.merged and width < 8,
    )


def direct_epilogue(target: Target, max_width: int) -> Epilogue:
    """Only `results_at` of epilogue/results.cuh, for threads that hold up to `max_width` channels each."""
    target = flattened(target)
    dst = target.tensor
    width = min(max_width, 16 // dst.dtype.itemsize) if dst.strides[1] == 1 and not dst.blocks else 1
    while any(number % width for number in (target.dims[1], *pixel_strides(dst))):
        width //= 2
    config, params, functions = _results(target, None)
    if target.repairs:
        params |= repair_params(target.repairs)
    reads_operands = bool(target.zero_point_sums) or bool(target.expression.operands)
    return Epilogue(
        {**config, "store_width": width, "reads_operands": reads_operands, "repairs": bool(target.repairs)},
        {"dst": fields.tensor(dst, aligned=width * dst.dtype.itemsize), **params},
        (*functions, '#include "epilogue/results.cuh"'),
        slab_bytes=0,
    )


def _results(
    target: Target, prefetched: Tensor | None
) -> tuple[dict[str, Constant], dict[str, Field], tuple[str, ...]]:
    """What all epilogues share: `result_of(params, sum, element)` and all that it reads."""
    lowered = lower(target.expression, target.math, operand_field=lambda operand: operand_field(operand, prefetched))
    params, exact = {"output": target.field, **lowered.params}, "sum"
    if target.zero_point_sums:
        params["zero_point_sums"], exact = target.zero_point_sums, "s32(u32(sum) - p.zero_point_sums.read(at))"
    result_of = (
        "DEVICE Config::Math result_of(const Params& p, Config::Accumulator sum, const Element& at) {\n"
        f"  return evaluate(p, Config::Math({exact}), at);\n}}"
    )
    config: dict[str, Constant] = {"Dst": target.tensor.dtype, "Math": target.math, "Accumulator": target.accumulator}
    return config, params, (lowered.function, result_of)


def _slab_map(target: Target, tensor: Tensor, box_channels: int) -> TiledMap | None:
    """A map whose box is `box_channels` of a slab of `tensor`."""
    dst, itemsize = target.tensor, tensor.dtype.itemsize
    if target.is_phased or (tensor.dims, itemsize) != (dst.dims, dst.dtype.itemsize) or itemsize > 4:
        return None
    if target.groups == 1:
        axes = map_axes(tensor, target.map_groups)
    elif target.lines == target.groups and target.group_axis == 1:
        strides = (*tensor.strides, target.channels * tensor.strides[1])
        axes = map_axes(
            replace(tensor, dims=(*target.dims, target.groups), strides=strides), [(1,), (0, 2, 3, 4), (5,)]
        )
    else:
        return None
    return axes and TiledMap(tensor.name, itemsize, *axes, (box_channels, SLAB_PIXELS, 1))


def _phase_map(target: Target, box_channels: int) -> Im2colMap | None:
    """A map of phase 0 whose channel axis is long enough to reach every other phase.

    It cannot clip a store, so the phases must be equally large and the channels must fill whole boxes.
    """
    dst, itemsize = target.tensor, target.tensor.dtype.itemsize
    sizes, strides = dst.dims[2:], dst.strides[2:]
    apart = tuple(stride * count for stride, count in zip(strides, target.phases, strict=True))
    reach = dst.dims[1] + sum(apart) - sum(strides)
    phase = replace(dst, dims=(dst.dims[0], reach, *target.grid), strides=(*dst.strides[:2], *apart))
    axes = map_axes(phase, [(1,), (4,), (3,), (2,), (0,)])
    ragged = target.dims[1] % box_channels or any(
        size % count for size, count in zip(sizes, target.phases, strict=True)
    )
    unaligned = any(stride * itemsize % ALIGNMENT for stride in strides)
    if axes is None or target.merged or ragged or unaligned or itemsize > 4 or max(reach, *strides) >= 2**31:
        return None
    return Im2colMap(dst.name, itemsize, *axes, (box_channels, SLAB_PIXELS), (0, 0, 0), (0, 0, 0), (1, 1, 1))
