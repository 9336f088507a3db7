"""cuda:resident and cuda:two_pass at the edges of their tiles. The host runs a few kernels, and a GPU many."""

import numpy as np
import pytest

import primdesc as dnn
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine
from tests.ops.normalization.test_results import AFFINE, check_both_passes, describe, run

RMS = "rms_norm", "use_scale"


def check(engine, impl, kind, dims, dtype, tag, flags=AFFINE, **parameters):
    tensor = dnn.MemoryDesc(dims, dtype, tag)
    check_both_passes(engine, kind, tensor, tensor, flags, True, impl, **parameters)


def test_ragged_rows_go_round_the_ring(device):
    check(device, "cuda:resident", "Layer", (333, 197), "f16", "ab")


def test_groups_that_vectors_straddle(device):
    check(device, "cuda:two_pass", "Group", (2, 40, 33), "f16", "acb", ("use_scale",), groups=4)


def test_with_given_statistics_the_sums_write_diff_src(device):
    check(device, "cuda:two_pass", "Batch", (3, 5, 49), "f16", "abc", (*AFFINE, "use_global_stats"))


@pytest.mark.parametrize("flags", [AFFINE, RMS])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("width", [8, 96, 100, 197, 768, 1032, 4099, 16384])
def test_rows_of_each_width_stay_on_chip(hopper, width, dtype, flags):
    check(hopper, "cuda:resident", "Layer", (2**20 // width + 1, width), dtype, "ab", flags)


@pytest.mark.parametrize(
    ("kind", "dims", "dtype", "tag", "flags", "parameters"),
    [
        ("Batch", (33, 24, 901), "f16", "acb", AFFINE, {}),
        ("Batch", (64, 256, 600), "f16", "acb", AFFINE, {}),
        ("Batch", (33, 24, 49), "bf16", "abc", AFFINE, {}),
        ("Batch", (5, 3, 9001), "f32", "abc", AFFINE, {}),
        ("Batch", (9, 32, 50), "f16", "aBc16b", (*AFFINE, "use_global_stats"), {}),
        ("Batch", (9, 32, 50), "f32", "acb", (*AFFINE, "fuse_norm_add_relu"), {}),
        ("Group", (3, 128, 4099), "f16", "acb", AFFINE, {"groups": 32}),
        ("Group", (1, 2, 1267), "bf16", "acb", (*AFFINE, "use_global_stats"), {"groups": 1}),
        ("Group", (3, 64, 49), "f64", "abc", AFFINE, {"groups": 4}),
        ("Group", (2, 32, 30000), "bf16", "acb", AFFINE, {"groups": 32}),
        ("Layer", (7, 5, 4099), "f32", "abc", AFFINE, {"axis": 1}),
        ("Layer", (3, 200, 96), "f16", "acb", RMS, {}),
    ],
)
def test_two_passes(gpu, kind, dims, dtype, tag, flags, parameters):
    check(gpu, "cuda:two_pass", kind, dims, dtype, tag, flags, **parameters)


@pytest.mark.parametrize("impl", ["cuda:resident", "cuda:two_pass"])
def test_a_constant_row_gives_zeros_and_an_outlier_spoils_nothing(device, impl):
    x = np.float32(30000 + np.random.default_rng(0).standard_normal((3, 3000)))
    x[0], x[1, 0] = 1000.1, 0
    desc = describe("Layer", device, src=dnn.MemoryDesc(x.shape, "f32"), impl=impl)
    got = run(desc, {"src": x})
    assert not got["dst"][0].any()
    np.testing.assert_allclose(got["variance"], x.var(1, np.float64), rtol=2e-5, atol=1e-12)


def test_the_widest_backward_pass_fits_its_registers():
    src = dnn.MemoryDesc((4096, 16384), "f16")
    desc = describe("Layer", planning_engine(H200), "Backward", src=src, diff_dst=src, flags=AFFINE)
    assert desc.query("impl_info") == "cuda:resident"
    assert_compiles_cleanly(desc)


@pytest.mark.parametrize(
    ("kind", "batch", "flags", "passes"),
    [("Batch", 128, (), 3), ("Batch", 8, (), 2), ("Batch", 128, "use_global_stats", 2), ("Layer", 128, (), 2)],
)
def test_bytes_count_a_second_read_only_where_one_is_needed(kind, batch, flags, passes):
    src = dnn.MemoryDesc((batch, 256, 3136), "f16")
    desc = describe(kind, planning_engine(H200), src=src, flags=flags, prop_kind="forward_inference")
    assert desc.query("bytes") // src.nbytes == passes
