"""Kernels wait for earlier ones. `assert_compiles_cleanly` checks that of each, and the check finds planted faults."""

import pytest

import primdesc as dnn
from primdesc.cuda.jit import compiler
from primdesc.cuda.jit.machine_code import accesses_before_the_wait, can_overlap
from tests.cases import Case
from tests.cuda import compiling
from tests.cuda.host import H200, planning_engine
from tests.ops.convolution.cuda.problems import conv, layer

WAIT = 'asm volatile("griddepcontrol.wait;" ::: "memory");'
LANDS = "mbarrier::complete_tx::bytes"


def ptx(instruction):
    return f'asm volatile("{instruction};" : "+r"(n) : "l"(address) : "memory");'


ACCESSES = [
    ("LDG", ptx("ld.volatile.global.u32 %0, [%1]")),
    ("STG", "p[1] = n;"),
    ("LD", ptx("ld.u32 %0, [%1]")),
    ("ST", ptx("st.u32 [%1], %0")),
    ("ATOM", ptx("atom.add.u32 %0, [%1], %0")),
    ("ATOMG", "n = atomicAdd(p + threadIdx.x, n);"),
    ("REDG", "atomicAdd(p + threadIdx.x, 1);"),
    ("LDGSTS", ptx("cp.async.ca.shared.global [%0], [%1], 4")),
    ("UTMALDG", ptx(f"cp.async.bulk.tensor.1d.shared::cluster.global.{LANDS} [%0], [%1, {{%0}}], [%0]")),
    ("UTMASTG", ptx("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%1, {%0}], [%0]")),
    ("UTMAREDG", ptx("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%1, {%0}], [%0]")),
    ("UBLKCP", ptx(f"cp.async.bulk.shared::cluster.global.{LANDS} [%0], [%1], 16, [%0]")),
    ("UBLKRED", ptx("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%1], [%0], 16")),
]
LOOP = "for (int i = threadIdx.x; i < n; i += 3) __nanosleep(i);"


def planted(body):
    source = f'extern "C" __global__ void planted(int* p, long long address, int n) {{ {body} p[2] = n; }}'
    return compiler.compile_sources("planted", {"planted": source.encode()}, "sm_90a").cubin


def found_in(body):
    return accesses_before_the_wait(planted(body), "planted")


@pytest.mark.parametrize(("name", "access"), ACCESSES, ids=[name for name, _ in ACCESSES])
def test_each_kind_of_access_is_found_before_the_wait(name, access):
    assert name in found_in(access + WAIT)


def test_none_is_found_after_it():
    assert found_in(LOOP + WAIT + "".join(access for _, access in ACCESSES)) == []


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("", ["EXIT", "STG"]),
        (f"if (threadIdx.x == n) {WAIT}", ["EXIT", "STG"]),
        (f"if (n > 4) {{ {WAIT} {LOOP} }}", ["EXIT", "STG"]),
        (f"if (n > 4) return; {WAIT}", ["EXIT"]),
    ],
    ids=["no wait", "one thread waits", "a branch around it", "an exit before it"],
)
def test_a_path_that_misses_the_wait_is_found(body, names):
    assert found_in(body) == names


def test_a_real_kernel_that_waits_too_late_fails():
    def with_a_late_wait(kernel, arch):
        wait, folder = b"ptx::await_earlier_kernels();", compiler.KERNELS
        sources = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.cuh")}
        sources["generated.cuh"] = kernel.generated.encode()
        body = (folder / kernel.path).read_bytes().replace(wait, b"").rstrip().removesuffix(b"}")
        return compiler.compile_sources(kernel.path, {**sources, kernel.path: body + wait + b"}"}, arch)

    desc = conv((1, 2, 5, 5), 2, 3).desc(planning_engine(H200), impl="cuda:direct")
    with pytest.raises(AssertionError, match=r"LDG.* before the wait"):
        compiling.assert_compiles_cleanly(desc, with_a_late_wait)


def test_only_a_kernel_that_waits_in_time_is_launched_early():
    load = ACCESSES[0][1]
    assert can_overlap(H200, 13000, planted(WAIT + load), "planted")
    assert not can_overlap(H200, 13000, planted(load + WAIT), "planted")
    assert not can_overlap(H200, 13000, planted(WAIT + load), "a_name_with_no_code")


@pytest.mark.skipif(compiler.nvrtc_version() != "13.0", reason="where a load ends up depends on the compiler")
def test_a_read_only_load_that_the_compiler_hoists_is_found():
    set_up = "__shared__ int s[64]; s[threadIdx.x] = n * n / (n + 3); __syncthreads();"
    assert found_in(f"{set_up} {WAIT} n = __ldg(p + threadIdx.x) + s[n];") == ["LDG"]


PLANES, DEPTHWISE = dnn.MemoryDesc((8, 64, 7, 7), "f16"), {"src": (8, 64, 28, 28), "channels": 64, "groups": 64}
GLOBAL_AVERAGE = Case("PoolingForward", src=PLANES, algorithm="pooling_avg_exclude_padding", kernel=7)
# Those that the tests of their families compile only for other GPUs, or not at all.
OTHERS = {
    "conv/bias_sums.cu": layer(
        "BackwardWeights", (8, 64, 14, 14), 64, 3, dtype="f32", diff_bias=dnn.MemoryDesc((64,), "f32")
    ),
    "conv/stencil/weights.cu": layer("BackwardWeights", **DEPTHWISE, kernel=3, dtype="f32"),
    "conv/stencil/weights_mma.cu": layer("BackwardWeights", **DEPTHWISE, kernel=5),
    "conv/stencil/rim.cu": layer("BackwardData", **DEPTHWISE, kernel=3, padding=1, padding_mode="reflect"),
    "pooling/whole_backward_rows.cu": Case(
        "PoolingBackward", diff_src=PLANES, diff_dst=PLANES.like((8, 64, 1, 1)), hint=GLOBAL_AVERAGE
    ),
}


@pytest.mark.parametrize("path", OTHERS)
def test_the_remaining_kernels_wait_in_time(path):
    plans = (desc.resolved.choice.plan for desc in OTHERS[path].desc(planning_engine(H200)).alternatives())
    kernel = next(launch.kernel for plan in plans for launch in plan.launches if launch.path == path)
    assert accesses_before_the_wait(compiler.compile_kernel(kernel, H200.arch).cubin, kernel.entry) == []
