"""The values of a trial: small integers, and powers of two for scales, so that sums are exact in any order."""

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array
from primdesc.cpu.conversion import convert
from primdesc.verify.trial import Trial

# Convolutions sum thousands of products. The others take more values, so that a wrong element seldom equals the right.
_BOUNDS = {"convolution": 2, "deconvolution": 2, "softmax": 4, "pooling": 12, "reorder": 300}


def inputs_of(trial: Trial, desc: dnn.PrimitiveDesc) -> dict[str, Array]:
    """For each argument that is read, its values in logical order. An output is among them where a `Sum` reads it."""
    random = np.random.default_rng(trial.seed)

    def integers(tensor: dnn.MemoryDesc) -> Array:
        bound = _BOUNDS[trial.primitive]
        drawn = random.integers(int(max(-bound, tensor.dtype.limits[0])), bound + 1, tensor.dims, np.int32)
        return convert(drawn.astype(np.float32), tensor.dtype)

    values = {}
    has_sum = any(isinstance(op, dnn.Sum) and op.scale for op in desc.attr.post_ops)
    for name, argument in desc.resolved.arguments.items():
        if name.endswith("_scale"):
            values[name] = np.exp2(random.integers(-2, 2, argument.desc.dims)).astype(np.float32)
        elif not argument.is_output or (has_sum and name != "scratchpad"):
            values[name] = integers(argument.desc)
    if trial.direction == "backward_data" and trial.primitive in ("softmax", "pooling"):
        forward = trial.forward(dnn.Engine("cpu"))
        results = _results(forward, integers(forward.src_desc))
        values |= {name: result for name, result in results.items() if name in values}
    return values


def _results(forward: dnn.PrimitiveDesc, src: Array) -> dict[str, Array]:
    """What a backward pass takes from the forward one: softmax's dst, and max pooling's workspace."""
    memories = {name: dnn.Memory(tensor, forward.engine) for name, tensor in forward.arguments.items()}
    memories["src"].write(src)
    dnn.Primitive(forward).execute(dnn.Stream(forward.engine), **memories)
    return {name: memory.read() for name, memory in memories.items()}
