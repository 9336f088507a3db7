"""Laying the temporaries of a schedule out in one scratchpad, by their lifetimes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from primdesc.base.integers import round_up
from primdesc.network.partition import Partition
from primdesc.network.storage import Storage

_ALIGNMENT = 256


class MemoryPlan(NamedTuple):
    """The offset of each temporary in the scratchpad, and the size of that."""

    offsets: dict[Storage, int]
    nbytes: int


def planned(partitions: Sequence[Partition]) -> MemoryPlan:
    """Place the largest temporary first, each in the lowest gap among those that are alive with it."""
    lifetimes: dict[Storage, list[int]] = {}  # the first and the last partition that uses each
    for step, partition in enumerate(partitions):
        for placement in partition.placements.values():
            if placement.storage.is_temporary:
                lifetimes.setdefault(placement.storage, [step, step])[1] = step

    hosts: dict[Storage, Storage] = {}  # where a result takes the place of an input
    spans = {storage: list(lifetime) for storage, lifetime in lifetimes.items()}
    for step, partition in enumerate(partitions):
        for dying, new in _in_place(partition):
            if new in spans and lifetimes[dying][1] == step == lifetimes[new][0]:
                host = hosts[new] = hosts.get(dying, dying)
                spans[host][1] = spans.pop(new)[1]
                break

    order = sorted(spans, key=lambda storage: -storage.nbytes)
    first, last = np.array([spans[storage] for storage in order], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(order)), np.int64)
    for index, storage in enumerate(order):
        alive = np.flatnonzero((first[:index] <= last[index]) & (last[:index] >= first[index]))
        alive = alive[np.argsort(starts[alive])]
        gaps = np.maximum.accumulate(np.append(0, ends[alive]))  # where each may start
        starts[index] = gaps[np.argmax(np.append(starts[alive] - gaps[:-1] >= storage.nbytes, True))]
        ends[index] = starts[index] + round_up(storage.nbytes, _ALIGNMENT)

    offsets = dict(zip(order, starts.tolist(), strict=True))
    return MemoryPlan(offsets | {new: offsets[host] for new, host in hosts.items()}, int(ends.max(initial=0)))


def _in_place(partition: Partition) -> list[tuple[Storage, Storage]]:
    """Return each pair of temporaries of which the descriptor lets the input be the very memory of the output."""
    pairs, read = [], [placement.storage for placement in partition.reads]
    for name, argument in partition.desc.resolved.arguments.items():
        if argument.may_be:
            old, new = partition.placements[name], partition.placements[argument.may_be]
            are_alike = (old.desc, old.offset, old.storage.nbytes) == (new.desc, new.offset, new.storage.nbytes)
            if are_alike and old.storage.is_temporary and new.storage.is_temporary and read.count(old.storage) == 1:
                pairs.append((old.storage, new.storage))
    return pairs
