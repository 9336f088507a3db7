"""Runs that show whether a primitive writes all of its outputs, and the same bits each time."""

import primdesc as dnn
from primdesc.core.operands import Operands, on_stream

# The input that each output of a softmax replaces.
_IN_PLACE = {"dst": "src", "diff_src": "diff_dst"}
_POISON = 0xFF  # NaN in every float type


def in_place(desc: dnn.PrimitiveDesc, operands: Operands) -> Operands:
    """The operands with a softmax's output as its input too."""
    output = "dst" if desc.diff_src_desc.is_zero else "diff_src"
    return {**operands, _IN_PLACE[output]: operands[output]}


def _adds_to_its_output(desc: dnn.PrimitiveDesc) -> bool:
    return any(isinstance(op, dnn.Sum) for op in desc.attr.post_ops)


def repeats_leave_the_same(desc: dnn.PrimitiveDesc) -> bool:
    """Whether any number of runs leave the bytes of one. A `Sum` adds up, and gaps keep what they held."""
    outputs = [argument.desc for argument in desc.resolved.arguments.values() if argument.is_output]
    return not _adds_to_its_output(desc) and all(output.tag for output in outputs)


def run_once(stream: dnn.Stream, desc: dnn.PrimitiveDesc, operands: Operands, inplace: bool) -> Operands:
    """The outputs of one run. They are new memories, which start as NaN unless the primitive reads them."""
    written = [name for name, argument in desc.resolved.arguments.items() if argument.is_output]
    outputs = {name: dnn.Memory(desc.arg_desc(name), stream.engine) for name in written}
    with on_stream(stream):
        for name, memory in outputs.items():
            if inplace and name in _IN_PLACE:
                memory.write(operands[_IN_PLACE[name]], stream)
            elif name in _IN_PLACE and _adds_to_its_output(desc):
                memory.buffer[:] = operands[name].buffer
            else:
                memory.buffer.view("uint8").fill(_POISON)
    arguments = {**operands, **outputs}
    dnn.Primitive(desc).execute(stream, **(in_place(desc, arguments) if inplace else arguments))
    stream.wait()
    return {name: memory for name, memory in outputs.items() if name != "scratchpad"}


def same_bits(stream: dnn.Stream, outputs: Operands, others: Operands) -> bool:
    """Whether each of `outputs` equals its namesake."""
    with on_stream(stream):
        return all(
            bool((memory.buffer.view("uint8") == others[name].buffer.view("uint8")).all())
            for name, memory in outputs.items()
        )
