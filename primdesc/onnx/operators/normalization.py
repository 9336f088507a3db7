"""The normalizations. Statistics are in f32 at least, whatever `stash_type` allows."""

from collections.abc import Callable
from typing import Any, Literal

from numpy.lib.array_utils import normalize_axis_index

from primdesc import functional as F
from primdesc.base.errors import check_implemented
from primdesc.network.traced import Traced, apply, primitive
from primdesc.onnx.operators.reductions import reduced
from primdesc.onnx.values import given, number
from primdesc.ops.lrn.desc import LrnForwardDesc


def _widened(x: Traced) -> Traced:
    return x.astype(number(0, x).dtype)


def _moments(x: Traced, axes: list[int]) -> tuple[Traced, Traced]:
    mean = reduced("Mean", _widened(x), axes)
    return mean, reduced("Mean", apply("square", _widened(x) - mean), axes)


def _batch_normalization(
    x: Traced,
    scale: Traced,
    bias: Traced,
    mean: Traced,
    variance: Traced,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: int,
) -> Any:
    check_implemented(training_mode or outputs == 1, "it has the outputs of training, which need opset 14 or later")
    images, running = x[:, None] if x.ndim == 1 else x, []
    if training_mode:
        own = [each.reshape(-1) for each in _moments(images, [0, *range(2, images.ndim)])]
        pairs = zip((mean, variance), own, strict=True)
        running = [(old * momentum + new * (1 - momentum)).astype(old.dtype) for old, new in pairs]
        mean, variance = own
    return F.batch_norm(images, mean, variance, scale, bias, eps=epsilon).reshape(x.shape), *running


def _instance_normalization(x: Traced, scale: Traced, bias: Traced, *, epsilon: float = 1e-5) -> Any:
    """PyTorch writes a group norm as this, with each group reshaped to a channel. That reshape would be a copy."""
    groups, whole = x.shape[1], x.node.src.shape if x.node.op == "reshape" else ()
    is_grouped = len(whole) > 2 and whole[0] == x.shape[0] and whole[1] % groups == 0
    if is_grouped and _is_all(scale, 1) and _is_all(bias, 0):
        return F.group_norm(x.reshape(whole), groups, eps=epsilon).reshape(x.shape)
    return F.group_norm(x, groups, scale, bias, epsilon)


def _is_all(value: Traced, wanted: float) -> bool:
    elements = given(value)
    return elements is not None and bool((elements == wanted).all())


def _group_normalization(
    x: Traced, scale: Traced, bias: Traced, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Any:
    if opset < 21:  # a scale and a bias for each group
        shape = num_groups, x.shape[1] // num_groups
        scale, bias = (each[:, None].broadcast_to(shape).reshape(-1) for each in (scale, bias))
    return F.group_norm(x, num_groups, scale, bias, epsilon)


def _layer_normalization(
    x: Traced,
    scale: Traced,
    bias: Traced | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    row = x.shape[axis:]
    if scale.shape == row and (bias is None or bias.shape == row):
        y = F.layer_norm(x, row, scale, bias, epsilon)
    else:
        y = apply("mul", F.layer_norm(x, row, eps=epsilon), scale)
        y = y if bias is None else apply("add", y, bias)
    if outputs == 1:
        return y
    mean, variance = _moments(x, list(range(axis, x.ndim)))
    return y, mean, apply("rsqrt", variance + epsilon)


def _rms_normalization(x: Traced, scale: Traced, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Any:
    row = x.shape[normalize_axis_index(axis, x.ndim) :]
    if scale.shape == row:
        return F.rms_norm(x, row, scale, epsilon)
    return apply("mul", F.rms_norm(x, row, eps=epsilon), scale)


def _lrn(x: Traced, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Traced:
    return primitive(LrnForwardDesc, {"src": x}, local_size=size, alpha=alpha, beta=beta, k=bias, extra_tap="after")


def _lp_normalization(x: Traced, *, axis: int = -1, p: Literal[1, 2] = 2) -> Any:
    norm = reduced(f"L{p}", _widened(x), [normalize_axis_index(axis, x.ndim)])
    return apply("div", x, F.where(norm == 0, 1, norm))


OPERATORS: dict[str, Callable[..., Any]] = {
    "BatchNormalization": _batch_normalization,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _instance_normalization,
    "LRN": _lrn,
    "LayerNormalization": _layer_normalization,
    "LpNormalization": _lp_normalization,
    "RMSNormalization": _rms_normalization,
}
