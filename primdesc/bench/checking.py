"""Whether a primitive writes all its outputs, the same bits each time, and what the NumPy reference gives."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array
from primdesc.cases.operation import Operation
from primdesc.cases.reference import Values, float_info, offsets, quantization
from primdesc.cases.settings import Settings
from primdesc.core.operands import Operands, on_stream
from primdesc.ops.registry import operations

_POISON = 0xFF  # NaN in every float type

# The error that is allowed beyond the rounding of the result, by the narrowest type that a kernel may compute with.
# Hopper's fp8 tensor cores keep only about 14 bits of a sum.
_TOLERANCES = {"f8_e4m3": 4e-2, "f8_e5m2": 4e-2, "bf16": 4e-2, "f16": 1e-2, "tf32": 1e-2, "f32": 1e-3, "f64": 1e-9}

_erf = np.vectorize(math.erf, otypes=[float])

# Each is a function of x, alpha and beta. They share no code with either engine.
_ELTWISE: Mapping[str, Callable[[Array, float, float], Any]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": np.clip,
    "clip_v2": np.clip,
    "elu": lambda x, a, b: np.maximum(x, 0) + a * np.expm1(np.minimum(x, 0)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: x * (1 + _erf(x * 0.5**0.5)) / 2,
    "gelu_tanh": lambda x, a, b: x * (1 + np.tanh((2 / math.pi) ** 0.5 * x * (1 + 0.044715 * x * x))) / 2,
    "hardsigmoid": lambda x, a, b: (a * x + b).clip(0, 1),
    "hardswish": lambda x, a, b: (a * x + b).clip(0, 1) * x,
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: np.exp(-np.logaddexp(0, -x)),
    "mish": lambda x, a, b: np.tanh(np.logaddexp(0, x)) * x,
    "pow": lambda x, a, b: a * np.power(x, b),
    "relu": lambda x, a, b: np.where(x <= 0, a * x if a else 0, x),
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: np.square(x),
    "swish": lambda x, a, b: np.exp(-np.logaddexp(0, -a * x)) * x,
    "tanh": lambda x, a, b: np.tanh(x),
}
_BINARY = {"div": np.divide, "max": np.maximum, "min": np.minimum}  # the others have their names in `operator`


def aliased(desc: dnn.PrimitiveDesc, operands: Operands, in_place: str | None) -> Operands:
    """Return the operands with the main output passed as the input `in_place` too, if one is named."""
    return {**operands, in_place: operands[desc.resolved.problem.output.name]} if in_place else operands


def _adds_to_its_output(desc: dnn.PrimitiveDesc) -> bool:
    return any(isinstance(op, dnn.Sum) for op in desc.attr.post_ops)


def repeats_leave_the_same(desc: dnn.PrimitiveDesc) -> bool:
    """Return whether any number of runs leave the bytes of one. A `Sum` adds up, and gaps keep what they held."""
    outputs = [argument.desc for argument in desc.resolved.arguments.values() if argument.is_output]
    return not _adds_to_its_output(desc) and all(output.tag for output in outputs)


def run_once(stream: dnn.Stream, desc: dnn.PrimitiveDesc, operands: Operands, in_place: str | None) -> Operands:
    """Return the outputs of one run. They are new memories, which start as NaN unless the primitive reads them."""
    arguments = desc.resolved.arguments.items()
    outputs = {name: dnn.Memory(argument.desc, stream.engine) for name, argument in arguments if argument.is_output}
    main = desc.resolved.problem.output.name
    with on_stream(stream):
        for name, memory in outputs.items():
            if name == main and in_place:
                memory.write(operands[in_place], stream)
            elif name == main and _adds_to_its_output(desc):
                memory.buffer[:] = operands[name].buffer
            else:
                memory.buffer.view("uint8").fill(_POISON)
    dnn.Primitive(desc).execute(stream, **aliased(desc, {**operands, **outputs}, in_place))
    stream.wait()
    return {name: memory for name, memory in outputs.items() if name != "scratchpad"}


def same_bits(stream: dnn.Stream, outputs: Operands, others: Operands) -> bool:
    """Return whether each of `outputs` equals its namesake."""
    with on_stream(stream):
        return all((outputs[name].buffer.view("uint8") == others[name].buffer.view("uint8")).all() for name in outputs)


def tolerance_of(operation: Operation, settings: Settings) -> float:
    """Return the largest error of a right result on random data. Integers are scaled in f32."""
    if operation.is_copy:
        return 1e-6  # f64 may be rounded twice on its way to 16 bits
    names = [*settings.types, *["tf32"] * settings.allows_tf32, *["f32"] * bool(settings.attributes)]
    return max(_TOLERANCES.get(name, _TOLERANCES["f32"]) for name in names)


@np.errstate(all="ignore")
def error(desc: dnn.PrimitiveDesc, operands: Operands, outputs: Operands, tolerance: float) -> float:
    """Return the largest error of `outputs` beyond the rounding to their type. `operands` are as the run found them.

    A post-op may jump, or magnify an error, so any result that follows from a nearly right sum counts as right.
    """
    values = {name: _logical(memory) for name, memory in operands.items() if name != "scratchpad"}
    errors = []
    for name, raw in operations()[desc.kind].reference(desc, values).items():
        allowed = [raw]
        if name == desc.resolved.problem.output.name:
            if desc.attr.post_ops:
                margin = tolerance / 4 * (np.abs(raw) + _typical(raw, outputs[name].desc.dtype))
                allowed += [raw - margin, raw + margin]
            allowed = [_finished(desc, each, name, values, operands) for each in allowed]
        errors.append(_excess(outputs[name], np.stack(allowed)))
    return float(np.max(errors))


def _stored(memory: dnn.Memory, dtype: dnn.DataType | None = None) -> Array:
    """Return the elements as f64, with their padding."""
    flat, desc = memory.buffer.view("uint8"), memory.desc
    flat = (flat if isinstance(flat, np.ndarray) else flat.get()).view((dtype or desc.dtype).numpy)
    return np.asarray(flat[desc.offset0 + offsets(desc, desc.padded_dims)], np.float64)


def _logical(memory: dnn.Memory, dtype: dnn.DataType | None = None) -> Array:
    return _stored(memory, dtype)[tuple(map(slice, memory.desc.dims))]


def _finished(desc: dnn.PrimitiveDesc, x: Array, name: str, values: Values, operands: Operands) -> Array:
    """Apply the post-ops, the scale and the zero point to the values `x` of the main output."""
    for index, op in enumerate(desc.attr.post_ops):
        if isinstance(op, dnn.Eltwise):
            x = _ELTWISE[op.algorithm.short](x, op.alpha, op.beta)
        elif isinstance(op, dnn.Binary):
            function = _BINARY.get(op.algorithm.short) or getattr(operator, op.algorithm.short)
            x = 1.0 * function(x, values[f"post_op_{index}"])
        elif isinstance(op, dnn.Prelu):
            x = np.where(x > 0, x, x * values[f"post_op_{index}"])
        elif op.scale:
            x = x + op.scale * (_logical(operands[name], op.dtype) - op.zero_point)
    scale, zero_point = quantization(desc, values, name, x.shape)
    return np.asarray(x / scale + zero_point)


def _typical(values: Array, dtype: dnn.DataType) -> float:
    """Return the mean magnitude, without what lies at the end of the range, as the maximum of an empty window does."""
    magnitudes = np.abs(values)
    ordinary = magnitudes[magnitudes < (np.inf if dtype.itemsize == 1 else min(dtype.limits[1], 1e38))]
    return float(ordinary.mean()) if ordinary.any() else 1.0


def _excess(output: dnn.Memory, allowed: Array) -> float:
    """Return the worst distance from the allowed values, less its rounding, over its magnitude plus the mean one."""
    dtype, stored = output.desc.dtype, _stored(output)
    found = stored[tuple(map(slice, output.desc.dims))]
    if np.count_nonzero(stored) != np.count_nonzero(found):  # padding must be zero
        return math.inf
    low, high = dtype.limits
    if dtype == dnn.DataType.bool:
        allowed = 1.0 * (allowed != 0)
    # Where the exact result is NaN or out of range, a type may hold NaN, an infinity or its limit.
    is_free = np.isnan(allowed).any(0) | (~np.isfinite(found) & (np.abs(allowed).max(0) >= min(high, 3.4e38)))
    typical, allowed = _typical(allowed[0].clip(low, high), dtype), allowed.clip(low, high)
    nearest = found.clip(allowed.min(0), allowed.max(0))
    rounding: Any = 0.5
    if not dtype.is_integral:
        info = float_info(dtype.numpy)
        rounding = np.abs(nearest).clip(min=float(info.smallest_normal)) * float(info.eps) / 2
    excess = (np.abs(found - nearest) - rounding).clip(min=0) / (np.abs(nearest) + typical)
    return float(np.where(is_free, 0, excess).max())
