"""A shuffle in NumPy."""

import numpy as np

from primdesc.cpu.chunks import boxes, elementwise_shape
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View, convert
from primdesc.ir.backend import Arguments
from primdesc.ops.shuffle.problem import ShuffleProblem


def _run(problem: ShuffleProblem, arguments: Arguments) -> None:
    source, output = View(problem.input, arguments), View(problem.output, arguments)
    for box in boxes(problem.output.dims, elementwise_shape(problem.output)):
        index = list(np.ix_(*box))
        member, group = np.divmod(index[problem.axis], problem.groups)
        index[problem.axis] = group * problem.group_size + member
        if problem.keeps_bits:
            values = source.gather(index, problem.input.dtype.numpy)
        else:
            values = convert(source.gather(index, problem.math.numpy), problem.output.dtype, saturate_fp8=False)
        output.write(box, values)
    output.clear_padding()


IMPLEMENTATIONS = in_numpy(_run, "NumPy gathers, a chunk at a time")
