"""What a kernel needs to undo a NaN that its own zeros made: see kernels/conv/repair.cuh and repair_weights.cuh."""

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ops.convolution.cuda.groups import conv_filter
from primdesc.ops.convolution.problem import ConvProblem


def repair_params(conv: ConvProblem) -> dict[str, Field]:
    """Return the members of `Params` from which a kernel can redo a sum. Their types are in conv/filter.cuh."""
    backward = conv.direction == "backward_data"
    dilated = conv.direction != "backward_weights" and max(conv.window.dilations) > 1
    ctype = f"PassWindow<{str(backward).lower()}, {str(dilated).lower()}, Border::{conv.border}>"
    window = fields.window(conv.window, conv.src, conv.dst)._replace(ctype=ctype)
    params = {"window": window, "filter": conv_filter(conv)}
    if conv.direction != "backward_weights":
        return params | {"input_tensor": fields.tensor(conv.input), "weights": fields.tensor(conv.weights)}
    tensors = {"src_tensor": fields.tensor(conv.src), "dst_tensor": fields.tensor(conv.dst)}
    return params | tensors | {"image_count": fields.s32(conv.src.dims[0])}
