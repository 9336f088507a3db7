"""The second pass of split-K, run on the host."""

import types

import numpy as np
import pytest

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.runtime.program import Program
from primdesc.ir.backend import Buffer
from primdesc.ir.tensor import Tensor
from tests.cuda.host import HostLoader


@pytest.mark.parametrize("rows", [3, 203], ids=["threads_share_splits", "a_thread_takes_all"])
@pytest.mark.parametrize("count", [1, 4, 5, 8, 9, 12, 13, 17, 131])
def test_every_split_is_added_once_and_nothing_else_is_written(rows, count):
    dims, output = (1, 12, 1, 1, rows), np.full((rows + 1, 12), np.nan, "f4")
    splits = Splits(
        Target(Tensor("dst", DataType.f32, dims, dims, (0, 1, 0, 0, 12)), DataType.f32, DataType.f32), count
    )
    partials = np.random.default_rng(0).integers(1, 99, (count + 1, rows, splits.row_stride)).astype("f4")
    assert partials[:count].nbytes == splits.nbytes

    plan = Plan("", (splits.sum_launch(DeviceInfo(sm=80, sm_count=1, shared_bytes=49152)),))
    buffers = {name: Buffer(x.ctypes.data, x.nbytes, x) for name, x in ((splits.name, partials), ("dst", output))}
    Program(plan, HostLoader(), {}).bind(buffers)(types.SimpleNamespace(submit=lambda work: work()))
    np.testing.assert_array_equal(output[:rows], partials[:count, :, :12].sum(0))
    assert np.isnan(output[rows]).all()
