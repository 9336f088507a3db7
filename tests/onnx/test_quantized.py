"""Models in QDQ form, as onnxruntime's tool writes them, and the pass that keeps their tensors in 8 bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from tests.network.running import normal
from tests.onnx.models import kinds, model, ours, planned, theirs

(IMAGES,) = normal(0, (4, 16, 8, 8))
SHAPES = {"w1": (16, 16, 3, 3), "w2": (16, 16, 1, 1), "w3": (16, 16, 3, 3), "w4": (16, 32, 1, 1), "fc": (10, 16)}
RESIDUAL = model(
    """(float[n, 16, 8, 8] x) => (float[n, 10] y) {
        c1 = Conv <pads = [1, 1, 1, 1]> (x, w1, bias)
        r1 = Relu(c1)
        p = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (r1)
        shortcut = Conv(p, w2)
        c2 = Conv <pads = [1, 1, 1, 1]> (p, w3, bias)
        r2 = Relu(c2)
        c3 = Conv <pads = [1, 1, 1, 1]> (r2, w1)
        sum = Add(c3, shortcut)
        r3 = Relu(sum)
        both = Concat <axis = 1> (r3, p)
        c4 = Conv(both, w4)
        mean = GlobalAveragePool(c4)
        flat = Flatten(mean)
        y = Gemm <transB = 1> (flat, fc, offset)
    }""",
    opset=19,
    **{name: each / 8 for name, each in zip(SHAPES, normal(1, *SHAPES.values()), strict=True)},
    **dict(zip(("bias", "offset"), normal(2, 16, 10), strict=True)),
)
FORMS = {
    "s8": {"per_channel": True},
    "u8": {"activation_type": "QUInt8"},
    "symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
}


@pytest.fixture(scope="module", params=FORMS)
def quantized(request, tmp_path_factory):
    quantization = pytest.importorskip("onnxruntime.quantization")

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": IMAGES}])

        def get_next(self):
            return next(self.feeds, None)

    options, folder = dict(FORMS[request.param]), tmp_path_factory.mktemp("qdq")
    options["activation_type"] = quantization.QuantType[options.get("activation_type", "QInt8")]
    onnx.save(RESIDUAL, folder / "f32.onnx")
    quantization.quantize_static(folder / "f32.onnx", folder / "qdq.onnx", Reader(), **options)
    return onnx.load(folder / "qdq.onnx")


@pytest.mark.parametrize("dtype", [None, "f16"])
def test_results_are_onnxruntimes_to_a_step_of_the_output(engine, quantized, dtype):
    (found,), (wanted,) = ours(engine, quantized, dtype, x=IMAGES), theirs(quantized, x=IMAGES)
    step = next(onnx.numpy_helper.to_array(each) for each in quantized.graph.initializer if each.name == "y_scale")
    np.testing.assert_allclose(found, wanted, atol=1.01 * step, strict=True)
    assert np.mean(found == wanted) > 0.8


@pytest.mark.parametrize("dtype", [None, "f16"])
def test_every_tensor_between_layers_has_8_bits(quantized, dtype):
    desc = planned(planning_engine(H200), quantized, dtype, x=(64, 16, 8, 8))
    assert {each.desc.dst_desc.dtype.itemsize for each in desc.partitions[:-1]} == {1}, desc.explain()
    products = [each.desc for each in desc.partitions if "weights" in each.desc.arguments]
    assert len(products) == 6 and all(
        each.src_desc.dtype.is_int8 and each.weights_desc.dtype == "s8" for each in products
    )
    assert kinds(desc).count("map") == 3, desc.explain()  # the input, the pooled half of the concat, and the output


def product(node, w, x_zero_point, w_zero_point, w_scale, axis=0):
    """Return one product of two dequantized factors. Scales that are powers of two keep it exact."""
    proto = model(
        f"""(float x) => (float y) {{
            q = QuantizeLinear(x, x_scale, x_zero_point)
            a = DequantizeLinear(q, x_scale, x_zero_point)
            b = DequantizeLinear <axis = {axis}> (w, w_scale, w_zero_point)
            y = {node}(a, b)
        }}""",
        w=w,
        x_scale=np.float32(0.5),
        x_zero_point=x_zero_point,
        w_scale=np.float32(w_scale),
        w_zero_point=np.full(np.shape(w_scale), w_zero_point, w.dtype),
    )
    for end in proto.graph.input[0], proto.graph.output[0]:
        end.type.tensor_type.ClearField("shape")
    return proto


E4M3, FOUR = ml_dtypes.float8_e4m3fn, [1, 2, 0.5, 4]


@pytest.mark.parametrize(
    ("node", "w_shape", "x_zero_point", "w_zero_point", "w_scale", "axis", "factors"),
    [
        ("Conv <pads = [1, 2, 0, 1]>", (4, 4, 3, 3), np.uint8(7), np.int8(0), FOUR, 0, "u8 s8"),
        ("Conv <group = 4, pads = [1, 1, 1, 1]>", (4, 1, 3, 3), np.int8(-5), np.int8(0), FOUR, 0, "s8 s8"),
        ("Conv", (4, 4, 1, 1), np.int8(-128), np.uint8(128), 2, 0, "u8 s8"),
        ("Conv", (4, 4, 1, 1), E4M3(0), E4M3(0), FOUR, 0, "f8_e4m3 f8_e4m3"),
        ("ConvTranspose <strides = [2, 2]>", (4, 4, 2, 2), np.uint8(3), np.int8(0), FOUR, 1, "u8 s8"),
        ("ConvTranspose <group = 2>", (4, 4, 2, 2), np.int8(0), np.int8(0), FOUR, 1, "s8 s8"),
        ("MatMul", (4, 4), np.uint8(9), np.int8(3), FOUR, 1, "u8 s8"),
        ("MatMul", (4, 4), E4M3(0), E4M3(0), 2, 0, "f8_e4m3 f8_e4m3"),
        # Scales that vary within a sum, and a zero point that convolution lacks.
        ("MatMul", (4, 4), np.int8(0), np.int8(0), FOUR, 0, "f32 f32"),
        ("Conv", (4, 4, 1, 1), np.int8(0), np.int8(0), FOUR, 1, "f32 f32"),
        ("ConvTranspose", (4, 4, 1, 1), np.int8(0), np.int8(0), FOUR, 0, "f32 f32"),
        ("Conv", (4, 4, 1, 1), np.int8(0), np.int8(3), 2, 0, "f32 f32"),
    ],
)
def test_a_product_is_exact(engine, node, w_shape, x_zero_point, w_zero_point, w_scale, axis, factors):
    from onnx.reference import ReferenceEvaluator

    x, w = normal(3, (2, 4, 5, 4), w_shape)
    x, w = (4 * x).round() / 4, ((2 * w).round() + float(w_zero_point)).astype(w_zero_point.dtype)
    proto = product(node, w, x_zero_point, w_zero_point, w_scale, axis)
    (desc,) = (each.desc for each in planned(engine, proto, x=x).partitions if "weights" in each.desc.arguments)
    assert f"{desc.src_desc.dtype} {desc.weights_desc.dtype}" == factors
    wanted = ReferenceEvaluator(proto).run(None, {"x": x}) if "f8" in factors else theirs(proto, x=x)
    np.testing.assert_array_equal(ours(engine, proto, x=x)[0], wanted[0], strict=True)


def test_a_border_of_stored_zeros_is_not_one_of_zero_points(engine):
    proto = model(
        """(uint8[1, 4, 3, 3] x) => (float[1, 4, 3, 3] y) {
            padded = Pad(x, pads)
            a = DequantizeLinear(padded, scale, zero_point)
            b = DequantizeLinear(w, scale)
            y = Conv(a, b)
        }""",
        pads=[0, 0, 1, 1] * 2,
        scale=np.float32(1),
        zero_point=np.uint8(5),
        w=np.ones((4, 4, 3, 3), np.int8),
    )
    x = np.full((1, 4, 3, 3), 5, np.uint8)
    assert ours(engine, proto, x=x)[0][0, 0, 0].tolist() == [-100, -60, -100]
