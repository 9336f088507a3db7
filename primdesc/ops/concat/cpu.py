"""Concat in NumPy."""

from primdesc.cpu.chunks import boxes, elementwise_shape
from primdesc.cpu.expression import Evaluator
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View, convert
from primdesc.ir.backend import Arguments
from primdesc.ops.concat.problem import ConcatProblem


def _run(problem: ConcatProblem, arguments: Arguments) -> None:
    output, axis = View(problem.output, arguments), problem.axis
    for start, copy in problem.slices():
        source, scale = View(copy.input, arguments), Evaluator(copy.expression, arguments)
        for box in boxes(copy.input.dims, elementwise_shape(copy.output)):
            if copy.keeps_bits:
                values = source.read(box, copy.input.dtype.numpy)
            else:
                values = convert(scale(source.read(box, copy.math.numpy), box), copy.output.dtype, saturate_fp8=False)
            shifted = range(start + box[axis].start, start + box[axis].stop)
            output.write((*box[:axis], shifted, *box[axis + 1 :]), values)
    output.clear_padding()


IMPLEMENTATIONS = in_numpy(_run, "NumPy copies between strided views, a chunk at a time")
