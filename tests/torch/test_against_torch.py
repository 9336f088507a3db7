"""Seeded random problems through our functions and PyTorch's, gradients included. PyTorch computes in f64."""

import random

import pytest

from primdesc import functional as F

torch = pytest.importorskip("torch")
T = torch.nn.functional

TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


class Draw(random.Random):
    def __init__(self, seed, device):
        super().__init__(seed)
        torch.manual_seed(seed)
        self.device, self.dtype, self.rank = device, TYPES[seed % 4], seed % 3 + 1

    def axes(self, low, high):
        return tuple(self.randint(low, high) for _ in range(self.rank))

    def tensor(self, *shape):
        values = torch.randn(shape, dtype=torch.float64).to(self.device, self.dtype)
        if len(shape) > 2 and self.random() < 0.5:
            values = values.movedim(1, -1).contiguous().movedim(-1, 1)
        return values

    def images(self, channels, sizes):
        images = self.tensor(self.randint(1, 3), channels, *sizes)
        return images[0] if self.random() < 0.2 else images


def assert_agree(ours, theirs, tensors):
    """Without gradients, which is `functional`'s own way, and with them, which is `primdesc.torch`'s."""
    exact = [tensor.cpu().double().contiguous().requires_grad_() for tensor in tensors]
    tracked = [tensor.clone().requires_grad_() for tensor in tensors]
    want, plain, got = theirs(*exact), ours(*tensors), ours(*tracked)
    gradient = torch.randn_like(got)
    wanted = want, want, *torch.autograd.grad(want, exact, gradient.cpu().double())
    eps = max(torch.finfo(got.dtype).eps, 2**-49)  # in f64, the order of a long sum shows, and BLAS chooses it
    for found, expected in zip((plain, got, *torch.autograd.grad(got, tracked, gradient)), wanted, strict=True):
        assert (found.dtype, found.device) == (tensors[0].dtype, tensors[0].device)
        sums = 32 * min(eps, 2**-23) if found is plain else 8 * eps  # a gradient may come from a rounded result
        torch.testing.assert_close(found.cpu().double(), expected, rtol=eps, atol=sums * expected.abs().max().item())


@pytest.mark.parametrize("seed", range(24))
def test_conv(torch_device, seed):
    draw = Draw(seed, torch_device)
    groups, kernel, dilation = draw.choice([1, 1, 2, 8]), draw.axes(1, 4), draw.axes(1, 2)
    channels, outputs = (draw.choice([1, 3, 8]) for _ in range(2))
    stride, padding = draw.choice([(1, "same"), (draw.axes(1, 3), draw.axes(0, 2)), (2, 1)])
    tensors = [draw.images(groups * channels, draw.axes(7, 10)), draw.tensor(groups * outputs, channels, *kernel)]
    tensors += [draw.tensor(groups * outputs)] * draw.randint(0, 1)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    theirs = getattr(T, f"conv{draw.rank}d")
    assert_agree(lambda *t: F.conv(*t, **options), lambda *t: theirs(*t, **options), tensors)


@pytest.mark.parametrize("seed", range(16))
def test_conv_transpose(torch_device, seed):
    draw = Draw(seed, torch_device)
    groups, stride, dilation = draw.choice([1, 2]), draw.axes(1, 3), draw.axes(1, 3)
    channels, outputs = (draw.choice([1, 3, 8]) for _ in range(2))
    extra = tuple(draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
    tensors = [
        draw.images(groups * channels, draw.axes(3, 6)),
        draw.tensor(groups * channels, outputs, *draw.axes(1, 4)),
    ]
    tensors += [draw.tensor(groups * outputs)] * draw.randint(0, 1)
    options = {"stride": stride, "padding": draw.axes(0, 1), "output_padding": extra, "dilation": dilation}
    theirs = getattr(T, f"conv_transpose{draw.rank}d")
    assert_agree(
        lambda *t: F.conv_transpose(*t, groups=groups, **options),
        lambda *t: theirs(*t, groups=groups, **options),
        tensors,
    )


@pytest.mark.parametrize("seed", range(8))
def test_softmax(torch_device, seed):
    draw = Draw(seed, torch_device)
    x, name = draw.tensor(3, *draw.axes(1, 40)), draw.choice(["softmax", "log_softmax"])
    dim = draw.randrange(-x.ndim, x.ndim)
    assert_agree(lambda x: getattr(F, name)(x, dim), lambda x: getattr(T, name)(x, dim), [x])


@pytest.mark.parametrize("seed", range(24))
def test_pooling(torch_device, seed):
    draw = Draw(seed, torch_device)
    kernel, name = draw.axes(1, 4), draw.choice(["max_pool", "avg_pool"])
    options = {
        "kernel_size": kernel,
        "stride": draw.choice([kernel, draw.axes(1, 3)]),
        "padding": tuple(draw.randint(0, size // 2) for size in kernel),
        "ceil_mode": draw.random() < 0.5,
    }
    if name == "max_pool":
        options["dilation"] = draw.axes(1, 2)
    else:
        options["count_include_pad"] = draw.random() < 0.5
        options |= {"divisor_override": 5} if draw.rank > 1 and draw.random() < 0.4 else {}
    x, theirs = draw.images(draw.choice([3, 8]), draw.axes(7, 12)), getattr(T, f"{name}{draw.rank}d")
    assert_agree(lambda x: getattr(F, name)(x, **options), lambda x: theirs(x, **options), [x])
    if name == "max_pool":
        want = theirs(x.cpu().double(), return_indices=True, **options)[1]
        for input in x, x.clone().requires_grad_():
            torch.testing.assert_close(F.max_pool(input, return_indices=True, **options)[1].cpu(), want)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_complex_numbers_in_groups(torch_device, name):
    torch.manual_seed(0)
    shapes = (2, 4, 6, 5), (4, 2, 3, 2), (4,)
    tensors = [torch.randn(shape, dtype=torch.complex128, device=torch_device, requires_grad=True) for shape in shapes]
    options = {"stride": 2, "padding": 1, "groups": 2}
    got, want = (f(tensors[0].conj(), *tensors[1:], **options) for f in (getattr(F, name), getattr(T, name + "2d")))
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(result.abs().sum(), tensors) for result in (got, want)))


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "relu6", "gelu", "silu", "hardswish", "softplus", "tanh"])
@pytest.mark.parametrize("transposed", [False, True])
def test_our_own_options_mean_the_same_with_a_gradient(activation, transposed):
    torch.manual_seed(0)
    x, w = torch.randn(2, 3, 8, 7), torch.randn(3, 3, 3, 1)
    function = F.conv_transpose if transposed else F.conv
    options = {"stride": 2, "padding": "same", "mode": "convolution"}
    want = getattr(T, activation)(function(x, w, **options))
    for weight in w, w.clone().requires_grad_():
        torch.testing.assert_close(function(x, weight, activation=activation, **options), want)
