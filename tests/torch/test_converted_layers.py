"""Seeded random layers, converted and plain, side by side: values, types, strides, gradients and transforms."""

import contextlib
import copy
import io
import math
import random

import pytest

import primdesc as dnn

torch = pytest.importorskip("torch")
nn, func, P = torch.nn, torch.func, dnn.torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")

KINDS = "Conv", "ConvTranspose", "MaxPool", "AvgPool", "Softmax"
LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class Draw(random.Random):
    """A layer and an input. Sizes of 1 are common, since they make a format ambiguous."""

    def __init__(self, seed, kind, device, dtype):
        super().__init__(f"{kind} {seed}")
        torch.manual_seed(seed)
        if (kind, device, dtype) == ("MaxPool", "cuda", torch.float64):
            dtype = torch.float32  # PyTorch's channels-last f64 kernel can fault on a misaligned address
        self.device, self.dtype, self.rank = device, dtype, self.choice([1, 2, 2, 3])
        groups = self.choice([1, 1, 2])
        channels = groups * self.choice([1, 2, 3])
        self.layer = getattr(self, kind.lower())(channels, groups)
        for parameter in self.layer.parameters():
            values = torch.randn(parameter.shape, dtype=dtype, device=device) / 2
            parameter.data = self.laid_out(values) if self.random() < 0.4 else values
        batch = self.choice([[1], [1], [2], [2], [3], [], [0]] if self.random() < 0.5 else [[2]])
        self.x = self.tensor((*batch, channels, *[self.choice([1, 2, 4, 5, 6]) for _ in range(self.rank)]))

    def axes(self, low, high):
        return tuple(self.randint(low, high) for _ in range(self.rank))

    def conv(self, channels, groups):
        stride, padding = self.choice([(1, "same"), (1, 0), (self.axes(1, 2), self.axes(0, 2))])
        mode = self.choice(["zeros"] * 3 + ["reflect", "replicate", "circular"])
        options = self.axes(1, 3), stride, padding, self.axes(1, 2), groups, self.random() < 0.7, mode
        return getattr(nn, f"Conv{self.rank}d")(channels, groups * self.randint(1, 3), *options)

    def convtranspose(self, channels, groups):
        stride, dilation = self.axes(1, 3), self.choice([(1,) * self.rank, self.axes(1, 2)])
        extra = tuple(self.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
        options = self.axes(1, 3), stride, self.axes(0, 1), extra, groups, self.random() < 0.7, dilation
        return getattr(nn, f"ConvTranspose{self.rank}d")(channels, groups * self.randint(1, 3), *options)

    def window(self):
        kernel = self.axes(1, 3)
        return kernel, self.choice([None, self.axes(1, 3)]), tuple(self.randint(0, size // 2) for size in kernel)

    def maxpool(self, *_):
        options = self.axes(1, 2), self.random() < 0.3, self.random() < 0.5
        return getattr(nn, f"MaxPool{self.rank}d")(*self.window(), *options)

    def avgpool(self, *_):
        divisor = [self.choice([None, None, None, 1, 5])] * (self.rank > 1)
        return getattr(nn, f"AvgPool{self.rank}d")(*self.window(), self.random() < 0.5, self.random() < 0.5, *divisor)

    def softmax(self, *_):
        return self.choice([nn.Softmax, nn.LogSoftmax])(self.choice([None, 0, 1, -1]))

    def tensor(self, shape, dtype=None):
        """Small multiples of 1/4, so that maxima tie."""
        values = torch.randn(shape, dtype=dtype or self.dtype, device=self.device)
        return self.laid_out(values if values.is_complex() else (4 * values).round() / 4)

    def laid_out(self, values):
        how = self.choice(["contiguous", "last", "last", "moved", "permuted", "sliced", "expanded"])
        if how == "last" and values.ndim in LAST:
            return torch.empty_like(values, memory_format=LAST[values.ndim]).copy_(values)
        if how == "expanded" and values.shape[0] > 1:
            return values[:1].expand(values.shape)
        order = list(range(values.ndim))
        if how in ("last", "moved") or (how == "sliced" and self.random() < 0.5):
            order = [0, *order[2:], *order[1:2]]
        elif how == "permuted":
            self.shuffle(order)
        stored = values.new_empty([values.shape[axis] + (how == "sliced") for axis in order])
        stored = stored[tuple(slice(values.shape[axis]) for axis in order)]
        return stored.permute(*map(order.index, range(values.ndim))).copy_(values)


def draws(kind, device, dtypes, seeds):
    """Those that PyTorch takes, each with a converted copy of its layer."""
    for seed in seeds:
        draw = Draw(seed, kind, device, dtypes[seed % len(dtypes)])
        try:
            result = first(draw.layer(draw.x.detach().requires_grad_()))
        except (RuntimeError, ValueError):
            continue
        if result.numel() or not draw.x.numel():
            draw.is_finite = bool(result.isfinite().all())  # or else PyTorch's gradient of a maximum goes astray
            draw.converted = copy.deepcopy(draw.layer)
            for ours, theirs in zip(draw.converted.parameters(), draw.layer.parameters(), strict=True):
                ours.data = theirs.data  # with the very strides
            assert P.convert(draw.converted).swapped == [""]
            draw.name = f"seed {seed}: {draw.layer} on {draw.x.dtype} {tuple(draw.x.shape)} {draw.x.stride()}"
            yield draw


def first(result):
    return result[0] if isinstance(result, tuple) else result


def steps(tensor):
    """The strides that matter to `view`: no step is taken along an axis of size 1."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


def assert_same(got, want, name, eps, strides=True):
    for i, (ours, theirs) in enumerate(zip(*map(torch.utils._pytree.tree_leaves, (got, want)), strict=True)):
        scale = max([1, *theirs[theirs.isfinite()].abs().flatten().tolist()])
        close = {"rtol": 0, "atol": 8 * eps * scale if theirs.dtype != torch.int64 else 0}
        torch.testing.assert_close(ours, theirs, **close, msg=lambda text: f"{name}, tensor {i}: {text}")  # noqa: B023
        assert not strides or steps(ours) == steps(theirs), f"{name}, tensor {i}: {ours.stride()} {theirs.stride()}"


def is_ambiguous(tensor, rank):
    """Whether both formats are the same for it. cuDNN's backward pass then picks one for each gradient anew."""
    return tensor.shape[-rank - 1] == 1 or math.prod(tensor.shape[-rank:]) == 1


def check_passes(draw, autocast):
    with torch.autocast(draw.device, torch.bfloat16, autocast):
        with torch.no_grad():
            plain = [layer(draw.x) for layer in (draw.converted, draw.layer)]
        inputs = [draw.x.detach().requires_grad_() for _ in range(2)]
        results = [layer(x) for layer, x in zip((draw.converted, draw.layer), inputs, strict=True)]
    eps = torch.finfo(torch.bfloat16 if autocast else draw.dtype).eps
    eps *= 16 if eps < 1e-6 else 1  # for cuDNN's Winograd and FFT kernels
    assert_same(*plain, draw.name, eps)
    assert_same(*results, draw.name, eps)
    # With channels last and padding, PyTorch 2.11's CUDA average has a wrong gradient.
    is_wrong = draw.x.is_cuda and isinstance(draw.layer, nn.AvgPool1d | nn.AvgPool2d) and any(draw.layer.padding)
    if draw.is_finite and not is_wrong:
        gradient = draw.tensor(first(results[1]).shape, first(results[1]).dtype)
        got, want = (
            torch.autograd.grad(first(result), (x, *layer.parameters()), gradient)
            for result, x, layer in zip(results, inputs, (draw.converted, draw.layer), strict=True)
        )
        is_cudnn = draw.x.is_cuda and hasattr(draw.layer, "weight")
        is_open = is_cudnn and any(is_ambiguous(tensor, draw.rank) for tensor in (draw.x, gradient))
        assert_same(got, want, f"gradients of {draw.name}", eps, strides=not is_open)


@pytest.mark.parametrize("kind", KINDS)
def test_values_types_strides_and_gradients(torch_device, kind):
    dtypes = [torch.float32, torch.float64, torch.float32, torch.float16, torch.bfloat16]
    found = list(draws(kind, torch_device, dtypes + [torch.complex64] * kind.startswith("Conv"), range(30)))
    assert len(found) > 10
    for draw in found:
        check_passes(draw, autocast=draw.dtype == torch.float32 and draw.random() < 0.5)


def loss(f):
    return lambda x: f(x).sin().sum()


def dual(f, x, t):
    with torch.autograd.forward_ad.dual_level():
        return tuple(torch.autograd.forward_ad.unpack_dual(f(torch.autograd.forward_ad.make_dual(x, t))))


def traced_by_make_fx(f, x, t, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(f, **options)(x)(t)


def flops(f, x, t):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        result = f(x.detach().requires_grad_())
        torch.autograd.grad(result.sum(), list(f.parameters()) or [result])
    return result, torch.tensor(counter.get_total_flops())


def saved_by_the_jit(f, x, t):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(f, x), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))(t)


def exported(f, x, t):
    program = torch.export.export(f, (x,))
    assert "primdesc" not in str(program.graph)
    return program.module()(t)


class Tagged(torch.Tensor):
    pass


def of_a_subclass(f, x, t):
    result = f(x.as_subclass(Tagged))
    assert type(result) is Tagged
    return result.as_subclass(torch.Tensor)


def in_a_function_mode(f, x, t):
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return 2 * result if any(map(function.__name__.__contains__, ("conv", "pool", "softmax"))) else result

    with Doubling():
        return f(x)


def backward_alone(transform):
    """The forward pass is plain, so it runs our kernels. Only the backward pass meets the transform."""

    def run(f, x, t):
        x = x.detach().requires_grad_()
        result, leaves = f(x), (x, *f.parameters())

        def backward(gradient, **options):
            return torch.autograd.grad(result, leaves, gradient, retain_graph=True, **options)

        return transform(backward, result.detach().sin(), result.detach().cos())

    return run


def checkpointed(f, x, t):
    """The forward pass is repeated inside a batched backward pass, and must save the same tensors there."""
    from torch.utils.checkpoint import checkpoint

    result = checkpoint(f, x.requires_grad_(), use_reentrant=False)
    return torch.autograd.grad(result, x, torch.stack([result.sin(), result.cos()]), is_grads_batched=True)


def second_derivative(f, x, t):
    x = x.detach().requires_grad_()
    leaves = x, *f.parameters()
    gradients = torch.autograd.grad(loss(f)(x), leaves, create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), leaves)


def per_sample_gradients(f, x, t):
    gradient = func.grad(lambda parameters, x: func.functional_call(f, parameters, x).sin().sum(), (0, 1))
    return func.vmap(gradient, (None, 0))(dict(f.named_parameters()), torch.stack([x, t]))


def negated(x):
    return (-1j * x).conj().imag


# Each takes a module, an input, and another tensor like it.
TRANSFORMS = {
    "jvp": lambda f, x, t: func.jvp(f, (x,), (t,)),
    "jacfwd": lambda f, x, t: func.jacfwd(f)(x),
    "jacrev": lambda f, x, t: func.jacrev(f)(x),
    "linearize": lambda f, x, t: func.linearize(f, x)[1](t),
    "grad": lambda f, x, t: func.grad(loss(f))(x),
    "hessian": lambda f, x, t: func.hessian(loss(f))(x),
    "vmap": lambda f, x, t: func.vmap(f)(torch.stack([x, t])),
    "per-sample gradients": per_sample_gradients,
    "functionalize": lambda f, x, t: func.functionalize(f)(x),
    "forward_ad": dual,
    "make_fx": traced_by_make_fx,
    "make_fx before dispatch": lambda f, x, t: traced_by_make_fx(f, x, t, pre_dispatch=True),
    "FlopCounterMode": flops,
    "symbolic_trace": lambda f, x, t: torch.fx.symbolic_trace(f)(t),
    "jit.trace": saved_by_the_jit,
    "export": exported,
    "subclass": of_a_subclass,
    "function mode": in_a_function_mode,
    "negated input": lambda f, x, t: f(negated(x)),
    "second derivative": second_derivative,
    "vectorized hessian": lambda f, x, t: torch.autograd.functional.hessian(loss(f), x, vectorize=True),
    "gradient with no storage": lambda f, x, t: torch.autograd.grad(f(x.requires_grad_()).sgn().sum(), x),
    "negated gradient": backward_alone(lambda backward, g, h: backward(negated(g))),
    "batched gradients": backward_alone(lambda backward, g, h: backward(torch.stack([g, h]), is_grads_batched=True)),
    "vmap of backward": backward_alone(lambda backward, g, h: func.vmap(backward)(torch.stack([g, h]))),
    "make_fx of backward": backward_alone(lambda backward, g, h: traced_by_make_fx(lambda g: backward(g), g, h)),
    "forward_ad of backward": backward_alone(lambda backward, g, h: dual(lambda g: backward(g)[0], g, h)),
    "batched gradients of a checkpoint": checkpointed,
}


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.has_indices = layer, getattr(layer, "return_indices", False)

    def forward(self, x):
        return self.layer(x)[0] if self.has_indices else self.layer(x)


def check_transform(name, draw):
    x, t = draw.x.contiguous(), torch.randn(draw.x.shape, dtype=draw.dtype, device=draw.device)
    got, want = (TRANSFORMS[name](Model(layer), x.clone(), t) for layer in (draw.converted, draw.layer))
    assert_same(got, want, draw.name, 1e-13 if draw.dtype == torch.float64 else 1e-6, strides=False)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(torch_device, name):
    start = 20 * list(TRANSFORMS).index(name)
    for kind in KINDS:
        found = draws(kind, torch_device, [torch.float64], range(start, start + 20))
        check_transform(name, next(draw for draw in found if draw.is_finite and 1 < draw.x.numel() < 100))


def kernels_run(capsys, call):
    level = dnn.set_verbose(1)
    with contextlib.ExitStack() as stack:
        stack.callback(dnn.set_verbose, level)
        call()
    return capsys.readouterr().out.count(",exec,")


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_plain_calls_do_run_our_kernels(torch_device, capsys, layout):
    layers = nn.Conv2d(3, 4, 3), nn.ConvTranspose2d(4, 4, 2, 2), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.Softmax(1)
    model = nn.Sequential(*layers).to(torch_device, memory_format=layout)
    x = torch.randn(2, 3, 6, 6, device=torch_device).to(memory_format=layout)
    P.convert(model)
    for context in contextlib.nullcontext(), torch.inference_mode(), torch.device(torch_device):
        with context:
            assert kernels_run(capsys, lambda: model(x.clone())) == 5
    assert kernels_run(capsys, lambda: model(x).sum().backward()) == 5 + 6


@pytest.mark.parametrize("padding", [1, (0, 1)])
def test_a_padded_average_with_a_divisor_has_the_right_gradient_channels_last(engine, torch_device, padding):
    """PyTorch's own is wrong on the GPU, so the CPU judges."""
    layer = nn.AvgPool2d(3, 2, padding, divisor_override=5)
    x = torch.randn(2, 4, 9, 9, generator=torch.Generator().manual_seed(0), requires_grad=True)
    last = x.detach().to(torch_device, memory_format=torch.channels_last).requires_grad_()
    want, got = layer(x), P.AvgPool2d(3, 2, padding, divisor_override=5)(last)
    assert got.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(got.cpu(), want)
    (gradient,) = torch.autograd.grad(got, last, got.detach())
    torch.testing.assert_close(gradient.cpu(), torch.autograd.grad(want, x, want.detach())[0])
