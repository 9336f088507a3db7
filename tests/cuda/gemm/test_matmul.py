"""Plain matrix products through the shared GEMM code, with nothing of any operation, run on the host."""

import dataclasses
import shutil
import types
from pathlib import Path

import numpy as np
import pytest

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.gathered import gemm as gathered
from primdesc.cuda.gemm.gathered.planner import Planner
from primdesc.cuda.gemm.ranking import ranked
from primdesc.cuda.gemm.wgmma import schedules
from primdesc.cuda.gemm.wgmma.gemm import Gemm
from primdesc.cuda.jit.compiler import KERNELS
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.tensor_map import TiledMap, in_place
from primdesc.cuda.runtime.program import Program
from primdesc.ir.backend import Buffer
from primdesc.ir.expression import step
from primdesc.ir.implementation import Unsupported
from primdesc.ir.tensor import Tensor
from tests.cuda.host import H200, build_for_host
from tests.cuda.host_hopper import HopperLoader

DEVICE = dataclasses.replace(H200, sm_count=4, max_cluster=1)  # the host has no clusters
LIMIT = 2**24
TYPES = {"float16": DataType.f16, "float32": DataType.f32, "int8": DataType.s8}


def target_of(a, c):
    """Each matrix of `c`, which is (batch, m, n), is a line, and goes through a ReLU."""
    sums = DataType.s32 if a.dtype.is_integer else DataType.f32
    return Target(c.pick((0, 2, None, None, 1)), sums, DataType.f32, step("relu"), line_rank=1)


def wgmma_candidates(a, b, c):
    """`a` is (batch, m, k), and `b` is (batch or 1, n, k)."""
    transposed = a.strides[2] > 1, b.strides[2] > 1
    a_map = in_place(a, [(1,), (2,), (0,)] if transposed[0] else [(2,), (1,), (0,)])
    b_map = in_place(b, [(1,), (), (2,), (0,)] if transposed[1] else [(2,), (), (1,), (0,)])
    gemm = Gemm(a_map, b_map, target_of(a, c), a.dims[2], transposed=transposed)

    def launch(schedule):
        k = gemm.k_bytes // a.dtype.itemsize
        field = fields.tensor_map(TiledMap(*a_map.map_fields, (64, k, 1) if transposed[0] else (k, 64, 1)))
        return schedule.launch("matmul.cu", field, {}, {"b_batches": fields.s32(b.dims[0] > 1)})

    return schedules.candidates(gemm, DEVICE, launch, "a matrix product")


def gathered_candidates(a, b, c):
    def operand(tensor):
        outer, inner = gathered.Mode(tensor.dims[1], 4), gathered.Mode(tensor.dims[2], 1)
        return gathered.Operand(tensor.pick((0, 2, None, None, 1)), (outer,), (inner,), batch_stride=tensor.strides[0])

    gemm = gathered.Gemm(operand(a), operand(b), target_of(a, c))
    return Planner(gemm, DEVICE, tensor_cores=a.dtype != DataType.f32).candidates(LIMIT)


def tensor_of(name, array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Tensor(name, TYPES[array.dtype.name], array.shape, array.shape, strides).broadcast()


def matrices(rng, shape, dtype, transposed):
    values = rng.integers(-2, 3, shape).astype(dtype)
    return np.ascontiguousarray(values.swapaxes(1, 2)).swapaxes(1, 2) if transposed else values


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    folder = shutil.copytree(KERNELS, tmp_path_factory.mktemp("gemm") / "kernels")
    shutil.copy(Path(__file__).with_name("matmul.cu"), folder)
    return HopperLoader(lambda kernel: build_for_host(kernel, folder))


@pytest.mark.parametrize(
    ("candidates", "batches", "shape", "dtype", "transposed", "launches"),
    [
        (wgmma_candidates, (1, 1), (600, 136, 72), "float16", (False, False), 1),
        (wgmma_candidates, (3, 1), (72, 40, 88), "float16", (True, False), 1),
        (wgmma_candidates, (2, 2), (40, 72, 520), "float16", (True, True), 2),
        (wgmma_candidates, (2, 2), (70, 48, 144), "int8", (False, False), 1),
        (gathered_candidates, (3, 1), (72, 40, 88), "float16", (True, True), 1),
        (gathered_candidates, (2, 2), (13, 21, 301), "float32", (False, True), 2),
    ],
)
def test_a_batch_of_products(loader, candidates, batches, shape, dtype, transposed, launches):
    rng, (m, n, k) = np.random.default_rng(0), shape
    a = matrices(rng, (batches[0], m, k), dtype, transposed[0])
    b = matrices(rng, (batches[1], n, k), dtype, transposed[1])
    arrays = {"a": a, "b": b, "c": np.full((batches[0], m, n), np.nan, np.float32)}
    answers = ranked(candidates(*map(tensor_of, arrays, arrays.values())), DEVICE, LIMIT)
    plan = next(plan for plan in answers if isinstance(plan, Plan) and len(plan.launches) == launches)

    arrays["scratchpad"] = np.zeros(plan.scratchpad_bytes, np.uint8)
    buffers = {name: Buffer(array.ctypes.data, array.nbytes, array) for name, array in arrays.items()}
    Program(plan, loader, {}).bind(buffers)(types.SimpleNamespace(submit=lambda work: work()))
    np.testing.assert_array_equal(arrays["c"], np.maximum(a.astype("f4") @ b.astype("f4").swapaxes(1, 2), 0))


@pytest.mark.parametrize("candidates", [wgmma_candidates, gathered_candidates])
def test_plans_come_fastest_first_and_within_the_scratchpad_limit(candidates):
    shapes = {"a": (1, 64, 8192), "b": (1, 64, 8192), "c": (1, 64, 64)}
    listed = list(candidates(*(tensor_of(name, np.empty(shape, np.float16)) for name, shape in shapes.items())))
    plans = [plan for plan in ranked(listed, DEVICE, LIMIT) if isinstance(plan, Plan)]
    assert [plan.microseconds for plan in plans] == sorted(plan.estimates[0].microseconds for plan in plans)
    assert plans[0].scratchpad_bytes, "one tile with a long K is split"
    assert not any(plan.scratchpad_bytes for plan in ranked(listed, DEVICE, 4096) if isinstance(plan, Plan))
    with pytest.raises(Unsupported, match="limit of 4096 bytes"):
        next(ranked([each for each in listed if each.splits], DEVICE, 4096))
