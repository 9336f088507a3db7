"""A network's partitions in words and numbers, and those as tables."""

import collections
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from primdesc.base.tables import table
from primdesc.base.values import joined
from primdesc.network.graph import Node
from primdesc.network.partition import Partition

_MOST_NAMED = 8  # operations of a partition
_KINDS = {"map": "elementwise", "grouped_map": "elementwise", "inner_product": "matmul"}


@dataclass(frozen=True)
class Row:
    """One partition. Only a GPU has estimates, and only a benchmark has a time and a floor."""

    kind: str
    operations: str
    inputs: str  # the shapes that its primitive reads
    result: str
    variant: str
    note: str = ""
    nodes: int = 1  # how many it covers
    image: str = ""  # the spatial dims of the result of a sliding window
    estimate_us: float | None = None
    time_us: float | None = None
    floor_us: float | None = None

    @property
    def microseconds(self) -> float:
        """The measured time, or else the estimate, or else 0."""
        return self.time_us or self.estimate_us or 0.0


def row_of(partition: Partition) -> Row:
    """Describe a partition."""
    producer, last = next((node for node in partition.nodes if node.desc_class), None), partition.nodes[-1]
    read = [producer.src, producer.inputs.get("weights") or producer.inputs.get("key")] if producer else []
    return Row(
        kind=_kind_of(partition, producer),
        operations=_operations_of(partition),
        inputs=", ".join(joined(node.shape, "x") for node in read if node),
        result=f"{last.dtype}[{joined(last.shape, 'x')}]",
        variant=partition.desc.query("variant"),
        note=partition.note,
        nodes=len(partition.nodes),
        image=joined(last.shape[2:], "x") if partition.desc.geometry else "",
        estimate_us=partition.microseconds,
    )


def _kind_of(partition: Partition, producer: Node | None) -> str:
    """Name the primitive. Convolutions are told apart, as different things bound their speed."""
    kind = str(partition.desc.kind)
    if not producer or kind != "convolution":
        return _KINDS.get(kind, kind.replace("_", " "))
    weights, axes = producer.inputs["weights"].shape, len(producer.shape) - 2
    channels = weights[-axes - 1]  # of one group
    if channels < producer.src.shape[1]:
        return "depthwise convolution" if channels == 1 else "grouped convolution"
    return "pointwise convolution" if math.prod(weights[-axes:]) == 1 else "convolution"


def _operations_of(partition: Partition) -> str:
    """Name the operations in order, or if they are many, say how often the first few occur."""
    names = [node.op for node in sorted(partition.nodes, key=lambda node: node.desc_class is None)]
    if len(names) > _MOST_NAMED:
        counts = list(collections.Counter(names).items())
        more = sum(count for _, count in counts[_MOST_NAMED:])
        names = [f"{count} " * (count > 1) + name for name, count in counts[:_MOST_NAMED]]
        names += [f"{more} more"] * bool(more)
    return " + ".join(names)


def by_kind(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Return the rows of each kind, starting with the kind that takes the longest."""
    kinds = collections.defaultdict(list)
    for row in rows:
        kinds[row.kind].append(row)
    return dict(sorted(kinds.items(), key=lambda entry: -total(entry[1])))


def total(rows: Iterable[Row], field: str = "microseconds") -> float:
    """Return the sum of one of the rows' times."""
    return float(sum(getattr(row, field) or 0 for row in rows))


def tables_of(rows: Sequence[Row]) -> str:
    """Return a line for each partition, and if there are times, their sums by kind. Empty columns are left out."""
    fields = {"Time": "time_us", "Estimate": "estimate_us", "Floor": "floor_us"}
    fields = {heading: field for heading, field in fields.items() if total(rows, field)}
    whole = total(rows)
    headings = [*fields, "Share"] if whole else []

    def times(some: Sequence[Row]) -> list[str]:
        cells = [f"{total(some, field):,.1f} us" for field in fields.values()]
        return [*cells, f"{total(some) / whole:.1%}"] if whole else []

    reasons = "Not fused further, because" * any(row.note for row in rows)
    lines = [("", "Operations", "Reads", "Result", *headings, "Implementation", reasons)]
    for number, row in enumerate(rows):
        lines.append((str(number), row.operations, row.inputs, row.result, *times([row]), row.variant, row.note))
    partitions = table(lines, f"><<<{'>' * len(headings)}<<")
    if not whole:
        return partitions
    sums = [(kind, len(some), *times(some)) for kind, some in (by_kind(rows) | {"all": rows}).items()]
    return f"{partitions}\n\n{table([('Kind', 'Partitions', *headings), *sums], '<>' + '>' * len(headings))}\n"


def table_of(partitions: Sequence[Partition], scratchpad_bytes: int) -> str:
    """Return the tables of some partitions, and a line that sums them up."""
    rows = list(map(row_of, partitions))
    nodes = sum(row.nodes for row in rows)
    time = f", in an estimated {total(rows):.0f} us" * bool(total(rows))
    scratchpad = f"with {scratchpad_bytes / 1e6:.1f} MB of scratchpad"
    return f"{tables_of(rows)}\n{len(partitions)} partitions run {nodes} nodes{time}, {scratchpad}."
