"""`primdesc.torch`'s functions and custom ops under autograd, autocast, tracers, streams and graphs."""

import functools
import types

import numpy as np
import pytest

import primdesc as dnn
from tests.common import invalid, keep_busy

torch = pytest.importorskip("torch")
P, T = dnn.torch, torch.nn.functional

CONV = [2, 1], [1, 0], [0, 1], [1, 2], 2  # stride, padding, padding_end, dilation, groups
WINDOW = [3, 2], [2, 2], [1, 0], [1, 0], [1, 1], True  # kernel_size, stride, padding, padding_end, dilation, ceil_mode

# Each with the shapes of its tensors.
FUNCTIONS = {
    "conv": (lambda x, w, b: P.conv(x, w, b, (2, 1), 1, (1, 2), 2), [(1, 4, 4, 4), (2, 2, 2, 2), (2,)]),
    "conv reflect": (lambda x, w: P.conv(x, w, padding=2, padding_mode="reflect"), [(2, 2, 5), (2, 2, 3)]),
    "conv_transpose": (lambda x, w, b: P.conv_transpose(x, w, b, 2, 1, 1, 2), [(1, 2, 3, 2), (2, 2, 3, 2), (4,)]),
    "softmax": (lambda x: P.softmax(x, 1), [(2, 5, 2)]),
    "log_softmax": (P.log_softmax, [(3, 4)]),
    "max_pool": (lambda x: P.max_pool(x, 3, 2, 1, ceil_mode=True), [(1, 2, 6, 4)]),
    "avg_pool": (lambda x: P.avg_pool(x, 3, 2, 1, True, False), [(1, 2, 6, 4)]),
}


def random(*shape, device, dtype=torch.float32, channels_last=False):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.randn(shape, device=device, dtype=dtype).to(memory_format=layout).requires_grad_()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_gradients(torch_device, name):
    function, shapes = FUNCTIONS[name]
    tensors = [random(*shape, device=torch_device, dtype=torch.float64) for shape in shapes]
    assert torch.autograd.gradcheck(function, tensors)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize(
    "name", ["convolution", "transposed", "data", "weights", "softmax", "softmax_backward", "max", "pool_backward"]
)
def test_opcheck(torch_device, name):
    ops, last = torch.ops.primdesc, name in ("convolution", "weights", "softmax", "max")
    x, w, y = (random(*s, device=torch_device, channels_last=last) for s in ((2, 4, 7, 6), (4, 2, 3, 2), (2, 4, 3, 5)))
    plain, transposed = ((*CONV, flag, "zeros", last) for flag in (False, True))
    none = torch.empty(0, dtype=torch.uint8, device=torch_device)
    op, arguments = {
        "convolution": (ops.convolution, (x, w, random(4, device=torch_device), *plain)),
        "transposed": (ops.convolution, (x, w, None, *transposed)),
        "data": (ops.convolution_backward_data, (y, w, x.shape, *plain)),
        "weights": (ops.convolution_backward_weights, (x.detach()[:, :, :6], y, w, True, *transposed)),
        "softmax": (ops.softmax, (x, 1, False, None)),
        "softmax_backward": (ops.softmax_backward, (x, x.detach().softmax(2), 2, False, torch.float32)),
        "max": (ops.pool, (x, True, "max", *WINDOW, last)),
        "pool_backward": (ops.pool_backward, (y, none, (2, 4, 5, 10), "avg_include_padding", *WINDOW, last)),
    }[name]
    assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


def network(functions, x, w, b):
    conv, conv_transpose, max_pool, avg_pool, log_softmax = functions
    x = conv_transpose(max_pool(conv(x, w, b, 1, "same"), 2), w, None, 2)
    return log_softmax(avg_pool(x, 3, 2, 1), 1)


OURS = P.conv, P.conv_transpose, P.max_pool, P.avg_pool, P.log_softmax
THEIRS = T.conv2d, T.conv_transpose2d, T.max_pool2d, T.avg_pool2d, T.log_softmax


def with_gradients(function, functions, tensors):
    result = function(functions, *tensors)
    return result, *torch.autograd.grad(result.square().mean(), tensors)


@pytest.mark.parametrize(("backend", "sizes"), [("inductor", [8]), ("aot_eager", [8, 11, 14])])
def test_one_whole_graph_is_traced(torch_device, backend, sizes):
    torch.compiler.reset()
    traced = torch.compile(network, backend=backend, fullgraph=True)
    for size in sizes:  # from the second on, the size is symbolic
        shapes = (2, 3, size, size), (8, 3, 3, 3)
        tensors = [
            *(random(*s, device=torch_device, channels_last=True) for s in shapes),
            random(8, device=torch_device),
        ]
        # With channels last and padding, PyTorch 2.11's CUDA average has a wrong gradient.
        plain = [tensor.detach().contiguous().requires_grad_() for tensor in tensors]
        got, want = with_gradients(traced, OURS, tensors), with_gradients(network, THEIRS, plain)
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-3)


def test_the_plain_functions_are_traced_too():
    F = dnn.functional
    plain = functools.partial(F.conv, activation="abs"), F.conv_transpose, F.max_pool, F.avg_pool, F.log_softmax
    tensors = [torch.randn(shape) for shape in ((2, 3, 8, 8), (8, 3, 3, 3), (8,))]
    traced = torch.compile(network, backend="eager", fullgraph=True)
    torch.testing.assert_close(traced(plain, *tensors), network(plain, *tensors), rtol=1e-4, atol=1e-3)


def test_a_stride_may_be_symbolic():
    def layers(x, w, stride):
        x = P.conv_transpose(P.conv(x, w, stride=stride, padding="same"), w, stride=stride, padding=[(0, stride)])
        return P.avg_pool(x, 2, stride, divisor_override=stride)

    arguments = torch.randn(1, 1, 9), torch.randn(1, 1, 3), 2
    traced = torch.compile(layers, backend="eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(traced(*arguments), layers(*arguments))


def test_autocast_gives_pytorchs_types_and_f32_gradients(torch_device):
    x, w, b = (random(*shape, device=torch_device) for shape in ((2, 8, 9, 9), (16, 8, 3, 3), (16,)))
    with torch.autocast(torch_device, torch.bfloat16):
        got, want = P.conv(x, w, b), T.conv2d(x, w, b)
        direct = torch.ops.primdesc.convolution(x, w, b, [1, 1], [0, 0], [0, 0], [1, 1], 1, False, "zeros", False)
        assert torch.equal(direct, got)
        assert torch.equal(dnn.functional.conv(x.detach(), w.detach(), b.detach()), got)
        assert P.softmax(got, 1).dtype == T.softmax(want, 1).dtype
        assert P.conv(x.double(), w.double()).dtype == torch.float64
    torch.testing.assert_close(got, want, rtol=2e-2, atol=0.1)
    gradients = (torch.autograd.grad(result.float().sum(), (x, w, b)) for result in (got, want))
    torch.testing.assert_close(*gradients, rtol=2e-2, atol=0.5)


def test_a_second_derivative_reaches_weights_that_were_cast(torch_device):
    x, w = (random(*shape, device=torch_device) for shape in ((2, 8, 9, 9), (16, 8, 3, 3)))

    def of_weights(conv):
        with torch.autocast(torch_device, torch.bfloat16):
            result = conv(x, w)
        (of_input,) = torch.autograd.grad(result.float().sum(), x, create_graph=True)
        return torch.autograd.grad(of_input.sum(), w)

    torch.testing.assert_close(of_weights(P.conv), of_weights(T.conv2d), rtol=2e-2, atol=0)


@pytest.mark.parametrize("input_last", [False, True])
@pytest.mark.parametrize("weight_last", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_either_tensor_asks_for_channels_last_for_the_result_and_the_gradients(input_last, weight_last, channels):
    x = random(2, channels, 5, 5, device="cpu", channels_last=input_last)
    w = random(4, channels, 3, 3, device="cpu", channels_last=weight_last)
    result = P.conv(x, w)
    assert result.is_contiguous() != (input_last or weight_last)
    layout = torch.channels_last if input_last or weight_last else torch.contiguous_format
    assert all(each.is_contiguous(memory_format=layout) for each in torch.autograd.grad(result.sum(), (x, w)))


def test_only_the_gradients_that_are_needed_are_computed(capsys):
    x, w, b = torch.ones(2, 1, 4), torch.ones(3, 1, 2), torch.zeros(3, requires_grad=True)
    level = dnn.set_verbose(1)
    P.conv(x, w, b).sum().backward()
    dnn.set_verbose(level)
    assert b.grad.tolist() == [6, 6, 6]
    assert "backward" not in capsys.readouterr().out


def test_the_compiler_gets_our_ops_and_export_gets_pytorchs():
    model = torch.nn.Sequential(P.Conv2d(3, 4, 3), P.ConvTranspose2d(4, 4, 2), P.MaxPool2d(2), P.Softmax(1))
    x, graphs = torch.randn(1, 3, 5, 5), []

    def note(module, _):
        graphs.append(str(module.graph))
        return module

    torch.compiler.reset()
    torch.compile(model, backend=note, fullgraph=True)(x)
    assert graphs[0].count("torch.ops.primdesc.") == 4
    for strict in False, True:
        exported = torch.export.export(model, (x,), strict=strict)
        assert "primdesc" not in str(exported.graph)
        torch.testing.assert_close(exported.module()(2 * x), model(2 * x))
    assert model.to("meta")(x.to("meta")).shape == (1, 4, 2, 2)


def test_out_tells_autograd_that_it_has_changed():
    x, scale = torch.ones(3), torch.ones(3, requires_grad=True)
    loss = (x * scale).sum()
    dnn.functional.softmax(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with invalid("out is given"):
        dnn.functional.softmax(scale, out=x)


@pytest.mark.parametrize("name", ["softmax", "reorder", "blocks"])
def test_an_out_that_requires_a_gradient_is_refused(name):
    F, x = dnn.functional, torch.ones(2)
    call = {"softmax": F.softmax, "reorder": F.reorder}.get(name)
    call = call or functools.partial(F.reorder, source=dnn.MemoryDesc((2,), "f32", "A2a"))
    out = 3 * torch.ones(2, requires_grad=True)
    with invalid("out requires a gradient"):
        call(x, out=out)
    assert out.tolist() == [3, 3]
    with torch.no_grad():
        assert torch.equal(call(x, out=out), call(x))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64])
def test_an_integer_input_gives_the_same_with_a_gradient(dtype):
    x, w = torch.ones(1, 1, 3, dtype=dtype), torch.full((1, 1, 2), 0.25)
    want = dnn.functional.conv(x, w)
    torch.compiler.reset()
    for conv in dnn.functional.conv, torch.compile(dnn.functional.conv, backend="eager", fullgraph=True):
        got = conv(x, w.requires_grad_())
        torch.testing.assert_close(got, want)
        assert torch.autograd.grad(got.sum(), w)[0].tolist() == [[[2, 2]]]
    with invalid(f"input holds {dtype}"):
        P.conv(x, w)


def test_tracers_learn_the_type_that_pooling_gives_for_int64():
    x = torch.ones(1, 1, 2, dtype=torch.int64)
    assert P.max_pool(x.to("meta"), 2).dtype == P.max_pool(x, 2).dtype


def test_options_may_be_spelled_as_for_the_plain_functions():
    x = torch.ones(1, 1, 4)
    assert P.conv(x, x, stride=np.int64(2), padding="same").shape == (1, 1, 2)
    assert P.avg_pool(x, np.uint8(1), 3, "same", divisor_override=2).shape == (1, 1, 2)  # 0 - 1 must not wrap around
    assert P.softmax(x, dtype="f64").dtype == P.softmax(x, dtype=np.float64).dtype == torch.float64


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: P.conv(x, x.to("meta")), "weight or bias is on meta"),
        (lambda x: P.conv_transpose(x, x, output_padding=None), "output_padding is (None,)"),
        (lambda x: P.conv_transpose(x, x, padding=None), "padding is None"),
        (lambda x: dnn.functional.conv(x, x, activation=["relu"]), "activation is ['relu']"),
        (lambda x: dnn.functional.conv(x, x, fpmath="fast"), "fpmath is 'fast'"),
        (lambda x: P.conv(x.to_sparse(), x), "input is torch.sparse_coo"),
        (lambda x: P.max_pool(x.to_sparse(), 2), "input is torch.sparse_coo"),
        (lambda x: P.softmax(torch.nested.as_nested_tensor([x, x], layout=torch.jagged)), "input is nested"),
        (lambda x: P.AvgPool1d(2)(x.tolist()), "input is a list"),
        (lambda x: P.avg_pool(x + 0j, 2, divisor_override=1), "input holds torch.complex64"),
        (lambda x: P.max_pool(x, 2, ceil_mode=None), "ceil_mode is None"),
        (lambda x: P.avg_pool(x, 2, 0, divisor_override=1), "stride is (0,)"),
        (lambda x: P.avg_pool(x, 2, divisor_override="1"), "divisor_override is '1'"),
    ],
)
def test_bad_input_is_named(call, words):
    with invalid(words):
        call(torch.ones(1, 1, 4, requires_grad=True))


def test_awkward_tensors():
    class Subclass(torch.Tensor):
        pass

    values = torch.tensor([1.0, 2.0])
    for tensor in values.as_subclass(Subclass), (-1j * values).conj().imag, values.long():
        torch.testing.assert_close(dnn.functional.softmax(tensor).float(), values.softmax(0))
    with invalid("input", "sparse"):
        dnn.functional.softmax(values.to_sparse())
    with invalid("input is a list"):
        P.softmax([1])


@pytest.fixture
def cuda(gpu):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    shapes = (4, 32, 12, 12), (32, 32, 3, 3)
    return [random(*shape, device="cuda", dtype=torch.float16, channels_last=True) for shape in shapes]


def step(x, w):
    result = P.conv(x, w)
    return result.detach(), *torch.autograd.grad(result, (x, w), torch.ones_like(result))


def test_both_passes_are_on_pytorchs_stream_and_allocator(gpu, cuda):
    import cupy

    def refuse(nbytes):
        raise AssertionError(f"CuPy was asked for {nbytes} bytes")

    (x, w), side = cuda, torch.cuda.Stream()
    want = step(x, w)
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    keep_busy(dnn.Stream(gpu, side).native)
    with torch.cuda.stream(side), cupy.cuda.using_allocator(refuse), torch.autograd.set_multithreading_enabled(False):
        got = [tensor.clone() for tensor in step(late.copy_(x.detach()).requires_grad_(), w)]
    torch.cuda.synchronize()
    torch.testing.assert_close(got, list(want), rtol=0, atol=0)


def test_both_passes_can_be_in_pytorchs_cuda_graph(gpu, cuda):
    (x, w), graph = cuda, torch.cuda.CUDAGraph()
    want = step((2 * x).detach().requires_grad_(), w.detach().requires_grad_())
    with torch.cuda.graph(graph):
        got = step(x, w)
    x.detach().mul_(2)
    graph.replay()
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_follows_pytorchs_setting(gpu, cuda, monkeypatch, capsys, allowed):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
    level = dnn.set_verbose(1)
    P.conv(*(tensor.float() for tensor in cuda))
    dnn.set_verbose(level)
    assert ("attr-fpmath:tf32" in capsys.readouterr().out) == allowed


def test_tf32_is_off_wherever_pytorch_would_not_use_it(monkeypatch):
    from primdesc.ops.convolution.pytorch import fpmath

    data = types.SimpleNamespace(dtype=torch.float32, is_cuda=True)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert fpmath(data) == "tf32"
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.cudnn, "enabled", False)
        assert fpmath(data) == "strict"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert fpmath(data) == "strict"


def test_without_cudnn_the_convolution_is_pytorchs(gpu, cuda, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    got, want = P.conv(*cuda), T.conv2d(*cuda)
    assert torch.equal(got, want)
    assert (got.stride(), got.grad_fn.name()) == (want.stride(), want.grad_fn.name())
