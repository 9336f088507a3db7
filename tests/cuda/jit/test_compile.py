"""NVRTC compiles the direct and the wgmma kernels with no spills. It needs no GPU, and a missing compiler fails."""

import re

import pytest

import primdesc as dnn
from primdesc.cuda.jit.compiler import KERNELS
from tests.cases import Case
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.plans import variants
from tests.ops.convolution.cuda.problems import EPILOGUES, backward_data, backward_weights, conv

GEMM, HALO = "cuda:wgmma", "cuda:halo"
BLOCKED = dnn.MemoryDesc((2, 12, 9, 9), "f16", "nChw8c")
POOLING = Case("PoolingForward", src=BLOCKED, algorithm="pooling_max", kernel=3)
SMALL = conv((2, 12, 9, 9), 20, 3, "f32", padding=2, padding_mode="reflect", bias="f32")
SCALES = {"src": 0, "weights": 1, "dst": 0}


def int8(case):
    return case.but(weights=dnn.MemoryDesc(case.keywords["weights"].dims, "s8", "any"), scales=SCALES)


@pytest.mark.parametrize("device", [A100, H200], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize(
    "case",
    [
        SMALL.but(post_ops=[dnn.Sum(), dnn.Eltwise("gelu_erf")]),
        backward_data(conv((2, 12, 9, 9), 20, 3, "f64", strides=2, padding=2, padding_mode="circular")),
        backward_weights(SMALL),
        POOLING,
        Case("PoolingBackward", diff_src=BLOCKED, diff_dst=BLOCKED.like((2, 12, 3, 3)), hint=POOLING),
        Case("SoftmaxForward", src=BLOCKED, axis=1),
        Case("SoftmaxBackward", diff_src=BLOCKED, diff_dst=BLOCKED, dst=BLOCKED, algorithm="softmax_log"),
        Case("Reorder", src=BLOCKED, dst=dnn.MemoryDesc(BLOCKED.dims, "f8_e4m3"), spatial_remap=range(81)),
    ],
    ids=lambda case: case.name,
)
def test_direct_kernels(case, device):
    assert_compiles_cleanly(case.desc(planning_engine(device), impl="cuda:direct"))


@pytest.mark.parametrize(
    "case",
    [
        conv((1, 256, 14, 14), 256, 3),
        conv((8, 64, 14, 14), 128, 3, **EPILOGUES["residual"]),
        backward_data(conv((8, 256, 28, 28), 64, 3, strides=2, padding=1)),
        backward_weights(conv((8, 64, 6, 14, 14), 128, 3, "bf16", bias="f32")),
        backward_weights(conv((8, 64, 14, 14), 64, 3, bias="f32")),
        int8(conv((8, 64, 14, 14), 256, 1, "u8", bias="f32")),
    ],
    ids=["forward", "fused", "strided_backward_data", "backward_weights_3d", "backward_weights_narrow", "int8"],
)
def test_every_tiling_of_wgmma(case):
    engine = planning_engine(H200)
    for variant in variants(case, engine, GEMM):
        assert_compiles_cleanly(case.desc(engine, impl=variant))


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_every_epilogue_on_the_halo_and_the_largest_tilings(epilogue):
    engine = planning_engine(H200)
    assert_compiles_cleanly(conv((2, 3, 20, 20), 128, 3, **EPILOGUES[epilogue]).desc(engine, impl=HALO))
    case = conv((2, 64, 20, 20), 128, 3, **EPILOGUES[epilogue])
    largest = {f"{GEMM}:128x128p", f"{GEMM}:192x128c"} & set(case.desc(engine).variants())
    for variant in largest or [f"{GEMM}:128x64p"]:
        assert_compiles_cleanly(case.desc(engine, impl=variant))


@pytest.mark.parametrize(
    ("case", "instruction"),
    [
        (conv((2, 64, 900), 64, 3, "bf16", dilation=200), "k16.f32.bf16.bf16"),
        (conv((2, 64, 9, 9), 64, 3, "f32", fpmath="tf32"), "k8.f32.tf32.tf32"),
        (conv((2, 64, 9, 9), 64, 3, "f8_e4m3", dst=("bf16", "axb")), "k32.f32.e4m3.e4m3"),
        (int8(conv((2, 32, 9, 9), 64, 3, "u8", padding=1, zero_points={"src": 0})), "k32.s32.u8.s8"),
        (backward_data(conv((8, 3, 224, 224), 64, 7, strides=2, padding=3)), "k16.f32.f16.f16"),
    ],
)
def test_each_type_has_its_instruction(case, instruction):
    desc = case.desc(planning_engine(H200), impl=GEMM)
    assert any(instruction in launch.kernel.generated for launch in desc.resolved.choice.plan.launches)
    assert_compiles_cleanly(desc)


def test_a_pointer_to_an_eight_bit_float_can_be_advanced():
    row, weights = dnn.MemoryDesc((1, 512), "f8_e4m3"), dnn.MemoryDesc((512, 512), "f8_e4m3")
    assert_compiles_cleanly(dnn.MatmulDesc(planning_engine(H200), src=row, weights=weights, impl="cuda:skinny"))


def starts_by_waiting(source):
    """Return whether the source has kernels, and each waits before all else. `run_gemm` waits after its set-up.

    A prefetch of a tensor map may come first, as it reads only the kernel's parameters.
    """
    prefetch = r"if \([^;{]*\) ptx::prefetch_map\(p\.\w+\);\s*"
    start = rf"[^{{]*\{{\s*({prefetch})*(ptx::await_earlier_kernels\(\);|run_gemm<)"
    kernels = source.split("__global__")[1:]
    return bool(kernels) and all(re.match(start, kernel) for kernel in kernels)


@pytest.mark.parametrize("path", sorted(KERNELS.rglob("*.cu")), ids=lambda path: str(path.relative_to(KERNELS)))
def test_every_kernel_starts_by_waiting_for_earlier_ones(path):
    assert starts_by_waiting(path.read_text())


@pytest.mark.parametrize("path", ["map/copy.cu", "matmul/wgmma.cu"])
def test_a_load_before_the_wait_is_noticed(path):
    loads_early = re.sub(r"ptx::await_earlier_kernels|run_gemm<", r"x = *p.src; \g<0>", (KERNELS / path).read_text())
    assert not starts_by_waiting(loads_early)
