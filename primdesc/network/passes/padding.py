"""A pad of the spatial axes becomes the padding of the convolution that reads it."""

from primdesc.network.graph import Network, Node
from primdesc.network.primitives import with_open_layouts
from primdesc.ops.convolution.rules import ConvolutionGeometry
from primdesc.ops.indexing.desc import as_padding


def absorbed(network: Network) -> Network:
    """Return a network in which no convolution reads a pad whose work it can do itself."""
    return network.rewritten(_absorbed)


def _absorbed(node: Node) -> Node | None:
    if node.op != "convolution" or (pad := node.inputs["src"]).op != "pad" or pad.src.dtype != pad.dtype:
        return None
    if "src_zero_point" in node.inputs:  # its own padding stands for the zero point, and not for 0
        return None
    batch, channels, *amounts = as_padding(pad.parameters["padding"], len(pad.shape))
    if any(batch + channels) or min(map(min, amounts)) < 0 or pad.parameters.get("value") or not pad.src.size:
        return None
    conv, mode = with_open_layouts(node), str(pad.parameters.get("mode", "constant")).replace("constant", "zeros")
    own = list(zip(conv.query("padding_l"), conv.query("padding_r"), strict=True))
    if any(map(any, own)) and not (mode == conv.query("padding_mode") == "zeros" and min(map(min, own)) >= 0):
        return None
    padding = [(before + more[0], after + more[1]) for (before, after), more in zip(own, amounts, strict=True)]
    geometry = ConvolutionGeometry(conv.geometry.strides, padding, conv.geometry.dilation, conv.geometry.mode)
    kept = {name: node.parameters[name] for name in ("groups", "prop_kind", "attr") if name in node.parameters}
    return node.but(
        inputs={**node.inputs, "src": pad.src}, parameters={**kept, "geometry": geometry, "padding_mode": mode}
    )
