from primdesc.ops.convolution.rules import ConvolutionGeometry as ConvolutionGeometry  # TRANSITIONAL: .rules
