"""`reorder`: a new memory in one call, with no descriptor to make and no attributes."""

from typing import Any

from primdesc.base.errors import check
from primdesc.base.values import as_instance
from primdesc.engine.engine import Engine, Stream
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory, readable


def reorder(source: Any, desc: MemoryDesc | str, engine: Engine | None = None, stream: Stream | None = None) -> Memory:
    """Return a new `Memory` with the values of `source`, a `Memory` or an array in logical order.

    `desc` is a descriptor, or a tag that keeps the dims and type. The result is on `engine`, by default that of
    `source`. With no `stream` the call waits for earlier work, and is done when it returns.
    """
    values = readable(source, "source", target=desc.dtype if isinstance(desc, MemoryDesc) else None)
    if isinstance(desc, str):
        desc = MemoryDesc(values.desc.dims, values.desc.dtype, desc)
    as_instance(desc, "desc", MemoryDesc)
    check(desc.dims == values.desc.dims, f"desc has dims {desc.dims}; expected those of the source, {values.desc.dims}")
    result = Memory(desc, values.engine if engine is None else engine)
    result.write(values, stream)
    return result
