"""Merging the launches of independent maps that have the same kernel, as kernels/map/group.cuh runs them."""

import itertools
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Kernel, KernelLaunch

_MAX_PARAMS_BYTES = 32764
_SCHEDULE_BYTES, _SCHEDULE_BYTES_EACH = 24, 8  # with the padding at its end
_MIN_MAPS = 4  # the count is rounded up to this times a power of two, so that groups share binaries
_MAX_BLOCKS = 2**30
_ROUND_BLOCKS, _ROUND_BLOCKS_EACH = 1024, 16  # L2 must hold what a round writes


def grouped(launches: Iterable[KernelLaunch]) -> tuple[KernelLaunch, ...]:
    """Return as few launches as do the same work, in any order."""
    alike: dict[Kernel, list[KernelLaunch]] = {}
    for launch in launches:
        alike.setdefault(launch.kernel, []).append(launch)
    result = []
    for members in alike.values():
        first = members[0]
        room = (_MAX_PARAMS_BYTES - _SCHEDULE_BYTES) // (first.offsets[1] + _SCHEDULE_BYTES_EACH)
        if "maps" not in first.config or room < 2 or sum(member.blocks for member in members) > _MAX_BLOCKS:
            result += members
        else:
            result += [_merged(members[start : start + room], room) for start in range(0, len(members), room)]
    return tuple(result)


def _merged(members: Sequence[KernelLaunch], room: int) -> KernelLaunch:
    first, count = members[0], len(members)
    if count == 1:
        return first
    maps = min(max(1 << (count - 1).bit_length(), _MIN_MAPS), room)
    unused = {name: member._replace(argument=None) for name, member in first.params.items()}
    params = dict(first.params)
    for number in range(1, maps):
        own = members[number].params if number < count else unused
        params |= {f"map{number}_{name}": member for name, member in own.items()}

    # Maps that write slices of one tensor advance together, so that L2 has each line whole before it writes that back.
    blocks = [member.blocks for member in members] + [0] * (maps - count)
    share_output = len({member.params["output"].argument for member in members}) == 1
    rounds = ceil_div(sum(blocks), max(_ROUND_BLOCKS, _ROUND_BLOCKS_EACH * count)) if share_output else 1
    starts = list(itertools.accumulate((ceil_div(each, rounds) for each in blocks), initial=0))
    schedule = fields.divisor(starts[-1], 32).data + struct.pack(f"{2 * maps + 1}i", *starts, *blocks)
    return replace(
        first,
        config={**first.config, "maps": maps, "map_bytes": first.offsets[1]},
        params={**params, "schedule": Field(f"Schedule<{maps}>", schedule, 4)},
        blocks=rounds * starts[-1],
        shared_bytes=max(member.shared_bytes for member in members),
    )
