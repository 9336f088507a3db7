"""Inner product on the GPU, by convolution's planners."""

from primdesc.ops.convolution import cuda
from primdesc.ops.convolution.products import PRODUCT_IMPLEMENTATIONS

IMPLEMENTATIONS = tuple(each for each in cuda.IMPLEMENTATIONS if each.name in PRODUCT_IMPLEMENTATIONS)
