"""What a session takes and gives: shapes, arrays, names, 16-bit runs, and what exporters spell out."""

import concurrent.futures
import subprocess
import sys

import numpy as np
import onnx
import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from primdesc.onnx import Session
from tests.network.running import channels_last, executed, normal
from tests.onnx.models import assert_as_theirs, kinds, model, ours, planned, theirs

W, FC = normal(0, (8, 3, 3, 3), (5, 8))
CLASSIFIER = model(
    """(float[batch, 3, height, ?] image) => (float[batch, 5] logits, float[batch, 8, ?] pixels) {
        c = Conv <pads = [1, 1, 1, 1]> (image, w)
        r = Relu(c)
        leading = Shape <end = 2> (r)
        rest = Constant <value_ints = [-1]> ()
        shape = Concat <axis = 0> (leading, rest)
        pixels = Reshape(r, shape)
        p = GlobalAveragePool(r)
        f = Flatten(p)
        logits = Gemm <transB = 1> (f, fc)
    }""",
    w=W,
    fc=FC,
)
(IMAGE,) = normal(1, (2, 3, 6, 4))


def test_one_session_runs_every_size_and_layout(engine):
    session = Session(CLASSIFIER, engine)
    for image in IMAGE, IMAGE[:1, :, ::-2], channels_last(IMAGE):
        for found, wanted in zip(session.run(None, {"image": image}), theirs(CLASSIFIER, image=image), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)
            assert found.flags.c_contiguous
    assert [each.shape for each in session.run(["pixels"], {"image": IMAGE})] == [(2, 8, 24)]


def test_a_path_and_bytes_open_and_describe_themselves_as_onnxruntime_does(cpu, tmp_path):
    onnx.save(CLASSIFIER, tmp_path / "m.onnx")
    (wanted,) = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx").get_inputs()
    for source in tmp_path / "m.onnx", str(tmp_path / "m.onnx"), CLASSIFIER.SerializeToString():
        session = Session(source, cpu)
        assert session.get_inputs() == [(wanted.name, wanted.type, wanted.shape)]
        assert [each.name for each in session.get_outputs()] == ["logits", "pixels"]


def test_the_networks_of_all_shapes_share_their_weights_and_hold_no_shape_arithmetic(cpu):
    session = Session(CLASSIFIER, cpu)
    small, large = (session.network({"image": (batch, 3, 4, 4)}) for batch in (1, 7))
    constants = [{node for node in each.nodes if node.op == "constant"} for each in (small, large)]
    assert constants[0] == constants[1] and {node.shape for node in constants[0]} == {W.shape, FC.shape}
    assert list(dnn.NetworkDesc(cpu, large).arguments) == ["image", "dst_0", "dst_1"]


def test_each_set_of_shapes_is_planned_once_also_for_several_threads(engine, monkeypatch):
    session, images = Session(CLASSIFIER, engine), [IMAGE * factor for factor in range(8)]
    wanted = [session.run(None, {"image": image})[0] for image in images]
    monkeypatch.delattr("primdesc.onnx.session.NetworkDesc")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda x: session.run(None, {"image": x})[0], images)), wanted)


def test_an_input_may_set_a_shape(engine):
    session = Session(model("(float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"), engine)
    x = np.arange(6, dtype=np.float32)
    for shape in [2, 3], [3, -1], np.array([2, 3]):
        np.testing.assert_array_equal(session.run(None, {"x": x, "shape": shape})[0], x.reshape(shape), strict=True)
    assert session.network({"shape": [1, 6]}).outputs[0].shape == (1, 6)


@pytest.mark.parametrize("where", ["host", "engine"])
def test_results_are_in_the_library_and_on_the_device_of_the_feeds(engine, torch_device, where):
    import torch

    image = torch.from_numpy(IMAGE).to("cpu" if where == "host" else torch_device)
    logits, _ = Session(CLASSIFIER, engine).run(None, {"image": image})
    assert logits.device == image.device
    np.testing.assert_allclose(logits.cpu(), theirs(CLASSIFIER, image=IMAGE)[0], atol=1e-5)


def test_cupy_feeds_run_on_either_engine(gpu, cpu):
    import cupy

    for engine in gpu, cpu:
        logits, _ = Session(CLASSIFIER, engine).run(None, {"image": cupy.asarray(IMAGE)})
        np.testing.assert_allclose(logits.get(), theirs(CLASSIFIER, image=IMAGE)[0], atol=1e-5)


def test_jax_feeds_give_jax_results(cpu):
    jax = pytest.importorskip("jax")
    logits, _ = Session(CLASSIFIER, cpu).run(None, {"image": jax.numpy.asarray(IMAGE)})
    assert isinstance(logits, jax.Array)


def test_a_result_is_the_callers_own_even_if_it_is_an_input_or_a_weight(cpu):
    session = Session(model("(float x) => (float y, float[5, 8] w) { y = Identity(x) }", w=FC), cpu)
    x = np.array(3, np.float32)
    for result in session.run(None, {"x": x}):
        result[...] = 0
    y, w = session.run(None, {"x": x})
    assert (y.shape, y) == ((), 3) and (w == FC).all()


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {"input": IMAGE}, r"\['input'\]; expected a dict with \['image'\]"),
        (None, IMAGE, "a ndarray; expected a dict"),
        (None, {"image": IMAGE.astype(np.float64)}, "holds float64; expected float32"),
        (None, {"image": IMAGE[0]}, r"has shape \(3, 6, 4\); expected \['batch', 3, 'height', None\]"),
        (None, {"image": IMAGE[:, :2]}, r"has shape \(2, 2, 6, 4\)"),
        (["r"], {"image": IMAGE}, r"output_names is \['r'\]"),
        ("logits", {"image": IMAGE}, "output_names is 'logits'"),
    ],
)
def test_a_bad_call_is_named(cpu, names, feeds, message):
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        Session(CLASSIFIER, cpu).run(names, feeds)


def test_pytorch_is_never_imported(tmp_path):
    onnx.save(CLASSIFIER, tmp_path / "m.onnx")
    program = (
        "import sys, numpy, primdesc.onnx\n"
        "primdesc.onnx.Session(sys.argv[1]).run(None, {'image': numpy.ones((1, 3, 4, 4), 'f')})\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "m.onnx"], check=True)


def test_fpmath_reaches_the_products(cpu):
    desc = dnn.NetworkDesc(cpu, Session(CLASSIFIER, cpu, fpmath="tf32").network({"image": IMAGE}))
    assert [each.desc.attr.fpmath for each in desc.partitions if "weights" in each.desc.arguments] == ["tf32"] * 2


def encoder(gain):
    """A layer of BERT as the older exporter spells it out. `gain` scales the values that are normalized."""
    table, q, k, v = normal(2, (20, 16), *[(16, 16)] * 3)
    numbers = {"one": 1, "two": 2, "half": 0.5, "root": 2**0.5, "lowest": np.finfo(np.float32).min, "tiny": 1e-12}
    return model(
        """(int64[batch, length] tokens, int64[batch, length] mask) => (float[batch, length, 16] y) {
            x = Gather(table, tokens)
            mean = ReduceMean <axes = [-1]> (x)
            d = Sub(x, mean)
            squares = Pow(d, two)
            variance = ReduceMean <axes = [-1]> (squares)
            shifted = Add(variance, tiny)
            deviation = Sqrt(shifted)
            h = Div(d, deviation)
            kept = Cast <to = 1> (mask)
            spread = Unsqueeze <axes = [1]> (kept)
            hidden = Sub(one, spread)
            bias = Mul(hidden, lowest)
            query = MatMul(h, q)
            key = MatMul(h, k)
            value = MatMul(h, v)
            keys = Transpose <perm = [0, 2, 1]> (key)
            product = MatMul(query, keys)
            scaled = Div(product, two)
            scores = Add(scaled, bias)
            p = Softmax <axis = 2> (scores)
            a = MatMul(p, value)
            u = Div(a, root)
            e = Erf(u)
            gate = Add(e, one)
            twice = Mul(a, gate)
            y = Mul(twice, half)
        }""",
        opset=11,
        table=table * gain * (np.arange(20) > 0)[:, None].astype(np.float32),  # a row of zeros needs the epsilon
        **{name: each / 4 for name, each in zip("qkv", (q, k, v), strict=True)},
        **{name: np.float32(value) for name, value in numbers.items()},
    )


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 1e-2), ("bf16", 1e-1)])
def test_an_encoder_in_16_bits_survives_large_values_and_a_row_that_is_all_masked(engine, dtype, tolerance, fuse):
    proto, feeds = encoder(gain=1000), {"tokens": np.arange(12).reshape(2, 6), "mask": np.arange(12).reshape(2, 6) < 4}
    feeds["mask"] = feeds["mask"].astype(np.int64)
    network = Session(proto, engine, dtype).network(feeds)
    assert {node.dtype for node in network.nodes if node.op == "matmul"} == {dtype}
    (found,) = executed(dnn.NetworkDesc(engine, network, fuse=fuse), **feeds)
    np.testing.assert_allclose(found, theirs(proto, **feeds)[0], atol=tolerance, equal_nan=False, strict=True)


def test_what_an_exporter_spells_out_is_recognised():
    desc = planned(planning_engine(H200), encoder(gain=1), "f16", tokens=(8, 64), mask=(8, 64))
    assert {"layer_normalization", "attention"} <= set(kinds(desc)) and {"softmax", "reduction"}.isdisjoint(kinds(desc))
    assert "gelu_erf" in {node.op for each in desc.partitions for node in each.nodes}


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceSum(h)",
        "y = ReduceSumSquare(h)",
        "s = Mul(h, h) y = ReduceMean(s)",
        "s = Mul(h, large) y = ReduceMax(s)",
        "s = CastLike(large, h) y = Add(h, s)",
        "z = Sub(h, h) s = Max(z, tiny) y = Div(h, s)",
    ],
)
def test_f16_keeps_what_it_cannot_hold_in_f32(engine, nodes):
    numbers = {"large": np.float32(1e9), "tiny": np.float32(1e-9), "w": np.eye(8, dtype=np.float32)}
    proto = model(f"(float[64, 8] x) => (float[?, ?] y) {{ h = MatMul(x, w) {nodes} }}", **numbers)
    assert_as_theirs(engine, proto, "f16", x=np.full((64, 8), 300, np.float32))


def test_pytorchs_group_norm_needs_no_copy_between_convolutions(cpu):
    w, scale = normal(3, (16, 16, 1, 1), (16, 1, 1))
    proto = model(
        """(float[2, 16, 4, 4] x) => (float[2, 16, 4, 4] y) {
            c = Conv(x, w)
            groups = Reshape(c, grouped)
            n = InstanceNormalization(groups, ones, zeros)
            shape = Shape(c)
            back = Reshape(n, shape)
            scaled = Mul(back, scale)
            y = Conv(scaled, w)
        }""",
        w=w,
        scale=scale,
        grouped=[0, 4, -1],
        ones=np.ones(4, np.float32),
        zeros=np.zeros(4, np.float32),
    )
    assert kinds(planned(cpu, proto)) == ["convolution", "group_normalization", "convolution"]
    assert_as_theirs(cpu, proto, x=normal(4, (2, 16, 4, 4))[0])


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ('Resize <mode = "linear"> (x, "", s)', {"s": np.float32([1, 1, 0.7, 1.5])}),
        ('Resize (x, "", "", s)', {"s": [3, 4, 5, 2]}),
        ("Slice(x, start, end, axis, step)", {"start": [-99], "end": [-(2**63)], "axis": [2], "step": [-2]}),
        ('Pad <mode = "reflect"> (x, pads)', {"pads": [0, 0, -2, 2, 0, 0, 3, -1]}),
        ('ConvTranspose <group = 2, strides = [2, 3], auto_pad = "SAME_LOWER"> (x, w)', {"w": W[:4].copy()}),
        ('Conv <strides = [3, 2], auto_pad = "SAME_LOWER"> (x, w)', {"w": normal(5, (2, 4, 2, 3))[0]}),
        ("AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1> (x)", {}),
        ("Gather <axis = 2> (x, i)", {"i": [[-1]]}),
        ("GatherND <batch_dims = 1> (x, i)", {"i": [[[-1, 2], [0, -10]], [[3, 9], [1, 1]]]}),
        ("LRN <size = 3, alpha = 0.5> (x)", {}),
    ],
)
def test_cases_that_the_node_tests_lack(cpu, node, weights):
    proto = model(f"(float[2, 4, 10, 6] x) => (float y) {{ y = {node} }}", **weights)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    assert_as_theirs(cpu, proto, x=normal(6, (2, 4, 10, 6))[0])


def test_the_indices_of_a_max_pool_count_the_whole_batch(engine):
    proto = model(
        """(float[2, 3, 5, 4] x) => (float[2, 3, ?, ?] y, int64[2, 3, ?, ?] i) {
            y, i = MaxPool <kernel_shape = [2, 2], dilations = [2, 1], pads = [1, 1, 1, 0]> (x)
        }"""
    )
    x = normal(7, (2, 3, 5, 4))[0].round()  # with ties
    np.testing.assert_array_equal(ours(engine, proto, x=x)[1], theirs(proto, x=x)[1])
