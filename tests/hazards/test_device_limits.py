"""Every plan is within its GPU's limits, whatever the problem's shape. Nothing is allocated or run."""

import math

import numpy as np
import pytest

import primdesc as dnn
from primdesc.core import dispatch
from primdesc.cuda.plan.device import DeviceInfo
from tests.cases import Case
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.host_hopper import assert_the_driver_accepts

SMALL_SHARED_MEMORY = DeviceInfo(sm=89, sm_count=24, shared_bytes=101376)
MAX_BLOCKS, MAX_THREADS, MAX_PARAMS_BYTES = 2**31 - 1, 1024, 32764
MAX_ELEMENTS = 2**37  # more than a GPU holds
LONG = (65_536, 70_001, 2**24 + 8, 2**31 - 8, 2**31 + 64, 2**32 + 64)


def assert_within_limits(case, device):
    engine = planning_engine(device)
    for choice in dispatch.answers(engine.backend, case.desc(engine).resolved.problem):
        plan = getattr(choice, "plan", None)
        while plan:
            for launch in plan.launches:
                what = f"{launch.path} of {choice.variant} on sm_{device.sm} for {case}"
                assert 0 < launch.blocks <= MAX_BLOCKS, what
                assert 0 < launch.threads <= MAX_THREADS, what
                assert launch.shared_bytes <= device.shared_bytes, what
                assert launch.offsets[1] <= MAX_PARAMS_BYTES, what
                for member in launch.params.values():
                    if member.tensor_map:
                        assert_the_driver_accepts(member.tensor_map)
                        assert max(member.tensor_map.dims) <= 2**31, what  # TMA's coordinates are s32
            plan = plan.fallback


def extreme_problem(rng):
    """One or two axes are very long."""

    def pick(*options):
        return options[rng.integers(len(options))]

    dims = [MAX_ELEMENTS + 1]
    while math.prod(dims) > MAX_ELEMENTS:
        dims = [pick(1, 2), pick(1, 3, 8, 64), *(pick(3, 8, 56) for _ in range(pick(1, 2, 2, 3)))]
        for axis in rng.integers(len(dims), size=pick(1, 1, 2)):
            dims[axis] = pick(*LONG)
    dtype, tag = pick("f16", "f16", "f32"), pick("abx", "axb")
    x, taps = dnn.MemoryDesc(dims, dtype, tag), pick(1, 3, 3, 7)
    window = {"strides": pick(1, 1, 2), "padding": taps // 2}
    sizes = [(size - 1) // window["strides"] + 1 for size in dims[2:]]
    groups, channels = pick((dims[1], dims[1]), (1, pick(8, 64)))
    w = dnn.MemoryDesc((channels, dims[1] // groups, *[taps] * len(sizes)), dtype, "any")
    y, pooled = (dnn.MemoryDesc((dims[0], count, *sizes), dtype, tag) for count in (channels, dims[1]))
    pool = Case("PoolingForward", src=x, algorithm=pick("pooling_max", "pooling_avg_exclude_padding"), kernel=taps)
    axis = int(rng.integers(len(dims)))
    return pick(
        Case("ConvolutionForward", src=x, weights=w, dst=y, groups=groups, **window),
        Case("ConvolutionBackwardData", diff_src=x, weights=w, diff_dst=y, groups=groups, **window),
        Case("ConvolutionBackwardWeights", src=x, diff_weights=w, diff_dst=y, groups=groups, **window),
        pick(pool.but(**window), pool.but(kernel=[min(size, 1000) for size in dims[2:]])),
        Case("PoolingBackward", diff_src=x, diff_dst=pooled, hint=pool.but(**window)),
        Case("SoftmaxForward", src=x, axis=axis),
        Case("SoftmaxBackward", diff_src=x, diff_dst=x, dst=x, axis=axis),
        Case("Reorder", src=x, dst=dnn.MemoryDesc(dims, pick("f16", "u8"), pick("abx", "axb", "aBx8b"))),
    )


@pytest.mark.parametrize("seed", range(60))
def test_very_long_axes(seed):
    assert_within_limits(extreme_problem(np.random.default_rng(seed)), (H200, A100, SMALL_SHARED_MEMORY)[seed % 3])


def test_the_longest_chain_of_post_ops_fits_a_kernels_parameters():
    x, operand = (dnn.MemoryDesc((2,) * 12, "f32", tag) for tag in (None, "ABCDefghijkl2a2b2c2d"))
    assert_within_limits(Case("SoftmaxForward", src=x, post_ops=[dnn.Binary("add", operand)] * 32), H200)
