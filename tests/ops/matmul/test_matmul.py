"""Matmul against NumPy on each engine and each kind of plan, and its function against PyTorch."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional
from primdesc.bench.report import Report
from primdesc.cli import main
from primdesc.core.dispatch import choices
from tests.common import f32, invalid
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine
from tests.harness import assert_rounds_to, run
from tests.verify.on_host import host_target


def check(engine, src, weights, dst=None, bias=None, misalign=0, **options):
    """Run on small integers. Each tensor is the arguments of a `MemoryDesc`."""
    given = {"src": src, "weights": weights, "dst": dst, "bias": bias}
    tensors = {name: dnn.MemoryDesc(*arguments) for name, arguments in given.items() if arguments}
    desc, rng = dnn.MatmulDesc(engine, **tensors, **options), np.random.default_rng(0)
    inputs = {name: rng.integers(-2, 3, tensor.dims).astype(float) for name, tensor in tensors.items() if name != "dst"}
    want = inputs["src"] @ inputs["weights"] + inputs.get("bias", 0)
    assert_rounds_to(run(desc, engine, inputs, misalign=misalign)["dst"], want, desc.dst_desc.dtype)
    return desc


@pytest.mark.parametrize("seed", range(12))
def test_any_rank_broadcast_types_and_order_of_axes(engine, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([2, 3, 4, 6, 12]))
    dims = [*rng.integers(1, 3, rank - 2).tolist(), *rng.integers(1, 9, 2).tolist()]

    def tensor(whole, kept):
        shape = [dim if axis >= rank - kept or rng.random() < 0.6 else 1 for axis, dim in enumerate(whole)]
        return shape, str(rng.choice(["f32", "f16", "bf16"])), "".join(rng.permutation(list("abcdefghijkl"[:rank])))

    src, weights = tensor([*dims[:-1], 7], 2), tensor([*dims[:-2], 7, dims[-1]], 2)
    dims[:-2] = np.broadcast_shapes(src[0][:-2], weights[0][:-2])
    check(engine, src, weights, tensor(dims, rank), tensor(dims, 0))


@pytest.mark.host
@pytest.mark.parametrize("sizes", [(5, 7, 3), (5, 0, 3), (0, 7, 3), (5, 7, 0)])
def test_partly_filled_blocks_and_empty_tensors(engine, sizes):
    m, k, n = sizes
    tensors = ((2, m, k), "f32", "abC4c"), ((1, k, n), "f16", "AcB2a2b"), ((2, m, n), "f32", "aBC2b4c")
    check(engine, *tensors, bias=((1, 1, n), "f32"))


def test_the_cpu_sums_over_several_tiles(cpu, monkeypatch):
    monkeypatch.setattr("primdesc.cpu.chunks.BUDGET", 256)
    check(cpu, ((3, 1, 9, 11), "f32"), ((1, 2, 11, 6), "f32"))


@pytest.mark.host
@pytest.mark.parametrize("zero_point", [3, 2**31 - 200])
def test_zero_points_scales_and_post_ops_with_a_sum_that_wraps(engine, zero_point):
    rng = np.random.default_rng(0)
    x, w, old = rng.integers(0, 256, (2, 3, 5)), rng.integers(-128, 128, (2, 5, 4)), rng.integers(-9, 9, (2, 3, 4))
    zero_points, post_ops = {"src": 0, "weights": 4, "dst": 0}, [dnn.Sum(2), dnn.Eltwise("abs")]
    attr = dnn.Attr(scales={"src": 3, "weights": 4, "dst": 0}, zero_points=zero_points, post_ops=post_ops)
    tensors = {"src": (x.shape, "u8"), "weights": (w.shape, "s8"), "dst": (old.shape, "s32")}
    desc = dnn.MatmulDesc(engine, **{name: dnn.MemoryDesc(*each) for name, each in tensors.items()}, attr=attr)
    rows, columns, offsets = 0.5 ** np.arange(6), 0.5 ** np.arange(4), np.array([0, 1, -7, 2**30 + 1])
    inputs = {"src": x, "weights": w, "dst": old, "src_scale": rows, "weights_scale": columns, "dst_scale": [2]}
    inputs |= {"src_zero_point": [zero_point], "weights_zero_point": offsets, "dst_zero_point": [-5]}
    sums = ((x - zero_point) @ (w - offsets)).astype(np.int32)
    want = np.abs(sums * rows.reshape(2, 3, 1) * columns + 2 * old) / 2 - 5
    assert_rounds_to(run(desc, engine, inputs)["dst"], want, "s32")


@pytest.fixture(params=["host", "gpu"])
def wgmma_engine(request):
    return host_target("sm_90").engine() if request.param == "host" else request.getfixturevalue("hopper")


@pytest.mark.parametrize(
    ("src", "weights", "dst", "copies"),
    [
        (((2, 3, 72, 88), "f16", "abdc"), ((2, 3, 88, 40), "f16"), ((2, 3, 72, 40), "f16", "acbd"), 0),
        (((1, 70, 48), "s8"), ((3, 48, 24), "s8"), ((3, 70, 24), "f32"), 1),
        (((136, 72), "f16", "ba"), ((72, 40), "f16"), ((136, 40), "f16"), 0),
    ],
)
def test_batches_on_wgmma(wgmma_engine, src, weights, dst, copies):
    desc = check(wgmma_engine, src, weights, dst, impl="cuda:wgmma")
    assert desc.explain().count("makes a copy") == copies


def test_odd_rows_and_a_padded_dst_go_through_copies(wgmma_engine):
    tensors = ((2, 133, 77), "f16"), ((2, 77, 37), "f16"), ((2, 133, 37), "f16", "abC8c")
    assert check(wgmma_engine, *tensors, impl="cuda:wgmma").resolved.choice.variant.endswith("+src+weights+dst")


@pytest.mark.parametrize(
    ("columns", "dtype", "tiling"),
    [(197, "f16", "128x256c"), (198, "bf16", "128x128p"), (65, "s8", "64x64p")],
    ids=["whole rows", "cut rows of pairs", "bytes, and rows within a sector"],
)
def test_unaligned_rows_are_read_and_stored_in_vectors(wgmma_engine, columns, dtype, tiling):
    tensors = ((2, 35, 37), "f16", "acb"), ((2, 37, columns), "f16"), ((2, 35, columns), dtype)
    impl = f"cuda:wgmma:{tiling}-batch+src+weights"
    *copies, gemm = check(wgmma_engine, *tensors, ((1, 1, columns), "f32"), impl=impl).resolved.choice.plan.launches
    assert [launch.path for launch in copies] == ["matmul/align.cu"] * 2
    assert "epilogue/runs.cuh" in gemm.kernel.generated


def test_bands_cover_every_tile(wgmma_engine, monkeypatch):
    monkeypatch.setattr("primdesc.ops.matmul.cuda.batched._L2_SHARE", 0)
    monkeypatch.setattr("primdesc.ops.matmul.cuda.batched._BAND_ROWS", 128)
    batch = wgmma_engine.backend.device.sm_count // 6 + 2
    desc = check(wgmma_engine, ((batch, 136, 16), "f16"), ((batch, 16, 72), "f16"), impl="cuda:wgmma:64x64p-batch")
    assert desc.resolved.choice.plan.launches[0].config["band"] == 2


@pytest.mark.parametrize("impl", ["cuda:wgmma:128x128p", "cuda:wgmma:128x128p-batch"])
def test_blocks_that_end_early_cover_every_tile(wgmma_engine, monkeypatch, impl):
    monkeypatch.setattr("primdesc.cuda.gemm.wgmma.schedules._BLOCK_TILES", 2)
    monkeypatch.setattr("primdesc.cuda.gemm.wgmma.schedules._MIN_ROUNDS", 2)
    rows = wgmma_engine.backend.device.sm_count * 128 + 9
    desc = check(wgmma_engine, ((rows, 72), "f16"), ((72, 256), "f16", "ba"), impl=impl)
    assert "blocks that end after 2 tiles" in desc.explain()


@pytest.mark.parametrize(
    ("rows", "terms", "post_ops", "ends_early"),
    [(400000, 96, [], True), (40000, 96, [], False), (400000, 128, [], False), (400000, 96, ["tanh"], False)],
)
def test_blocks_end_early_only_where_stores_set_the_pace(rows, terms, post_ops, ends_early):
    src, weights = dnn.MemoryDesc((rows, terms), "f16"), dnn.MemoryDesc((terms, 384), "f16", "ba")
    options = {"attr": dnn.Attr(post_ops=[dnn.Eltwise(name) for name in post_ops]), "impl": "cuda:wgmma:128x128p"}
    desc = dnn.MatmulDesc(planning_engine(H200), src=src, weights=weights, bias=f32(1, 384), **options)
    assert (desc.resolved.choice.plan.launches[0].blocks > H200.sm_count) == ends_early


def test_tiles_too_many_for_clusters_of_four_get_clusters_of_two(hopper):
    check(hopper, ((128, 2048), "f16"), ((2048, 1000), "f16"), impl="cuda:wgmma:64x64p-cluster2-batch")


def test_a_transposed_src_is_gathered_in_vectors(device):
    desc = check(device, ((2, 20, 24), "f16", "acb"), ((2, 24, 16), "f16"), impl="cuda:mma")
    assert "src 8 bytes at a time" in desc.explain()


def test_a_misaligned_batch_stays_on_tensor_cores(device):
    desc = check(device, ((2, 21, 24), "f16"), ((2, 24, 16), "f16"), impl="cuda:mma", misalign=1)
    assert [launch.path for launch in desc.resolved.choice.plan.fallback.launches] == ["gemm/gathered/mma.cu"]


@pytest.mark.parametrize(
    ("src", "weights", "misalign"),
    [
        (((1, 1, 1048), "f16"), ((1, 1048, 35), "f16", "acb"), 0),
        (((2, 18, 133), "bf16", "acb"), ((2, 133, 72), "bf16"), 0),
        (((3, 3, 144), "f16"), ((1, 144, 17), "s8", "acb"), 1),
        (((2, 41, 68), "f32"), ((1, 68, 3), "f32"), 0),
    ],
    ids=["one row", "both transposed", "stacked and misaligned", "few columns"],
)
def test_few_rows_or_columns(device, src, weights, misalign):
    check(device, src, weights, bias=((1, 1, weights[0][2]), "f32"), misalign=misalign, impl="cuda:skinny")


@pytest.mark.parametrize("tag", ["ab", "ba"])
@pytest.mark.parametrize("rows", [1, 9])
def test_every_skinny_variant_with_those_in_clusters(hopper, rows, tag):
    tensors = ((rows, 4104), "f16"), ((4104, 200), "f16", tag), ((rows, 200), "f32")
    problem = check(hopper, *tensors).resolved.problem
    variants = [each.variant for each in choices(hopper.backend, problem) if each.name == "cuda:skinny"]
    assert any("cluster" in variant for variant in variants)
    for variant in variants:
        check(hopper, *tensors, impl=variant)


@pytest.mark.parametrize("tags", list(itertools.product(("ab", "ba"), repeat=2)))
@pytest.mark.parametrize(
    ("sizes", "impl"),
    [((16384, 768, 3072), "cuda:wgmma"), ((16, 4096, 11008), "cuda:skinny"), ((1, 96, 4), "cuda:skinny")],
)
def test_every_transpose_takes_one_launch(sizes, impl, tags):
    src, weights = dnn.MemoryDesc(sizes[:2], "f16", tags[0]), dnn.MemoryDesc(sizes[1:], "f16", tags[1])
    choice = dnn.MatmulDesc(planning_engine(H200), src=src, weights=weights).resolved.choice
    assert (choice.name, len(choice.plan.launches)) == (impl, 1)
    assert "threads copy" not in choice.plan.summary


@pytest.mark.parametrize(("impl", "data"), [("cuda:skinny", "u8"), ("cuda:skinny", "f16"), ("cuda:fma", "u8")])
def test_zero_points_of_the_weights(device, impl, data):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 9, (2, 3, 21)), rng.integers(0, 256, (2, 21, 4))
    offsets = np.array([0, 1, 128, 2**30 + 1 if data == "u8" else -7])
    tensors = {"src": (x.shape, data), "weights": (w.shape, "u8"), "dst": ((2, 3, 4), "f32")}
    descs = {name: dnn.MemoryDesc(*each) for name, each in tensors.items()}
    desc = dnn.MatmulDesc(device, **descs, attr=dnn.Attr(zero_points={"weights": 4}), impl=impl)
    results = run(desc, device, {"src": x, "weights": w, "weights_zero_point": offsets})
    assert_rounds_to(results["dst"], (x @ (w - offsets)).astype(np.int32).astype(float), "f32")


def test_a_factor_that_broadcasts_over_part_of_the_batch_is_copied(device):
    tensors = ((2, 3, 21, 24), "f16"), ((2, 1, 24, 16), "f8_e4m3"), None, ((1, 3, 1, 16), "f32")
    assert "copy of weights, in f16" in check(device, *tensors, impl="cuda:mma").explain()
    check(device, *tensors, impl="cuda:mma", misalign=1)


def test_one_matrix_of_weights_runs_as_a_convolution(device):
    desc = check(device, ((3, 20, 32), "f16"), ((1, 32, 24), "f16"), bias=((1, 1, 24), "f32"), impl="cuda:pointwise")
    assert [launch.path for launch in desc.resolved.choice.plan.launches] == ["conv/pointwise.cu"]


@pytest.mark.parametrize("impl", ["cuda:wgmma", "cuda:direct"])
def test_its_own_kernels_compile_cleanly(impl):
    factor = dnn.MemoryDesc((32, 12, 512, 512), "f16")
    assert_compiles_cleanly(dnn.MatmulDesc(planning_engine(H200), src=factor, weights=factor, impl=impl))


def test_unaligned_rows_compile_cleanly_in_the_widest_tile():
    src, weights = dnn.MemoryDesc((768, 197, 64), "f16"), dnn.MemoryDesc((768, 64, 197), "f16")
    desc = dnn.MatmulDesc(planning_engine(H200), src=src, weights=weights, bias=f32(1, 1, 197))
    assert desc.resolved.choice.variant == "cuda:wgmma:128x256c-batch+weights"
    assert_compiles_cleanly(desc)


def test_the_skinny_kernel_compiles_cleanly_in_a_cluster():
    src, weights = dnn.MemoryDesc((16, 16384), "f16"), dnn.MemoryDesc((16384, 512), "f16")
    desc = dnn.MatmulDesc(planning_engine(H200), src=src, weights=weights, bias=f32(1, 512), impl="cuda:skinny")
    assert "cluster" in desc.resolved.choice.variant
    assert_compiles_cleanly(desc)


def test_any_is_row_major_but_for_the_weights(cpu):
    desc = dnn.MatmulDesc(cpu, src=f32(1, 2, 3, tag="any"), weights=f32(5, 3, 4, tag="any"))
    assert (desc.src_desc, desc.weights_desc.tag, desc.dst_desc) == (f32(1, 2, 3), "acb", f32(5, 2, 4))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"weights": f32(3, 4)}, "expected one rank"),
        ({"weights": f32(5, 2, 4)}, "weights (5, 2, 4); expected as many columns"),
        ({"weights": f32(2, 3, 4)}, "batch dims that are equal or 1"),
        ({"bias": f32(4)}, "bias has dims (4,)"),
        ({"dst": f32(1, 2, 4)}, "dst has dims (1, 2, 4)"),
        ({"weights": dnn.MemoryDesc((5, 3, 4), "s32")}, "weights are s32"),
        ({"src": dnn.MemoryDesc((5, 2, 3), "s8"), "weights": dnn.MemoryDesc((5, 3, 4), "s8")}, "dst is omitted"),
    ],
)
def test_a_malformed_problem_names_its_value(cpu, changes, words):
    with invalid(words):
        dnn.MatmulDesc(cpu, **{"src": f32(5, 2, 3), "weights": f32(5, 3, 4), **changes})


def test_a_scale_along_the_sum_is_refused(cpu):
    with pytest.raises(dnn.UnimplementedError, match="weights with mask 1"):
        dnn.MatmulDesc(cpu, src=f32(3, 3), weights=f32(3, 3), attr=dnn.Attr(scales={"weights": 1}))


SHAPES = [
    ((4,), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((3, 4), (4, 5)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((0, 3, 4), (4, 5)),
    ((3, 0), (0, 5)),
]


@pytest.mark.parametrize("shapes", SHAPES)
def test_the_function_is_numpys(shapes):
    left, right = map(np.random.default_rng(0).standard_normal, shapes)
    want = np.asarray(left @ right)
    np.testing.assert_allclose(functional.matmul(left, right), want, strict=True)
    out = np.full_like(want, np.nan)
    assert functional.matmul(left, right, out=out) is out
    np.testing.assert_allclose(out, want)


@pytest.mark.parametrize("shapes", SHAPES)
def test_the_function_and_its_gradients_are_pytorchs(torch_device, shapes):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    leaves = [torch.randn(shape, dtype=torch.float64, device=torch_device, requires_grad=True) for shape in shapes]

    def results(function):
        result = function(*leaves)
        first = torch.autograd.grad(result.sin().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), leaves)
        return result, first, second, torch.func.vmap(function, (0, None))(leaves[0][None], leaves[1])

    torch.testing.assert_close(results(functional.matmul), results(torch.matmul))


def test_bench_checks_it_and_replays_its_own_log(small_floors, tmp_path, monkeypatch, capsys, cpu):
    monkeypatch.chdir(tmp_path)
    options = ["--engine=cpu", "--no-peer", "--check", "--json=out"]
    assert main(["bench", "--matmul", "2x3x4:1x4x5", "--dt=u8:s8:f32", "--attr-scales=wei:per_oc", *options]) == 0
    assert len(Report.load(Path("out")).results) == 1
    level = dnn.set_verbose(1)
    check(cpu, ((2, 3, 4), "f32"), ((2, 4, 5), "f16", "acb"), bias=((2, 1, 5), "f32"))
    dnn.set_verbose(level)
    Path("log").write_text(capsys.readouterr().out)
    assert main(["bench", "--log=log", *options]) == 0
    (result,) = Report.load(Path("out")).results
    assert result.problem == "--matmul --stag=abc --wtag=acb --dtag=abc --bia_mask=5 2x3x4:2x4x5"


def test_bench_replays_the_bias_of_a_line_of_onednn(small_floors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = "src:f32::blocked:abc::f0 wei:f32::blocked:acb::f0 "
    tensors += "bia:f32::blocked:abc::f0_mask4 dst:f32::blocked:abc::f0"
    Path("log").write_text(f"onednn_verbose,v1,primitive,exec,cpu,matmul,ref,undef,{tensors},,,2x3x4:1x4x5,0.5")
    assert main(["bench", "--log=log", "--engine=cpu", "--no-peer", "--check", "--json=out"]) == 0
    (result,) = Report.load(Path("out")).results
    assert "--bia_mask=4" in result.problem
