"""The table's rows and PyTorch's decompositions give eager's values, types and strides, with nothing left over."""

import math

import pytest

from tests.torch.backend.comparing import check, torch

F = torch.nn.functional


def activations(x, y):
    functions = F.relu, F.relu6, F.silu, F.gelu, F.mish, F.hardswish, F.hardsigmoid, F.elu, F.selu, F.softplus
    unary = torch.tanh, torch.sigmoid, torch.erf, torch.round, torch.floor, torch.sign, torch.neg, torch.cos
    others = F.leaky_relu(x, 0.2), F.gelu(x, approximate="tanh"), F.celu(x, 2.0), F.glu(x, 1), F.logsigmoid(y)
    return *(function(3 * x) for function in functions + unary), *others, F.prelu(x, y[0, :, 0, 0])


def arithmetic(x, y):
    powers = x**2, x**3, x.abs() ** 0.5, x.abs() ** 1.7, 2**y, y.exp2(), x.abs() ** y
    clamps = x.clamp(-0.5, 0.5), x.clamp(min=y), x.clamp(1, -1), x.maximum(y)
    sums = torch.add(x, y, alpha=3), 1 - x, x / y, x % 0.7, x.div(0.3, rounding_mode="floor"), x.lerp(y, 0.3)
    return *powers, *clamps, *sums, x.masked_fill(y > 0, -math.inf), torch.where(~(x < y) & (y != 0), x, 2.0)


def types(x, y):
    whole, half = (9 * x).long(), x.half()
    integers = (
        whole // 4,
        whole % -3,
        whole / 2,
        whole * 0.5,
        ~whole,
        whole.relu(),
        whole.abs() ** 2,
        whole.clamp(-2, 3),
        whole.to(torch.uint8) + 200,
        whole > 0.5,
    )
    truths = (x > 0) + (y > 0), (x > 0).sum(1), (x > 1).any(2), (x > -1).all(), whole.int().sum()
    return *integers, *truths, (half * 1e-3) * 0 + half * y.double().sum().sign(), half * 0 * 1e5, half.double()


def movement(x, y):
    views = x.permute(0, 2, 3, 1).reshape(-1, 4), x[:, 1::2, -3:, 2], x.unbind(1)[2], x.split([1, 3], 1)[1]
    copies = y.roll((1, -2), (2, 3)), x.roll(5), x.flip(1, 3), y.repeat(2, 1, 2, 1, 3), torch.stack([x, y], 2)
    pads = F.pad(x, (1, -1, 0, 2), value=3), F.pad(y, (1, 2, 2, 1), "reflect"), F.pad(y, (1, 1, 2, 0), "circular")
    written = y.clone()
    written[:, 1:3] += 1
    written[-1] = 5
    written[:, x[0, :, 0] > 0] = -1
    written[..., ::2] *= 2
    return (
        *(view + 1 for view in views),
        *copies,
        *pads,
        F.pixel_shuffle(y, 2),
        y.tril(),
        y.unfold(3, 3, 2) * 2,
        written,
    )


def indexing(x, y):
    rows = torch.arange(5, -4, -3, device=x.device)
    ids = y.argmax(1)
    constants = torch.full((2, 3), 7, device=x.device), torch.ones_like(x), torch.linspace(0, 1, 5, device=x.device)
    picked = y[:, :, rows], y[:, ids[0, :2, :3], rows], y[:, ids[0, 0, :3], :, rows], y.index_select(1, ids[0, 0])
    return *constants, *picked, y.gather(1, ids[:, None]), F.embedding(ids, y[0, :, 0])


def statistics(x, y):
    weight = y[0, :, 0, 0]
    reductions = x.sum((0, 2)), x.mean(), y.amax(1, True), *y.min(2), *torch.var_mean(y, 1), y.std(), y.norm(dim=3)
    norms = F.group_norm(y, 2, weight, weight), F.instance_norm(y, weight=weight), F.layer_norm(x, (6, 6))
    more = (
        F.rms_norm(y, (6,)),
        F.normalize(y),
        F.batch_norm(x, None, None, training=True),
        torch._weight_norm(y, y[:, :1, :1, :1]),
    )
    return *reductions, *norms, *more, x.softmax(1), y.log_softmax(-1)


def windows(x, y):
    pools = F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
    short = F.max_pool1d(y[0], 2), F.avg_pool1d(y[0], 2), F.max_pool2d(y[0], 2), F.max_pool3d(y, 2)
    adaptive = F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_avg_pool2d(x, 4)
    # On CUDA, PyTorch's tracer drops channels last in a linear interpolation of under 16 channels, and eager does not.
    resized = F.interpolate(x, scale_factor=2), F.interpolate(y, (5, 9), mode="bilinear", align_corners=True)
    return *pools, *short, *adaptive, F.adaptive_max_pool2d(y, 4), *resized


def products(x, y):
    weight, matrix = y[..., :3, :3].repeat(2, 1, 1, 1), y[0, 0]
    convolutions = (
        F.conv2d(x, weight[:, :2], y[0, :, 0, 0], 2, 1, groups=2),
        F.conv1d(y[:, :, 0], weight[..., 0], padding=1),
    )
    sums = torch.addmm(matrix * math.nan, matrix, matrix, beta=0), torch.baddbmm(matrix, y[0], y[1], beta=2, alpha=3)
    attend = F.scaled_dot_product_attention
    attended = attend(y, y, y, is_causal=True), attend(y, y[:, :2], y[:, 2:], matrix > 0, enable_gqa=True)
    transposed = F.conv_transpose2d(x, weight, stride=2, output_padding=1)
    return *convolutions, transposed, *sums, *attended, F.linear(y, matrix, matrix[0]), y @ y.mT, matrix @ matrix[0]


@pytest.mark.parametrize(
    "function", [activations, arithmetic, types, movement, indexing, statistics, windows, products]
)
def test_operators_equal_eager(torch_device, function):
    x, y = torch.randn(2, 2, 4, 6, 6, device=torch_device)
    check(function, x.contiguous(memory_format=torch.channels_last), y.clone())


def test_attention_has_the_strides_of_pytorchs_kernel(torch_device):
    heads = torch.randn(2, 8, 2, 16, device=torch_device).transpose(1, 2)
    check(lambda x: F.scaled_dot_product_attention(x, x, x), heads)


def test_attention_that_pytorch_has_already_given_to_a_kernel_is_taken(torch_device):
    layer = torch.nn.MultiheadAttention(32, 2, device=torch_device).eval()
    check(lambda x: layer(x, x, x, need_weights=False)[0], torch.randn(8, 2, 32, device=torch_device))


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_an_encoder_layer_is_taken_on_its_fast_path(torch_device, options):
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, device=torch_device, **options).eval()
    padding = torch.arange(8, device=torch_device) >= torch.tensor([[8], [5]], device=torch_device)
    x = torch.randn(2, 8, 32, device=torch_device)
    check(lambda x: (layer(x), layer(x, src_key_padding_mask=padding)[:, :5] + 0), x)
