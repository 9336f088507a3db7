"""Arrays of NumPy, CuPy, PyTorch and JAX: `Memory.wrap`, and bare arrays as arguments."""

import gc

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.common import OnlyCudaArrayInterface, OnlyDLPack, copy, execute, f32, invalid, ramp


@pytest.fixture
def torch(engine):
    torch = pytest.importorskip("torch")
    if engine.kind == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def device_of(engine):
    return "cuda" if engine.kind == "gpu" else "cpu"


def test_wrap_does_not_copy_and_the_engine_follows(engine):
    array = harness.to_engine(ramp(2, 3), engine)
    memory = dnn.Memory.wrap(array)
    assert (memory.engine, memory.desc) == (engine, f32(2, 3))
    memory.write(-ramp(2, 3))
    np.testing.assert_array_equal(harness.to_host(array), -ramp(2, 3))


@pytest.mark.parametrize(
    ("axes", "dims"), [("nhwc", (2, 5, 3, 4)), ("hwio", (5, 4, 2, 3)), ("acdb", (2, 5, 3, 4)), ("nchw", (2, 3, 4, 5))]
)
def test_axes_name_the_arrays_axes(engine, axes, dims):
    memory = dnn.Memory.wrap(harness.to_engine(ramp(2, 3, 4, 5), engine), axes)
    assert memory.desc == f32(*dims, tag=axes)
    np.testing.assert_array_equal(memory.read(), oracle.Layout.from_tag(dims, axes).offsets())


@pytest.mark.parametrize("axes", ["nwc", "nChw8c", "any", "nhhc"])
def test_bad_axes(axes):
    with invalid(axes):
        dnn.Memory.wrap(ramp(2, 3, 4, 5), axes)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[:, ::2],
        lambda x: x[1:3, 2:],
        lambda x: x[:, 4],
        lambda x: x[None, 2:3],
        lambda x: x[:0],
    ],
    ids=["transposed", "stepped", "sliced", "column", "unit axes", "empty"],
)
def test_views_keep_their_strides(engine, view):
    array = harness.to_engine(ramp(4, 5), engine)
    memory, want = dnn.Memory.wrap(view(array)), ramp(4, 5)
    np.testing.assert_array_equal(memory.read(), view(want))
    view(want)[...] = -1
    memory.write(view(want))
    np.testing.assert_array_equal(harness.to_host(array), want)


def test_a_views_buffer_ends_at_its_last_element(engine):
    memory = dnn.Memory.wrap(harness.to_engine(ramp(4, 5), engine)[1:, 2:4])
    np.testing.assert_array_equal(harness.to_host(memory.buffer), np.arange(7, 19))


@pytest.mark.parametrize(
    "array",
    [ramp(4).astype(">f4"), np.ones(4, np.uint64), np.ones(4, np.complex64), np.ones(4, "f4, u1")["f0"], [1.0, 2.0]],
    ids=["big-endian", "uint64", "complex", "stride in no whole elements", "list"],
)
def test_what_no_descriptor_states_is_refused(array):
    with invalid():
        dnn.Memory.wrap(array)


@pytest.mark.parametrize("dtype", ["bf16", "f8_e5m2", "f8_e4m3"])
def test_ml_dtypes_arrays(dtype):
    memory = dnn.Memory.wrap(oracle.encode(ramp(2, 3), dtype))
    assert memory.desc.dtype == dtype
    np.testing.assert_array_equal(oracle.decode(memory.read()), ramp(2, 3))


def test_any_dlpack_producer(engine):
    array = harness.to_engine(ramp(4, 5), engine)
    memory = dnn.Memory.wrap(OnlyDLPack(array[1:, ::2]))
    assert memory.engine == engine
    array[1, 0] = -1
    np.testing.assert_array_equal(memory.read(), harness.to_host(array)[1:, ::2])


def test_any_cuda_array_interface_producer(gpu):
    array = harness.to_engine(ramp(4, 5), gpu)
    memory = dnn.Memory.wrap(OnlyCudaArrayInterface(array[1:, ::2]))
    assert memory.engine == gpu
    array[1, 0] = -1
    np.testing.assert_array_equal(memory.read(), array.get()[1:, ::2])


def test_a_wrapped_array_is_kept_alive(engine):
    buffer = dnn.Memory.wrap(harness.to_engine(ramp(1000), engine)).buffer
    gc.collect()
    others = [harness.to_engine(np.zeros(1000, np.float32), engine) for _ in range(8)]
    np.testing.assert_array_equal(harness.to_host(buffer), ramp(1000))
    assert not any(other.any() for other in others)


def test_pytorch_tensors(engine, torch):
    names = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f8_e4m3": "float8_e4m3fn", "s8": "int8"}
    for dtype, name in names.items():
        tensor = torch.tensor(ramp(1, 2, 2, 3), device=device_of(engine))
        tensor = tensor.contiguous(memory_format=torch.channels_last).to(getattr(torch, name))
        memory = dnn.Memory.wrap(tensor)
        assert (memory.engine, memory.desc) == (engine, dnn.MemoryDesc((1, 2, 2, 3), dtype, "nhwc"))
        np.testing.assert_array_equal(oracle.decode(memory.read()), ramp(1, 2, 2, 3))
        memory.write(-ramp(1, 2, 2, 3))
        np.testing.assert_array_equal(tensor.float().cpu().numpy(), -ramp(1, 2, 2, 3))


def test_pytorch_views_and_parameters_as_arguments(engine, torch):
    src = torch.tensor(ramp(4, 5), device=device_of(engine), requires_grad=True)
    dst = torch.zeros(3, 3, device=device_of(engine))
    copy(engine, src[1:, ::2], dst)
    np.testing.assert_array_equal(dst.cpu().numpy(), ramp(4, 5)[1:, ::2])


def test_a_lazily_negated_pytorch_view_is_refused(engine, torch):
    negated = torch.tensor([1 + 2j], device=device_of(engine)).conj().imag
    with invalid("neg"):
        dnn.Memory.wrap(negated)


@pytest.mark.parametrize("use", [dnn.Memory.wrap, lambda tensor: dnn.reorder(tensor, "ab")], ids=["wrap", "reorder"])
def test_a_pytorch_tensor_whose_elements_are_not_in_memory_is_refused(engine, torch, use):
    whole = torch.ones(4, 3, device=device_of(engine))
    with invalid("sparse"):
        use(whole.to_sparse())
    with invalid("cannot be shared"):
        torch.vmap(use)(whole[None])
    part = whole[1:].T
    whole.untyped_storage().resize_(0)
    with invalid("no storage"):
        use(part)


@pytest.mark.parametrize(
    "src",
    [np.lib.stride_tricks.sliding_window_view(ramp(3), 2), np.frombuffer(bytearray(17), "f4", 4, 1).reshape(2, 2)],
)
def test_an_array_that_no_descriptor_states_is_named(cpu, src):
    with pytest.raises(dnn.InvalidArgumentError, match=r"^src"):
        execute(dnn.SoftmaxForwardDesc(cpu, src=f32(2, 2)), cpu, src=src, dst=ramp(2, 2))
