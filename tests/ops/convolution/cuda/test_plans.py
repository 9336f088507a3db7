"""What the convolution planners decide, for GPUs that need not be here."""

import contextlib
import dataclasses
import itertools
import struct

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench import Settings, describe, parse_layer, read_layers
from primdesc.core import dispatch
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.ir.implementation import Bound, Unsupported
from primdesc.ops.convolution.cuda import gathered, halo, stencil, toeplitz
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from primdesc.ops.convolution.cuda.phases import axis_taps
from primdesc.ops.convolution.cuda.wgmma.im2col import unfolding
from tests import draw
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.host_hopper import assert_the_driver_accepts
from tests.cuda.plans import plan_of
from tests.ops.convolution.cuda import problems
from tests.ops.convolution.cuda.problems import backward_data, backward_weights, conv
from tests.ops.convolution.cuda.random_layers import random_layer

DIRECTIONS = ["FWD_I", "BWD_D", "BWD_WB"]


def dense_layers(*lists):
    return [layer for name in lists for layer in read_layers(name) if layer.groups == 1]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("device", [A100, H200], ids=["sm_80", "sm_90"])
def test_real_layers_run_on_fast_kernels_within_the_limits(device, direction):
    for layer in dense_layers("resnet50", "strided_dgrad", "conv1d", "conv3d", "mobilenet_v2"):
        desc = describe(planning_engine(device), layer, Settings(direction=direction))
        assert desc.query("impl_info") != "cuda:direct", layer
        assert (
            desc.scratchpad_desc.nbytes
            == desc.resolved.choice.plan.scratchpad_bytes
            <= scratchpad_limit(desc.resolved.problem)
        )
        for launch in desc.resolved.choice.plan.launches:
            assert launch.shared_bytes <= device.shared_bytes
            assert launch.offsets[1] <= 4096
            for spec in filter(None, (member.tensor_map for member in launch.params.values())):
                assert_the_driver_accepts(spec)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("channels", ["ic3oc64kh7sh2ph3", "ic64oc64kh3ph1", "ic256oc256kh3ph1", "ic2048oc512kh1"])
def test_one_layer_builds_at_most_eight_kernels_at_100_sizes(channels, fused):
    kernels = set()
    odd_rows = itertools.product([1, 3, 8, 32, 100], range(10, 124, 12))
    even_rows = itertools.product([2, 5, 16, 64, 256], range(4, 124, 12))
    for batch, size in (*odd_rows, *even_rows):
        desc = describe(planning_engine(H200), parse_layer(f"mb{batch}ih{size}{channels}"), Settings(fused=fused))
        kernels |= {launch.kernel for launch in desc.resolved.choice.plan.launches}
    assert 1 <= len(kernels) <= 8


def test_the_grid_follows_the_number_of_sms():
    case = conv((64, 64, 56, 56), 128, 3)
    for count in (78, 114, 132):
        desc = case.desc(planning_engine(dataclasses.replace(H200, sm_count=count)))
        assert desc.resolved.choice.plan.launches[-1].blocks == count


@pytest.mark.parametrize("direction", [lambda case: case, backward_data, backward_weights])
@pytest.mark.parametrize("device", [A100, H200], ids=["sm_80", "sm_90"])
def test_tensors_past_2_to_the_31_elements_stay_on_tensor_cores(device, direction):
    desc = direction(conv((160, 256, 256, 256), 256, 3, padding=1)).desc(planning_engine(device))
    assert desc.query("impl_info") == ("cuda:wgmma" if device is H200 else "cuda:mma")


def test_strict_f32_never_runs_on_tensor_cores():
    case, engine = conv((8, 64, 28, 28), 64, 3, "f32"), planning_engine(H200)
    assert case.desc(engine).implementations() == ["cuda:fma", "cuda:direct"]
    assert "Attr(fpmath='tf32')" in case.desc(engine).explain()
    assert case.but(fpmath="tf32").desc(engine).query("impl_info") == "cuda:wgmma"


@pytest.mark.parametrize(
    ("case", "device", "words"),
    [
        (conv((2, 64, 20, 20), 64, 3), A100, "the device is sm_80"),
        (conv((2, 64, 40, 40), 64, 3, "f32", fpmath="tf32", strides=9), H200, "TMA steps by at most 8"),
        (conv((2, 64, 9, 9), 64, 3, "f32", fpmath="tf32", padding=200), H200, "margins below 128"),
    ],
)
def test_a_refusal_names_the_value_and_the_limit(case, device, words):
    assert words in case.desc(planning_engine(device)).explain()
    with pytest.raises(dnn.UnimplementedError, match=words):
        case.desc(planning_engine(device), impl="cuda:wgmma")


def test_a_plan_that_needs_alignment_has_a_fallback_that_does_not():
    plan = plan_of(conv((2, 64, 20, 20), 64, 3), impl="cuda:wgmma")
    assert ("src", 16) in plan.alignments
    assert all(alignment <= 2 for _, alignment in plan.fallback.alignments)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("seed", range(150))
def test_phases_read_through_a_model_of_tma_give_the_convolution(seed, backward):
    rng = draw.generator("phases", seed)
    kernel, stride, dilation = draw.integers(rng, 1, 6, 3)
    padding = [(int(rng.integers(9)), int(rng.integers(1 - stride, 9)))]
    size = max((kernel - 1) * dilation + 1 - sum(padding[0]), 1) + int(rng.integers(15))
    mode = draw.one_of(rng, ("cross_correlation", "convolution"))
    case = conv((1, 1, size), 1, kernel, "f32", strides=stride, dilation=dilation, padding=padding, mode=mode)
    case = backward_data(case) if backward else case
    desc = case.desc(dnn.Engine("cpu"))
    inputs, problem = case.inputs(desc, seed, bound=9), desc.resolved.problem
    values, weights = inputs[problem.input.name].ravel(), inputs["weights"].ravel()
    (want,) = (output.ravel() for output in case.expected(inputs).values())

    axes = axis_taps(problem)
    lower, upper, step = (numbers[2] for numbers in unfolding(problem.input, axes)[:3])
    bases = range(lower, len(values) + upper, step)  # all that TMA visits before it wraps to the next row
    assert len(bases) == axes[2].grid
    got = np.zeros((len(bases), len(axes[2].runs)))
    for run in axes[2].runs:
        for i, (j, base) in itertools.product(range(run.taps), enumerate(bases)):
            offset = run.first_offset + i * axes[2].offset_step - lower
            assert offset >= 0
            if 0 <= base + offset < len(values):
                got[j, run.phase] += values[base + offset] * weights[run.first_tap + i * axes[2].tap_step]
    np.testing.assert_array_equal(got.ravel()[: len(want)], want)
    assert sum(run.taps for run in axes[2].runs) == kernel  # each tap once: no zero is multiplied


@pytest.mark.parametrize("bits", [32, 64])
def test_divisors_are_exact_up_to_the_largest_signed_number(bits):
    top, rng = 2 ** (bits - 1) - 1, np.random.default_rng(0)
    for value in [1, 2, 3, 7, 641, 2**16, top // 2, top - 1, top, *rng.integers(1, top, 50).tolist()]:
        _, multiplier, shift = struct.unpack("3Q" if bits == 64 else "3I", fields.divisor(value, bits).data)
        for n in (0, value - 1, value, top // value * value - 1, top // value * value, top):
            assert 2 * n * multiplier >> bits + shift == n // value


def test_a_problem_with_too_many_tiles_is_planned_without_them():
    desc = conv((2**30, 64, 1, 1), 2**16, 1).desc(planning_engine(H200))
    assert not {"cuda:wgmma", "cuda:mma"} & set(desc.implementations())
    assert "tiles" in desc.explain()


def test_a_chain_with_blocked_operands_is_compiled_for_one_channel():
    post_ops = [dnn.Binary("add", dnn.MemoryDesc((2, 64, 40, 40), "f32", "nChw8c"))] * 8
    desc = conv((2, 64, 40, 40), 64, 1).but(post_ops=post_ops).desc(planning_engine(H200), impl="cuda:wgmma:64x64p")
    assert desc.resolved.choice.plan.launches[0].config["store_width"] == 1


@pytest.mark.parametrize("fused", [False, True])
def test_wide_layers_that_tma_reads_in_place_stay_on_wgmma(fused):
    for layer in (layer for layer in read_layers("resnet50") if min(layer.in_channels, layer.out_channels) > 96):
        desc = describe(planning_engine(H200), layer, Settings(fused=fused))
        assert desc.query("impl_info") == "cuda:wgmma", layer


@pytest.mark.parametrize("device", [A100, H200], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("seed", range(12))
def test_bounds_hold_and_deferred_fallbacks_need_no_scratchpad(seed, device):
    case = random_layer(draw.generator("bounds", seed), channels=(1, 3, 8, 24, 64))
    problem = case.desc(dnn.Engine("cpu")).resolved.problem
    for planner in halo.plans, gathered.mma_plans, stencil.plans, toeplitz.plans:
        bound = 0
        with contextlib.suppress(Unsupported):
            for answer in planner(problem, device):
                assert answer.microseconds >= bound
                if isinstance(answer, Bound):
                    bound = answer.microseconds
                elif answer.fallback:
                    assert answer.scratchpad_bytes >= answer.fallback.temporary_offsets[1]


@pytest.mark.parametrize("fused", [False, True])
def test_choosing_builds_no_launch_and_lists_no_tiling_of_a_family_that_cannot_win(fused, monkeypatch):
    made = []
    for kind in KernelLaunch, gathered.Planner:
        monkeypatch.setattr(kind, "__init__", lambda self, *_: made.append(self))
    for layer in read_layers("resnet50"):
        describe(planning_engine(H200), layer, Settings(fused=fused))
    assert not made


def test_a_residual_that_the_pointwise_kernel_cannot_prefetch_counts_in_its_estimate():
    def estimate(residual):
        case = conv((64, 32, 56, 56), 32, 1).but(post_ops=[dnn.Binary("add", residual)])
        return plan_of(case, impl="cuda:pointwise").microseconds

    part = dnn.MemoryDesc((64, 96, 56, 56), "f16", "nhwc").submemory((64, 32, 56, 56), (0, 32, 0, 0))
    assert estimate(part) > estimate(part.like())


def test_operands_for_each_channel_do_not_change_the_plan_of_a_single_pixel():
    case, scale = conv((1, 20, 1, 1), 480, 1), dnn.Binary("mul", dnn.MemoryDesc((1, 480, 1, 1), "f32"))
    assert plan_of(case.but(post_ops=[scale, scale])).variant == plan_of(case).variant


@pytest.mark.parametrize("seed", range(24))
def test_the_last_fallback_of_every_plan_takes_any_address(seed):
    depthwise = problems.layer("BackwardWeights", (400, 32, 14, 14), 32, 7, groups=32)  # its second pass stores vectors
    case = random_layer(draw.generator("fallbacks", seed), channels=(1, 3, 8, 24, 64)) if seed else depthwise
    desc = case.desc(planning_engine(H200))
    for answer in dispatch.answers(desc.engine.backend, desc.resolved.problem):
        plan = getattr(answer, "plan", None)
        while plan and plan.fallback:
            plan = plan.fallback
        for name, nbytes in plan.alignments if plan else ():
            assert nbytes <= (16 if name in plan.temporaries else desc.arg_desc(name).dtype.itemsize), answer.variant
