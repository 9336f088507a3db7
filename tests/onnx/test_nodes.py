"""ONNX's own node tests, through the backend."""

import functools
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from packaging.version import Version

import primdesc as dnn
from primdesc.onnx import backend
from primdesc.onnx.operators import OPERATORS

SHARDS = 8  # so that several workers can compile the kernels
LEAST_SHARE = 1100 / 1427  # of the cases, as onnx 1.24 has them
CORRECTED = (  # onnx 1.24 changed the answers of these, and we give the new ones
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
)


@functools.cache
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    if Version(onnx.__version__) < Version("1.24"):
        found = [case for case in found if case.name not in CORRECTED]
    return [case for case in map(loaded, found) if {node.op_type for node in case.model.graph.node} <= set(OPERATORS)]


def loaded(case):
    """Older releases of onnx keep a case in files."""
    if case.model is None:
        folder = Path(case.model_dir)
        case.model = onnx.load(folder / "model.onnx")
        ends = {"input": case.model.graph.input, "output": case.model.graph.output}
        case.data_sets = (  # read only if the model opens, and so has only tensors
            [[onnx.load_tensor(data / f"{end}_{index}.pb") for index in range(len(ends[end]))] for end in ends]
            for data in folder.glob("test_data_set_*")
        )
    return case


def arrays(values):
    return [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


def verdict(case, device):
    """A few answers hold their reference's own rounding to 16 bits, or more digits than the graph as written can give.

    Results that are as near to those as their type allows are `close`, which is neither a pass nor wrong.
    """
    from onnx.backend.test.runner import Runner

    try:
        prepared = backend.prepare(case.model, device)
        pairs = [(arrays(outputs), prepared.run(arrays(inputs))) for inputs, outputs in case.data_sets]
    except dnn.UnimplementedError:
        return "refused"
    is_half = any(np.asarray(each).dtype == np.float16 for wanted, _ in pairs for each in wanted)
    for name, rtol, atol in ("passed", case.rtol, case.atol), ("close", case.rtol * (3 if is_half else 1), 1e-7):
        try:
            for wanted, found in pairs:
                Runner.assert_similar_outputs(wanted, found, rtol, atol)
        except AssertionError:
            continue
        return name
    return "wrong"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_most_node_tests_pass_and_none_is_wrong(engine, shard):
    verdicts = {case.name: verdict(case, "CUDA" if engine.kind == "gpu" else "CPU") for case in cases()[shard::SHARDS]}
    assert [name for name, found in verdicts.items() if found == "wrong"] == []
    assert list(verdicts.values()).count("passed") >= LEAST_SHARE * len(verdicts)


def test_the_module_is_a_backend_that_runs_a_lone_node():
    assert isinstance(backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    node, zeros = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert (backend.run_node(node, [zeros])["y"] == 1 / 4).all()
    assert (backend.run_node(node, [zeros], opset_version=11)[0] == 1 / 8).all()
