"""The rows of convolution, the products, attention, pooling and resampling."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from primdesc import functional
from primdesc.base.dtypes import DataType
from primdesc.base.errors import check_implemented
from primdesc.core.attributes import Attr
from primdesc.network.traced import Traced, apply, primitive
from primdesc.ops.matmul.desc import MatmulDesc
from primdesc.torch.backend.operators.table import Call, literal, row

Sizes = Sequence[int]


def _fpmath(call: Call, allowed: str) -> str:
    check_implemented(not call.dtype.is_integral, f"the result holds {call.dtype}; expected a floating-point type")
    return allowed if call.dtype == DataType.f32 else "strict"


def _per_axis(values: Sizes, rank: int) -> Sizes:
    return tuple(values) * rank if len(values) == 1 else values


@row("convolution")
def convolution(
    call: Call,
    x: Traced,
    weight: Traced,
    bias: Traced | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    """Convolve, or apply the transposed convolution."""
    stride, padding, dilation, extra = (_per_axis(v, x.ndim - 2) for v in (stride, padding, dilation, output_padding))
    fpmath = _fpmath(call, call.convolution_math)
    if transposed:
        return functional.conv_transpose(x, weight, bias, stride, padding, extra, groups, dilation, fpmath=fpmath)
    return functional.conv(x, weight, bias, stride, padding, dilation, groups, fpmath=fpmath)


@row("mm.default bmm.default")
def product(call: Call, x: Traced, y: Traced, bias: Traced | None = None) -> Traced:
    """Multiply matrices, or batches of them."""
    inputs = {"src": x, "weights": y, "bias": None if bias is None else bias[(None,) * (x.ndim - bias.ndim)]}
    return primitive(MatmulDesc, inputs, attr=Attr(fpmath=_fpmath(call, call.matmul_math)))


@row("addmm.default baddbmm.default")
def product_and_sum(call: Call, addend: Traced, x: Traced, y: Traced, beta: float = 1, alpha: float = 1) -> Traced:
    """Return `beta * addend + alpha * x @ y`. An addend times 0 is not read."""
    if alpha == beta == 1:
        return product(call, x, y, addend)
    scaled = apply("mul", product(call, x, y), literal(alpha, call.math), dtype=call.math)
    return scaled + addend.astype(call.math) * beta if beta else scaled


@row("attention", "primdesc")
def attention(
    call: Call, query: Traced, key: Traced, value: Traced, mask: Traced | None, is_causal: bool, scale: float | None
) -> Any:
    """Apply scaled dot-product attention, in which several heads may share their keys and values."""
    return functional.scaled_dot_product_attention(query, key, value, mask, 0.0, is_causal, scale, enable_gqa=True)


def _fused_attention(*names: str) -> Any:
    """Return the row of one of PyTorch's attention kernels, which takes these arguments after the three tensors."""

    def attend(call: Call, query: Traced, key: Traced, value: Traced, *args: Any, **kwargs: Any) -> Iterator[Traced]:
        given = dict(zip(names, args, strict=False)) | kwargs
        is_causal = given.get("is_causal", False)
        check_implemented(not given.get("dropout_p"), f"dropout_p is {given.get('dropout_p')}; primdesc has no dropout")
        check_implemented(not is_causal or query.shape[-2] == key.shape[-2], "the causal mask is not square")
        mask = given.get("attn_mask", given.get("attn_bias"))
        yield attention(call, query, key, value, mask, is_causal, given.get("scale"))

    return attend


_unmasked_attention = _fused_attention("dropout_p", "is_causal")
_masked_attention = _fused_attention("attn_bias", "compute_log_sumexp", "dropout_p", "is_causal")
row("_scaled_dot_product_flash_attention.default _scaled_dot_product_flash_attention_for_cpu")(_unmasked_attention)
row("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")(_masked_attention)


@row("_transformer_encoder_layer_fwd")
def encoder_layer(call: Call, x: Traced, width: int, heads: int, *arguments: Any) -> Traced:
    """Compute `nn.TransformerEncoderLayer`, which in inference is one operator. Its mask is not 0 for hidden keys."""
    qkv, out, (is_gelu, is_norm_first, eps) = arguments[0:2], arguments[2:4], arguments[4:7]
    norms, up, down = (arguments[7:9], arguments[9:11]), arguments[11:13], arguments[13:15]
    (mask, mask_type), (batch, length, _) = (*arguments[15:], None, None)[:2], x.shape
    if mask is not None:
        mask = ~(mask[:, None, None] if mask_type == 1 else mask).astype(bool)

    def linear(rows: Traced, weight: Traced, bias: Traced) -> Traced:
        return product(call, rows, weight.T, bias)

    def attend(rows: Traced) -> Traced:
        query, key, value = linear(rows, *qkv).reshape(batch, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        return linear(attention(call, query, key, value, mask, False, None).swapaxes(1, 2).reshape(-1, width), *out)

    def feed_forward(rows: Traced) -> Traced:
        return linear(apply("gelu_erf" if is_gelu else "relu", linear(rows, *up)), *down)

    x = x.reshape(-1, width)
    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        normalize = functools.partial(functional.layer_norm, normalized_shape=width, weight=weight, bias=bias, eps=eps)
        x = x + block(normalize(x)) if is_norm_first else normalize(x + block(x))
    return x


# The rows that are worth a network, and how far: one with a total below 2 gains less than its call costs.
WORTH: dict[Any, int] = {convolution: 2, encoder_layer: 2}
WORTH |= dict.fromkeys((product, product_and_sum, attention, _unmasked_attention, _masked_attention), 1)


@row("max_pool", "primdesc")
def _max_pool(
    call: Call, x: Traced, rank: int, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Any:
    window: list[Any] = [_per_axis(each, rank) for each in (kernel, stride or kernel, padding, dilation)]
    return functional.max_pool(x if x.ndim == rank + 2 else x[None], *[*window, ceil_mode])


def _enter_pooling(rank: int) -> None:
    @row(f"max_pool{rank}d_with_indices")
    def max_pool(
        call: Call,
        x: Traced,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        dilation: Sizes = (1,),
        ceil_mode: bool = False,
    ) -> Iterator[Traced]:
        yield _max_pool(call, x, rank, kernel, stride, padding, dilation, ceil_mode)

    @row(f"avg_pool{rank}d")
    def avg_pool(call: Call, x: Traced, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), *rest: Any) -> Any:
        check_implemented(not call.dtype.is_integral, f"input holds {call.dtype}; expected a floating-point type")
        window: list[Any] = [_per_axis(each, rank) for each in (kernel, stride or kernel, padding)]
        return functional.avg_pool(x, *window, *rest)


_enter_pooling(2)
_enter_pooling(3)


@row("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(call: Call, x: Traced, sizes: Sizes) -> Any:
    return _adaptive(x, sizes, functional.avg_pool, functional.mean)


@row("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Traced, sizes: Sizes) -> Iterator[Traced]:
    yield _adaptive(x, sizes, functional.max_pool, functional.amax)


def _adaptive(x: Traced, sizes: Sizes, pool: Any, reduce: Any) -> Any:
    """Pool where the windows are all alike. Otherwise reduce each window, one axis after another."""
    axes = list(enumerate(zip(x.shape[-len(sizes) :], sizes, strict=True), start=x.ndim - len(sizes)))
    if all(length % size == 0 for _, (length, size) in axes):
        kernel = [length // size for _, (length, size) in axes]
        return pool(x, kernel) if max(kernel) > 1 else x
    for axis, (length, size) in axes:
        windows = (slice(i * length // size, -(-(i + 1) * length // size)) for i in range(size))
        x = functional.cat([reduce(x[(*[slice(None)] * axis, each)], axis, True) for each in windows], axis)
    return x


@row("interpolate", "primdesc")
def _interpolate(call: Call, x: Traced, *options: Any) -> Any:
    check_implemented(not call.dtype.is_integral, f"input holds {call.dtype}; expected a floating-point type")
    return functional.interpolate(x, *options)
