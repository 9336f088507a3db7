"""Small models from ONNX's text syntax, and onnxruntime's answers to them."""

import numpy as np
import onnx
import pytest

import primdesc as dnn
from primdesc.onnx import Session


def model(text, opset=21, **weights):
    """Parse `(inputs) => (outputs) { nodes }`, and add the arrays as initializers."""
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> graph {text}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return parsed


def theirs(proto, **feeds):
    """Return onnxruntime's outputs for the graph as it is written, with none of its fusions."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, feeds)


def ours(engine, proto, dtype=None, **feeds):
    return Session(proto, engine, dtype).run(None, feeds)


def assert_as_theirs(engine, proto, dtype=None, tolerance=1e-5, **feeds):
    for found, wanted in zip(ours(engine, proto, dtype, **feeds), theirs(proto, **feeds), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=False, strict=True)


def planned(engine, proto, dtype=None, **shapes):
    return dnn.NetworkDesc(engine, Session(proto, dnn.Engine("cpu"), dtype).network(shapes))


def kinds(desc):
    """Name the descriptor of each partition."""
    return [str(partition.desc.kind) for partition in desc.partitions]
