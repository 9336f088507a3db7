"""Runs that show whether a primitive writes all of its outputs, and the same bits each time."""

import primdesc as dnn
from primdesc.core.operands import Operands, on_stream

_POISON = 0xFF  # NaN in every float type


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
    written = [name for name, argument in desc.resolved.arguments.items() if argument.is_output]
    outputs = {name: dnn.Memory(desc.arg_desc(name), stream.engine) for name in written}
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
        return all(
            bool((memory.buffer.view("uint8") == others[name].buffer.view("uint8")).all())
            for name, memory in outputs.items()
        )
