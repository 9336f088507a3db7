"""Constants on an engine: those that are given, and those that are computed from them when a primitive is made.

Primitives share the constants that they have in common, so a network needs no new weights for a new shape.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence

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
    constants = _identified(engine, makers, wanted)
    memories, needed = {storage: constant.memory() for storage, constant in constants.items()}, set(wanted)
    for storage, partition in reversed(makers.items()):
        if storage in needed and not memories[storage]:
            needed.update(each.storage for each in partition.reads)

    stream = Stream(engine, own=True)

    def memory_of(storage: Storage) -> Memory:
        memory = memories[storage] = memories[storage] or _given(stream, storage)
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
        constants[storage].memory = weakref.ref(memory)
    return {storage: each.region.buffer._replace(owner=(each, constants[storage])) for storage, each in results.items()}


def _identified(engine: Engine, makers: Mapping[Storage, Partition], wanted: set[Storage]) -> dict[Storage, _Constant]:
    """Return the constant in each storage. It is the same one for all primitives that make it in the same way."""
    read = wanted.union(each.storage for partition in makers.values() for each in partition.reads)
    constants = {each: _known.setdefault((engine, each.values), _Constant()) for each in read if each.values}
    for storage, partition in makers.items():
        inputs = tuple((constants[each.storage], each.offset) for each in partition.reads)
        constants[storage] = _known.setdefault((partition.desc, inputs), _Constant())
    return constants


def _given(stream: Stream, storage: Storage) -> Memory:
    assert storage.values
    host = Memory.wrap(storage.values.parameters["values"])
    if stream.engine.kind == "cpu":
        return host
    memory = Memory(host.desc, stream.engine)
    stream.queue.copy(memory.region.buffer, host.region.buffer)
    return memory
