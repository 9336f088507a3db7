"""The functions and custom ops give the same whether our kernels or PyTorch's operations do the work."""

import functools
import math

import pytest

import primdesc as dnn
from primdesc import functional as F
from tests.common import invalid

torch = pytest.importorskip("torch")
nn, func, P = torch.nn, torch.func, dnn.torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

PAIRS, CONV, WINDOW = [(3, 0), (1, 4)], ([2, 1], [1, 0], [0, 1], [1, 2], 2), ([3, 2], [2, 2], [1, 0], [0, 1], [1, 1])


def op(name):
    return getattr(torch.ops.primdesc, name)


# Each takes images (2, 4, 5, 6) and a weight (4, 2, 3, 2). Most have arguments that PyTorch lacks.
CALLS = {
    "conv": lambda x, w: F.conv(x, w, w[:, 0, 0, 0], 2, "same", groups=2, mode="convolution", activation="gelu"),
    **{
        mode: lambda x, w, mode=mode: P.conv(x, w, None, (2, 1), PAIRS, (1, 2), 2, mode)
        for mode in ("zeros", "reflect", "replicate", "circular", "symmetric")
    },
    "transposed": lambda x, w: P.conv_transpose(x, w, w[0, :, 0, 0], 2, [(0, 2), (2, 0)], 1),
    "transposed, same": lambda x, w: F.conv_transpose(x[0], w, None, 3, "same", groups=2),
    "softmax": lambda x, w: F.softmax(x, 1),
    "log_softmax": lambda x, w: P.log_softmax(x, None),
    "max": lambda x, w: F.max_pool(x, 3, 2, 1, ceil_mode=True),
    "max, pairs": lambda x, w: P.max_pool(x, 3, (2, 1), [(2, 0), (1, 2)], (1, 2), True),
    "max, same": lambda x, w: P.max_pool(x[0], (2, 3), 2, "same"),
    "average": lambda x, w: F.avg_pool(x, 3, 2, 1, True),
    "average, pairs": lambda x, w: P.avg_pool(x, 3, 2, [(2, 0), (0, 1)], True),
    "average, same": lambda x, w: P.avg_pool(x, 4, 2, "same", False, False),
    "op of convolution": lambda x, w: op("convolution")(x, w, None, *CONV, False, "reflect", False),
    "op of data": lambda x, w: op("convolution_backward_data")(x, w, (2, 4, 10, 7), *CONV, False, "zeros", False),
    "op of weights": lambda x, w: op("convolution_backward_weights")(
        x[:, :, :2, :5].sin(), x, w, True, *CONV, False, "circular", False
    )[0],
    "op of softmax": lambda x, w: op("softmax")(x, 1, True, None),
    "op of softmax backward": lambda x, w: op("softmax_backward")(x, x.softmax(1), 1, False, x.dtype),
    "op of max": lambda x, w: op("pool")(x, True, "max", *WINDOW, False, False)[0],
    "op of average": lambda x, w: op("pool")(x, False, "avg_exclude_padding", *WINDOW, True, False)[0],
}


@pytest.fixture
def tensors(torch_device):
    torch.manual_seed(0)
    shapes = (2, 4, 5, 6), (2, 4, 5, 6), (4, 2, 3, 2)
    return [torch.randn(shape, dtype=torch.float64, device=torch_device) for shape in shapes]


@pytest.mark.parametrize("name", CALLS)
def test_transforms_agree_with_the_kernels(tensors, name):
    from torch.fx.experimental.proxy_tensor import make_fx

    (x, t, w), forward_ad = tensors, torch.autograd.forward_ad
    call = functools.partial(CALLS[name], w=w)
    want, slope = call(x), (call(x + 1e-6 * t) - call(x - 1e-6 * t)) / 2e-6
    torch.testing.assert_close(func.jvp(call, (x,), (t,)), (want, slope))
    with forward_ad.dual_level():
        torch.testing.assert_close(forward_ad.unpack_dual(call(forward_ad.make_dual(x, t))).tangent, slope)
    torch.testing.assert_close(func.vmap(call)(torch.stack([x, t])), torch.stack([want, call(t)]))
    torch.testing.assert_close(make_fx(lambda x: call(x))(t)(x), want)
    if not name.startswith("op"):
        torch.testing.assert_close(torch.fx.symbolic_trace(CALLS[name])(x, w), want)

    leaves = x.requires_grad_(), w.requires_grad_()
    result, both = call(x), torch.stack([want.sin(), want.cos()])
    backward = functools.partial(torch.autograd.grad, result, leaves, retain_graph=True, allow_unused=True)
    wanted = [gradient for gradient in backward(both[1]) if gradient is not None]
    batched = [gradient[1] for gradient in backward(both, is_grads_batched=True) if gradient is not None]
    torch.testing.assert_close(batched, wanted)
    torch.testing.assert_close(func.vjp(CALLS[name], x, w)[1](both[1])[: len(wanted)], tuple(wanted))


def test_a_transform_inside_the_compiler_or_around_it():
    model = nn.Sequential(nn.Conv1d(2, 2, 2), nn.MaxPool1d(2), nn.Softmax(1))
    x, t = torch.randn(2, 3, 2, 6)
    transforms = (
        lambda f: lambda x: func.jvp(f, (x,), (t,)),
        lambda f: func.vmap(lambda x: f(x)),
    )
    wanted = [transform(model)(x) for transform in transforms]
    P.convert(model)
    for transform, want in zip(transforms, wanted, strict=True):
        torch.compiler.reset()
        torch.testing.assert_close(torch.compile(transform(model), backend="aot_eager", fullgraph=True)(x), want)
        torch.testing.assert_close(transform(torch.compile(model, backend="eager"))(x), want)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int64])
def test_integers_give_the_same_under_a_transform(torch_device, dtype):
    torch.manual_seed(0)
    x = torch.randint(0, 100, (1, 2, 5, 6), device=torch_device).to(dtype)
    w = torch.randint(-9, 9, (3, 2, 2, 2), device=torch_device)
    for call in (
        lambda x: F.conv(x, w.float()),
        lambda x: F.conv(x, w.to(torch.int8), activation="relu"),
        lambda x: F.softmax(x, 1),
        lambda x: F.max_pool(x, 3, 2, 1, return_indices=True)[1],
        lambda x: F.max_pool(x, 2),
        lambda x: F.avg_pool(x, 3, 2, 1, count_include_pad=False),
        lambda x: F.avg_pool(x, 2, divisor_override=1),
    ):
        torch.testing.assert_close(func.vmap(call)(x[None])[0], call(x))


def test_out_is_written_under_a_tracer():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, out = torch.tensor([1.0, 2.0]), torch.zeros(2, dtype=torch.float16)
    make_fx(lambda x, out: F.softmax(x, out=out))(0 * x, out.clone())(x, out)
    torch.testing.assert_close(out, x.softmax(0).half())
    with invalid("out has shape (2, 2)"):
        make_fx(lambda x: F.softmax(x, out=torch.zeros(2, 2)))(x)


def test_a_sum_is_not_a_rounded_mean_scaled(torch_device):
    layer = P.AvgPool2d(8, divisor_override=1)
    x = torch.zeros(1, 1, 8, 8, dtype=torch.float16, device=torch_device)
    x[0, 0, 0, 0] = 1
    result = layer(x.requires_grad_())
    assert result.item() == 1
    assert torch.autograd.grad(result, x, torch.full_like(result, 1024))[0].eq(1024).all()
    pixels = torch.tensor([[[1, 2], [2, 2]]], dtype=torch.uint8, device=torch_device)
    assert P.AvgPool2d(2, divisor_override=1)(pixels).tolist() == [[[7]]]


def test_a_window_of_only_padding_gives_minus_infinity(torch_device):
    x = torch.ones(1, 1, 2, 2, device=torch_device)
    assert P.MaxPool2d(2, 1, 1, 3)(x).item() == -math.inf
    assert P.max_pool(x, 2, 2, [(2, 0), (0, 0)]).flatten().tolist() == [-math.inf, 1]


@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
def test_layers_treat_what_is_not_finite_as_pytorch_does(torch_device, special):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 6, 7, device=torch_device)
    x[1, 0, 4, 4] = special
    x[0, :, :3, :4] = special
    for name, *options in ("MaxPool2d", 3, 2, 1), ("AvgPool2d", 3, 2, 1), ("Softmax", 1), ("LogSoftmax", 3):
        outcomes = []
        for module in P, nn:
            result = getattr(module, name)(*options)(x.requires_grad_())
            outcomes.append([result, *torch.autograd.grad(result, x, torch.ones_like(result))])
        torch.testing.assert_close(*outcomes, equal_nan=True, msg=lambda text: f"{name}: {text}")  # noqa: B023


def test_layers_take_the_tensors_that_only_pytorch_does():
    big = torch.tensor([[[[2**53 + 1, 2**53], [3, 3]]]])
    for layer, x in (
        (nn.MaxPool2d(2), big),
        (nn.AvgPool2d(2), big),
        (nn.Conv2d(1, 1, 1).requires_grad_(False)._apply(lambda p: torch.ones_like(p).long()), big),
        (nn.Softmax(0), torch.tensor(3.0)),
        (nn.Softmax(0), torch.randn([2] + [1] * 14)),
        (nn.Softmax(-1), torch.nested.as_nested_tensor([torch.randn(2, 3), torch.randn(1, 3)])),
        (nn.MaxPool2d(2), torch.quantize_per_tensor(torch.rand(1, 1, 2, 2), 0.1, 0, torch.quint8)),
    ):
        want = layer(x)
        P.convert(layer)
        torch.testing.assert_close(
            layer(x).unbind() if x.is_nested else layer(x), want.unbind() if x.is_nested else want
        )


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_named(layout):
    x, w = torch.nested.as_nested_tensor([torch.ones(1, 3), torch.ones(1, 3)], layout=layout), torch.ones(1, 1, 1)
    for call in lambda: F.conv(x, w), lambda: F.max_pool(x, 1), lambda: F.softmax(x):
        with invalid("input is nested"):
            call()
    with invalid("weight is nested"):
        F.conv(w, x)


def test_every_function_takes_out_for_a_tensor_that_is_pytorchs():
    x, out = (-1j * torch.arange(4.0).view(1, 1, 4)).conj().imag, torch.empty(1, 1, 2)  # lazily negated
    assert F.conv(x, torch.ones(1, 1, 3), out=out).tolist() == out.tolist() == [[[3, 6]]]
    assert F.avg_pool(x, 2, out=out).tolist() == out.tolist() == [[[0.5, 2.5]]]
    assert F.max_pool(x, 2, return_indices=True, out=out)[1].tolist() == out.tolist() == [[[1, 3]]]


def test_uint64_maxima_are_exact_under_a_transform():
    x = torch.tensor([[[2**63 + 1, 2**63, 5, 2**53 + 1]]], dtype=torch.uint64)
    assert P.max_pool(x, 2).tolist() == func.vmap(lambda x: F.max_pool(x, 2))(x).tolist() == [[[2**63 + 1, 2**53 + 1]]]


def test_reorder_does_not_drop_a_tangent():
    with invalid("under a PyTorch transform"), torch.autograd.forward_ad.dual_level():
        F.reorder(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))
