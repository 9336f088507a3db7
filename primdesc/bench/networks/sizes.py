"""The built-in networks, and the inputs that each is timed on."""

from typing import NamedTuple

from primdesc.ir.tensor import Ints


class Size(NamedTuple):
    """The shape of one input, and a batch that fills a large GPU."""

    shape: Ints
    batch: int = 128


_IMAGENET = Size((3, 224, 224))

NETWORKS = {
    "resnet50": _IMAGENET,
    "mobilenetv2_100": _IMAGENET,
    "efficientnet_b0": _IMAGENET,
    "regnety_016": _IMAGENET,
    "convnext_tiny": _IMAGENET,
    "cs3darknet_m": Size((3, 640, 640), 16),  # the backbone of a YOLO detector: SiLU, splits and concatenations
    "unet3d": Size((1, 128, 128, 128), 2),
    "vae_decoder": Size((4, 64, 64), 4),
    "vit_small_patch16_224": _IMAGENET,
}
