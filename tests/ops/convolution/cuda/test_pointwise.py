"""cuda:pointwise, exactly against the oracle."""

import numpy as np
import pytest

import primdesc as dnn
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.ops.convolution.cuda.problems import EPILOGUES, backward_data, conv

IMPL = "cuda:pointwise"


@pytest.mark.parametrize(
    "case",
    [
        conv((3, 16, 23, 29), 96, 1),
        conv((1, 144, 17, 19), 24, 1, weights_tag="abx", **EPILOGUES["residual"]),
        conv((2, 58, 13, 14), 58, 1, **EPILOGUES["bf16"]),
        conv((3, 7, 401), 33, 1, **EPILOGUES["two_residuals"]),
        backward_data(conv((2, 12, 5, 7, 9), 40, 1)),
    ],
    ids=["expand", "project", "even", "odd", "backward_data"],
)
def test_channel_counts(device, case):
    case.check(device, impl=IMPL)


@pytest.mark.parametrize("epilogue", ["none", "residual", "per_image", "gelu"])
def test_warps_that_take_several_strips(gpu, epilogue):
    conv((7, 24, 141, 143), 40, 1, **EPILOGUES[epilogue]).check(gpu, impl=IMPL)


def test_channel_slices_are_read_and_written_where_they_lie(device):
    src = dnn.MemoryDesc((2, 64, 9, 11), "f16", "nhwc").submemory((2, 20, 9, 11), (0, 16, 0, 0))
    dst = dnn.MemoryDesc((2, 96, 9, 11), "f16", "nhwc").submemory((2, 36, 9, 11), (0, 24, 0, 0))
    case = conv(src.dims, 36, 1, **EPILOGUES["residual"]).but(src=src, dst=dst)
    assert case.desc(device, impl=IMPL).query("memory_consumption") == 0
    inputs = case.inputs(case.desc(device, impl=IMPL))
    inputs["src"] = np.array(inputs["src"])
    inputs["src"][1, 0, 2, 3] = np.nan
    assert np.isnan(case.check(device, impl=IMPL, inputs=inputs)["dst"]).sum() == 36


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (conv((2, 16, 9, 9), 16, 1, strides=2), "unstrided"),
        (conv((2, 512, 9, 9), 16, 1), "256 a side"),
        (conv((2, 16, 9, 9), 16, 1, **EPILOGUES["long_chain"]), "too costly"),
    ],
)
def test_refusals(case, reason):
    with pytest.raises(dnn.UnimplementedError, match=reason):
        case.desc(planning_engine(H200), impl=IMPL)


@pytest.mark.parametrize(
    ("gpu_info", "inputs", "outputs", "epilogue"),
    [(H200, 32, 16, "residual"), (A100, 256, 64, "per_image"), (H200, 63, 117, "swish")],
)
def test_it_compiles_cleanly(gpu_info, inputs, outputs, epilogue):
    case = conv((8, inputs, 56, 56), outputs, 1, **EPILOGUES[epilogue])
    assert_compiles_cleanly(case.desc(planning_engine(gpu_info), impl=IMPL))
