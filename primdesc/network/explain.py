"""A network's partitions as a table."""

import itertools
from collections.abc import Sequence

from primdesc.base.tables import table
from primdesc.base.values import joined
from primdesc.network.partition import Partition

_MOST_NAMED = 8  # operations of a partition


def operations_of(partition: Partition) -> str:
    """Name the operations of a partition, the first few of many."""
    names = [node.op for node in sorted(partition.nodes, key=lambda node: node.desc_class is None)]
    more = [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    return " + ".join(itertools.chain(names[:_MOST_NAMED], more))


def result_of(partition: Partition) -> str:
    """Write the type and the shape of a partition's result."""
    return f"{partition.nodes[-1].dtype}[{joined(partition.nodes[-1].shape, 'x')}]"


def table_of(partitions: Sequence[Partition], scratchpad_bytes: int) -> str:
    """Return a line for each partition, and one that sums them up. Only a GPU has estimates."""
    times = [partition.microseconds for partition in partitions]
    rows = [("", "Operations", "Result", "Implementation", "Estimate" * any(times), "Not fused further, because")]
    for number, (partition, time) in enumerate(zip(partitions, times, strict=True)):
        cells = operations_of(partition), result_of(partition), partition.desc.query("impl_info")
        rows.append((str(number), *cells, f"{time:.1f} us" if time else "", partition.note))
    nodes = sum(len(partition.nodes) for partition in partitions)
    total = f", in an estimated {sum(filter(None, times)):.0f} us" * any(times)
    summary = (
        f"{len(partitions)} partitions run {nodes} nodes{total}, with {scratchpad_bytes / 1e6:.1f} MB of scratchpad."
    )
    return f"{table(rows, '><<<><')}\n{summary}"
