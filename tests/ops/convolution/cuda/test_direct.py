"""The gradient of a bias in cuda:direct, which is the wgrad of a src of ones."""

import pytest

import primdesc as dnn
from tests.cases import Case


@pytest.mark.parametrize(
    ("family", "images", "outputs", "bias_tag", "keywords"),
    [
        ("Convolution", 2, 4, "a", {"mode": "convolution"}),
        ("Convolution", 2, 4, "A8a", {}),
        ("Convolution", 0, 4, "a", {}),
        ("Deconvolution", 2, 8, "a", {}),
    ],
    ids=["flipped", "partly_filled_block", "no_images", "deconvolution"],
)
def test_diff_bias_is_the_sum_of_diff_dst(device, family, images, outputs, bias_tag, keywords):
    case = Case(
        f"{family}BackwardWeights",
        src=dnn.MemoryDesc((images, 3, 6, 6), "f32", "nchw"),
        diff_weights=dnn.MemoryDesc((5, 3, 3, 3), "f32", "oihw"),
        diff_bias=dnn.MemoryDesc((5,), "f32", bias_tag),
        diff_dst=dnn.MemoryDesc((images, 5, outputs, outputs), "f32", "nhwc"),
        **keywords,
    )
    case.check(device, impl="cuda:direct")
