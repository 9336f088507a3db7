"""Small maps that read only arguments and constants run first, and together. They are the work on weights."""

import collections
from collections.abc import Sequence

from primdesc.core.attributes import Attr
from primdesc.engine.engine import Engine
from primdesc.network.partition import Partition
from primdesc.network.storage import Storage
from primdesc.ops.elementwise.grouped.desc import GroupedMapDesc, argument_of

_MAX_BYTES = 16 * 10**6  # that a map moves. A larger one outlasts its launch, and its result would live long


def gathered(engine: Engine, partitions: Sequence[Partition]) -> tuple[Partition, ...]:
    """Return the partitions with such maps in front, as one partition for each length of a chain of them."""
    writers = collections.Counter(each.storage for partition in partitions for each in partition.writes)
    depths: dict[Storage, int] = {}  # of the results of such maps
    levels: dict[int, list[Partition]] = {}
    others = []
    for partition in partitions:
        computed = [each.storage for each in partition.reads if each.storage in writers]
        is_small = (
            "scratchpad" not in partition.placements
            and partition.desc.kind in ("map", "reorder")
            and partition.desc.query("bytes") <= _MAX_BYTES
        )
        dst = partition.placements["dst"].storage
        if is_small and writers[dst] == 1 and dst.is_temporary and all(storage in depths for storage in computed):
            depths[dst] = max((depths[storage] + 1 for storage in computed), default=0)
            levels.setdefault(depths[dst], []).append(partition)
        else:
            others.append(partition)
    return (*(_as_one(engine, levels[depth]) for depth in sorted(levels)), *others)


def _as_one(engine: Engine, maps: Sequence[Partition]) -> Partition:
    if len(maps) == 1:
        return maps[0]
    desc = GroupedMapDesc(engine, maps=[each.desc for each in maps], attr=Attr(scratchpad="user"))
    placements = {
        argument_of(index, name): placement
        for index, partition in enumerate(maps)
        for name, placement in partition.placements.items()
    }
    return Partition(tuple(node for partition in maps for node in partition.nodes), desc, placements)
