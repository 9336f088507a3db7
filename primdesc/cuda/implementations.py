"""The GPU's implementations for each kind of problem, fastest first. The last of each list takes every problem."""

from primdesc.backend import Implementation
from primdesc.cuda import direct
from primdesc.cuda.conv import stem, wgmma
from primdesc.cuda.reorder import tiled as tiled_reorder
from primdesc.problems import ConvProblem, PoolingProblem, ReorderProblem, SoftmaxProblem

IMPLEMENTATIONS: dict[type, tuple[Implementation, ...]] = {
    ConvProblem: (
        Implementation("cuda:wgmma_stem", stem.plans),
        Implementation("cuda:wgmma", wgmma.plans),
        Implementation("cuda:direct", direct.convolution),
    ),
    PoolingProblem: (Implementation("cuda:direct", direct.pooling),),
    SoftmaxProblem: (Implementation("cuda:direct", direct.softmax),),
    ReorderProblem: (
        Implementation("cuda:tiled", tiled_reorder.plans),
        Implementation("cuda:direct", direct.reorder),
    ),
}
