"""oneDNN's descriptor-and-primitive model for Python, on GPU kernels of its own."""

import importlib
from typing import TYPE_CHECKING

from primdesc import layouts
from primdesc.base.dtypes import DataType
from primdesc.base.enums import (
    Algorithm,
    ConvolutionMode,
    EngineKind,
    FpMathMode,
    PaddingMode,
    PrimitiveKind,
    PropKind,
    ScratchpadMode,
)
from primdesc.base.errors import DeviceError, Error, InvalidArgumentError, OutOfMemoryError, UnimplementedError
from primdesc.base.version import __version__ as __version__
from primdesc.core.attributes import Attr, Binary, Eltwise, Prelu, Sum
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.core.primitive import Primitive
from primdesc.core.verbose import set_verbose
from primdesc.cuda.jit.cache import kernel_cache_info
from primdesc.engine.engine import Engine, Graph, Stream
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory
from primdesc.ops.attention.desc import AttentionDesc
from primdesc.ops.concat.desc import ConcatDesc
from primdesc.ops.convolution.desc import (
    ConvolutionBackwardDataDesc,
    ConvolutionBackwardWeightsDesc,
    ConvolutionForwardDesc,
    DeconvolutionBackwardDataDesc,
    DeconvolutionBackwardWeightsDesc,
    DeconvolutionForwardDesc,
)
from primdesc.ops.convolution.rules import ConvolutionGeometry
from primdesc.ops.elementwise.desc import BinaryDesc, EltwiseBackwardDesc, EltwiseForwardDesc, SumDesc
from primdesc.ops.indexing.desc import GatherDesc, PadDesc
from primdesc.ops.inner_product.desc import (
    InnerProductBackwardDataDesc,
    InnerProductBackwardWeightsDesc,
    InnerProductForwardDesc,
)
from primdesc.ops.lrn.desc import LrnBackwardDesc, LrnForwardDesc
from primdesc.ops.matmul.desc import MatmulDesc
from primdesc.ops.normalization.desc import (
    BatchNormalizationBackwardDesc,
    BatchNormalizationForwardDesc,
    GroupNormalizationBackwardDesc,
    GroupNormalizationForwardDesc,
    LayerNormalizationBackwardDesc,
    LayerNormalizationForwardDesc,
)
from primdesc.ops.pooling.desc import PoolingBackwardDesc, PoolingForwardDesc, PoolingGeometry
from primdesc.ops.prelu.desc import PreluBackwardDesc, PreluForwardDesc
from primdesc.ops.reduction.desc import ReductionDesc
from primdesc.ops.reorder.copying import reorder
from primdesc.ops.reorder.desc import ReorderDesc
from primdesc.ops.resampling.desc import ResamplingBackwardDesc, ResamplingForwardDesc
from primdesc.ops.shuffle.desc import ShuffleBackwardDesc, ShuffleForwardDesc
from primdesc.ops.softmax.desc import SoftmaxBackwardDesc, SoftmaxForwardDesc

if TYPE_CHECKING:
    from primdesc.core.tuning import tune
    from primdesc.network.compiled import compile
    from primdesc.network.desc import NetworkDesc
    from primdesc.network.graph import Network
    from primdesc.network.tracing import constant, trace

__all__ = [
    "Algorithm",
    "AttentionDesc",
    "Attr",
    "BatchNormalizationBackwardDesc",
    "BatchNormalizationForwardDesc",
    "Binary",
    "BinaryDesc",
    "ConcatDesc",
    "ConvolutionBackwardDataDesc",
    "ConvolutionBackwardWeightsDesc",
    "ConvolutionForwardDesc",
    "ConvolutionGeometry",
    "ConvolutionMode",
    "DataType",
    "DeconvolutionBackwardDataDesc",
    "DeconvolutionBackwardWeightsDesc",
    "DeconvolutionForwardDesc",
    "DeviceError",
    "Eltwise",
    "EltwiseBackwardDesc",
    "EltwiseForwardDesc",
    "Engine",
    "EngineKind",
    "Error",
    "FpMathMode",
    "GatherDesc",
    "Graph",
    "GroupNormalizationBackwardDesc",
    "GroupNormalizationForwardDesc",
    "InnerProductBackwardDataDesc",
    "InnerProductBackwardWeightsDesc",
    "InnerProductForwardDesc",
    "InvalidArgumentError",
    "LayerNormalizationBackwardDesc",
    "LayerNormalizationForwardDesc",
    "LrnBackwardDesc",
    "LrnForwardDesc",
    "MatmulDesc",
    "Memory",
    "MemoryDesc",
    "Network",
    "NetworkDesc",
    "OutOfMemoryError",
    "PadDesc",
    "PaddingMode",
    "PoolingBackwardDesc",
    "PoolingForwardDesc",
    "PoolingGeometry",
    "Prelu",
    "PreluBackwardDesc",
    "PreluForwardDesc",
    "Primitive",
    "PrimitiveDesc",
    "PrimitiveKind",
    "PropKind",
    "ReductionDesc",
    "ReorderDesc",
    "ResamplingBackwardDesc",
    "ResamplingForwardDesc",
    "ScratchpadMode",
    "ShuffleBackwardDesc",
    "ShuffleForwardDesc",
    "SoftmaxBackwardDesc",
    "SoftmaxForwardDesc",
    "Stream",
    "Sum",
    "SumDesc",
    "UnimplementedError",
    "compile",
    "constant",
    "kernel_cache_info",
    "layouts",
    "reorder",
    "set_verbose",
    "trace",
    "tune",
]

_LAZY = {
    "Network": "network.graph",
    "NetworkDesc": "network.desc",
    "compile": "network.compiled",
    "constant": "network.tracing",
    "trace": "network.tracing",
    "tune": "core.tuning",
}


if not TYPE_CHECKING:  # where it would make every misspelt name pass

    def __getattr__(name):
        """Import the front ends, networks and `tune` on first use, so that `import primdesc` stays quick."""
        if name in ("functional", "onnx", "torch"):
            return importlib.import_module(f"primdesc.{name}")
        if name in _LAZY:
            return getattr(importlib.import_module(f"primdesc.{_LAZY[name]}"), name)
        raise AttributeError(f"module 'primdesc' has no attribute {name!r}")
