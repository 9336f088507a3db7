"""No plan has a larger cluster than the driver allows, as on a MIG slice."""

from dataclasses import replace
from unittest import mock

import pytest
from cuda.bindings import driver

import primdesc as dnn
from primdesc.core import dispatch
from primdesc.cuda.runtime import clusters
from tests.cases import Case
from tests.cuda.host import H200, planning_engine
from tests.ops.convolution.cuda.problems import backward_weights, conv

CASES = {
    "reduce/staged.cu": Case("SoftmaxForward", src=dnn.MemoryDesc((4, 65536), "f16"), axis=1),
    "conv/wgmma/data.cu": conv((1, 1024, 7, 7), 128, 3),
    "conv/wgmma/weights.cu": backward_weights(conv((8, 64, 28, 28), 64, 1)),
}


@pytest.mark.parametrize("most", [1, 2, 3, 4, 8])
@pytest.mark.parametrize("path", CASES)
def test_every_planner_keeps_to_the_largest_cluster(path, most):
    engine = planning_engine(replace(H200, max_cluster=most))
    choices = dispatch.answers(engine.backend, CASES[path].desc(engine).resolved.problem)
    launches = [launch for choice in choices if hasattr(choice, "plan") for launch in choice.plan.launches]
    assert max(launch.config.get("cluster", 1) for launch in launches) <= most
    if most == 8:  # or the case would show nothing
        assert 8 in {launch.config.get("cluster") for launch in launches if launch.path == path}


@pytest.mark.parametrize(("answer", "size"), [((0, 8), 8), ((0, 4), 4), ((0, 0), 1), ((1, None), 1)])
def test_the_size_is_the_drivers_answer_for_blocks_that_fill_an_sm(monkeypatch, answer, size):
    for name in ("cuModuleLoadData", "cuModuleGetFunction", "cuFuncSetAttribute"):
        monkeypatch.setattr(driver, name, lambda *_: (0, 1))
    monkeypatch.setattr(driver, "cuOccupancyMaxPotentialClusterSize", ask := mock.Mock(return_value=answer))
    assert clusters.largest_cluster(H200) == size
    assert ask.call_args.args[1].sharedMemBytes == H200.shared_bytes


def test_a_whole_gpu_allows_eight(gpu):
    if gpu.backend.device.sm < 90 or "MIG" in gpu.info["name"]:
        pytest.skip("needs a whole GPU with clusters")
    assert gpu.backend.device.max_cluster == 8
