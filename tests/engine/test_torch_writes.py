"""However primdesc writes a PyTorch tensor, autograd learns of it, as it does of PyTorch's in-place operations."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional
from tests.common import f32, invalid, ramp

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

SQUARE, CHANGED = f32(4, 4), "modified by an inplace operation"


def softmax(stream):
    return dnn.Primitive(dnn.SoftmaxForwardDesc(stream.engine, src=SQUARE, axis=1))


def execute(stream, tensor):
    primitive, src = softmax(stream), dnn.Memory(SQUARE, stream.engine)
    return lambda: primitive.execute(stream, src=src, dst=tensor)


def in_place(stream, tensor):
    primitive = softmax(stream)
    return lambda: primitive.execute(stream, src=tensor, dst=tensor)


def bound(stream, tensor):
    call = softmax(stream).bind(src=dnn.Memory(SQUARE, stream.engine), dst=tensor)
    return lambda: call(stream)


def transposed_in_place(stream, tensor):
    primitive = dnn.Primitive(dnn.ReorderDesc(stream.engine, src=f32(4, 4, tag="ba"), dst=SQUARE))
    return lambda: primitive.execute(stream, src=tensor.T, dst=tensor)


def as_scratchpad(stream, tensor):
    attr, x = dnn.Attr(scratchpad="user"), dnn.Memory(f32(2, 2), stream.engine)
    desc = dnn.ReorderDesc(stream.engine, src=f32(2, 2, tag="ba"), dst=x.desc, attr=attr)
    scratchpad = dnn.Memory(desc.scratchpad_desc, stream.engine, tensor)
    src = dnn.Memory(desc.src_desc, stream.engine, x.buffer)
    return lambda: dnn.Primitive(desc).execute(stream, src=src, dst=x, scratchpad=scratchpad)


def write(stream, tensor):
    memory, values = dnn.Memory.wrap(tensor), dnn.Memory(SQUARE, stream.engine)
    return lambda: memory.write(values, stream)


def write_to_a_submemory(stream, tensor):
    whole = dnn.Memory.wrap(tensor)
    part = dnn.Memory(whole.desc.submemory((2, 4), (2, 0)), whole.engine, whole.buffer)
    return lambda: part.write(ramp(2, 4))


def replayed(way):
    def prepare(stream, tensor):
        call = way(stream, tensor)
        call()
        stream.wait()
        with stream.capture() as graph:
            call()
        return graph.launch

    return prepare


WAYS = {
    "execute": execute,
    "a view": lambda stream, tensor: execute(stream, tensor[:]),
    "wrapped": lambda stream, tensor: execute(stream, dnn.Memory.wrap(tensor)),
    "adopted": lambda stream, tensor: execute(stream, dnn.Memory(SQUARE, stream.engine, tensor)),
    "in place": in_place,
    "reorder in place": transposed_in_place,
    "scratchpad": as_scratchpad,
    "bound": bound,
    "bound and wrapped": lambda stream, tensor: bound(stream, dnn.Memory.wrap(tensor)),
    "write": write,
    "submemory": write_to_a_submemory,
    "replayed execute": replayed(execute),
    "replayed bound": replayed(bound),
    "replayed write": replayed(write),
}


@pytest.fixture
def stream(engine):
    stream = dnn.Stream(engine, own=True)
    yield stream
    stream.wait()


def loss_that_saves(tensor):
    return (torch.ones_like(tensor, requires_grad=True) * tensor).sum()


@pytest.mark.parametrize("way", WAYS)
def test_backward_raises_after_each_write_of_a_saved_tensor(stream, torch_device, way):
    tensor = torch.ones(4, 4, device=torch_device)
    call = WAYS[way](stream, tensor)
    for _ in range(3):  # the first call is checked in full, and later ones are recognised
        loss = loss_that_saves(tensor)
        call()
        with pytest.raises(RuntimeError, match=CHANGED):
            loss.backward()


def test_out_of_a_function(torch_device):
    out = torch.ones(4, 4, device=torch_device)
    for _ in range(2):
        loss = loss_that_saves(out)
        functional.softmax(torch.zeros_like(out), 1, out=out)
        with pytest.raises(RuntimeError, match=CHANGED):
            loss.backward()


def test_what_is_not_written_keeps_its_version(stream, torch_device):
    src, dst = torch.ones(4, 4, device=torch_device), torch.ones(4, 4, device=torch_device)
    primitive = softmax(stream)
    call = primitive.bind(src=src, dst=dst)
    with stream.capture() as graph:
        call(stream)
    with invalid("stream"):
        call(None)
    dnn.Memory.wrap(dst).read()
    assert dst._version == 0
    graph.launch()
    primitive.execute(stream, src=src, dst=dst)
    assert (src._version, dst._version) == (0, 2)


@pytest.mark.parametrize("way", [execute, bound, write])
def test_inference_mode(stream, torch_device, way):
    ordinary = torch.ones(4, 4, device=torch_device)
    loss = loss_that_saves(ordinary)
    with torch.inference_mode():
        versionless = ordinary.clone()
        dnn.Memory.wrap(versionless).read()  # which waits for the clone
        way(stream, ordinary)()
        way(stream, versionless)()
    way(stream, versionless)()
    stream.wait()
    assert versionless.tolist() == ordinary.tolist() != np.ones((4, 4)).tolist()
    with pytest.raises(RuntimeError, match=CHANGED):
        loss.backward()


@pytest.mark.parametrize("way", [execute, bound, write])
def test_a_result_that_would_keep_its_old_gradient_is_refused_and_a_parameter_is_not(stream, torch_device, way):
    parameter = torch.nn.Parameter(torch.ones(4, 4, device=torch_device))
    result = parameter * 2
    call = way(stream, result)
    with invalid("autograd tracks", "detach()"):
        call()
    assert (result._version, result.tolist()) == (0, [[2] * 4] * 4)
    with torch.no_grad():
        call()
    way(stream, parameter)()
    way(stream, parameter.view(4, 4))()
    assert (result._version, parameter._version) == (1, 2)


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
@pytest.mark.parametrize("use", [dnn.Memory.wrap, lambda array: dnn.reorder(array, "abc")], ids=["wrap", "reorder"])
def test_a_nested_tensor_is_refused_as_such(use, layout):
    with invalid("is a nested tensor"):
        use(torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)], layout=layout))
