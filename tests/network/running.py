"""Running a traced function on an engine, from NumPy arrays to NumPy arrays."""

import numpy as np

import primdesc as dnn


def normal(seed, *shapes, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def whole(seed, *shapes, dtype=np.float32):
    """Small integers, on which sums and products are exact."""
    rng = np.random.default_rng(seed)
    return [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes]


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def described(engine, function, fuse=True, **inputs):
    attr = dnn.Attr(scratchpad="user")
    return dnn.NetworkDesc(engine, dnn.trace(function, **inputs), fuse=fuse, attr=attr)


def executed(desc, **inputs):
    """Return the outputs. They and the scratchpad start with every bit set, which in any float type is NaN."""
    memories = {name: dnn.Memory(each, desc.engine) for name, each in desc.arguments.items()}
    for name, memory in memories.items():
        if name in inputs:
            memory.write(np.atleast_1d(inputs[name]))
        else:
            memory.buffer.view(np.uint8)[...] = 255
    stream = dnn.Stream(desc.engine)
    dnn.Primitive(desc).execute(stream, **memories)
    return [memory.read(stream) for name, memory in memories.items() if name.startswith("dst")]


def run(engine, function, fuse=True, **inputs):
    results = executed(described(engine, function, fuse, **inputs), **inputs)
    return results[0] if len(results) == 1 else results


def operations(desc):
    """Name the operations of each partition."""
    return [" ".join(node.op for node in partition.nodes) for partition in desc.partitions]
