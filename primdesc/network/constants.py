"""Constants on an engine: those that are given, and those that are computed from them when a primitive is made.

Primitives share the constants that they have in common, so a network needs no new weights for a new shape.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence

from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine, Stream
from primdesc.ir.backend import Buffer, Program
from primdesc.memory.memory import Memory
from primdesc.network.partition import Partition
from primdesc.network.storage import Storage


class _Constant:
    """One way to arrive at some bytes. It remembers their memory for as long as a primitive uses that."""

    memory: Callable[[], Memory | None] = staticmethod(lambda: None)


_known: weakref.WeakValueDictionary[Hashable, _Constant] = weakref.WeakValueDictionary()


def evaluated(
    engine: Engine, partitions: Sequence[Partition], wanted: set[Storage], build: Callable[[PrimitiveDesc], Program]
) -> dict[Storage, Buffer]:
    """Return a buffer for each wanted constant. `partitions` compute those that are not given, in this order."""
    makers = {partition.placements["dst"].storage: partition for partition in partitions}

    @functools.cache
    def constant(storage: Storage) -> _Constant:
        if storage.values:
            return _known.setdefault((engine, storage.values), _Constant())
        inputs = tuple((constant(each.storage), each.offset) for each in makers[storage].reads)
        return _known.setdefault((makers[storage].desc, inputs), _Constant())

    needed = set(wanted)
    memories = {storage: constant(storage).memory() for storage in (*makers, *wanted)}
    for storage, partition in reversed(makers.items()):
        if storage in needed and not memories[storage]:
            needed.update(each.storage for each in partition.reads)

    stream = Stream(engine, own=True)

    def memory_of(storage: Storage) -> Memory:
        memory = memories[storage] = memories.get(storage) or constant(storage).memory() or _given(stream, storage)
        return memory

    for storage, partition in makers.items():
        if storage in needed and not memories[storage]:
            memories[storage] = Memory(partition.desc.dst_desc, engine)
            tensors = {name: each for name, each in partition.placements.items() if each.storage.is_constant}
            arguments = {
                name: memory_of(each.storage).region.buffer.skip(each.offset) for name, each in tensors.items()
            }
            build(partition.desc).bind(arguments)(stream.queue)
    results = {storage: memory_of(storage) for storage in wanted}
    stream.wait()
    for storage, memory in results.items():
        constant(storage).memory = weakref.ref(memory)
    return {storage: each.region.buffer._replace(owner=(each, constant(storage))) for storage, each in results.items()}


def _given(stream: Stream, storage: Storage) -> Memory:
    assert storage.values
    host = Memory.wrap(storage.values.parameters["values"])
    if stream.engine.kind == "cpu":
        return host
    memory = Memory(host.desc, stream.engine)
    stream.queue.copy(memory.region.buffer, host.region.buffer)
    return memory
