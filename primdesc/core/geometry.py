# TRANSITIONAL: this whole file. Use ir.geometry, ops.convolution.geometry and the methods of ir.window.Window.
from primdesc.ir.geometry import Padding as Padding
from primdesc.ir.geometry import PerAxis as PerAxis
from primdesc.ir.tensor import Ints
from primdesc.ir.window import Window
from primdesc.ops.convolution.geometry import ConvolutionGeometry as ConvolutionGeometry
from primdesc.ops.convolution.geometry import transposed_sizes as transposed_sizes
from primdesc.ops.pooling.geometry import PoolingGeometry as PoolingGeometry


def output_sizes(sizes: Ints, window: Window) -> Ints:
    return window.output_sizes(sizes)


def check_window_fits(sizes: Ints, window: Window, outputs: Ints, dst_given: bool) -> None:
    window.check_fits(sizes, outputs, dst_given)
