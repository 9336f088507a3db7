"""PaddlePaddle's cuDNN descriptor cases: what is stated can be read back."""

import numpy as np

import primdesc as dnn
from tests import harness
from tests.conformance.data import each_case

FILE = "cases/descriptors.json"


def assert_window(geometry, expect):
    assert geometry.spatial_ndims == expect["spatial_ndims"]
    assert geometry.strides == tuple(expect["strides"])
    assert geometry.padding == tuple((pad, pad) for pad in expect["pads"])


@each_case(FILE, lambda case: case["kind"] in ("tensor", "filter"))
def test_memory(case):
    given, want = case["given"], case["expect"] | case["implied"]
    desc = dnn.MemoryDesc(given["dims"], given["dtype"], want.get("tag", given["layout"]))
    assert (desc.ndims, list(desc.dims), list(desc.strides)) == (want["ndims"], want["dims"], want["strides"])
    assert desc.dtype == want["dtype"]
    assert desc.tag == "abcd"[: desc.ndims]


@each_case(FILE, lambda case: case["kind"] == "convolution")
def test_convolution(case):
    given, expect = case["given"], case["expect"]
    geometry = dnn.ConvolutionGeometry(given["strides"], given["pads"], given["dilations"])
    assert_window(geometry, expect)
    assert (geometry.dilation, geometry.mode) == (tuple(expect["dilations"]), expect["mode"])


@each_case(FILE, lambda case: case["kind"] == "pooling")
def test_pooling(engine, case):
    given, expect = case["given"], case["expect"]
    geometry = dnn.PoolingGeometry(f"pooling_{given['mode']}", given["kernel"], given["strides"], given["pads"])
    assert_window(geometry, expect)
    assert (geometry.kernel, geometry.algorithm) == (tuple(expect["kernel"]), f"pooling_{expect['mode']}")

    desc = dnn.PoolingForwardDesc(engine, src=dnn.MemoryDesc((1, 1, 1, 1, 1), "f32"), geometry=geometry)
    assert np.isnan(harness.run(desc, engine, {"src": np.nan})["dst"]).all() == case["implied"]["propagate_nan"]
