"""Softmax and log-softmax. A row that holds NaN or +inf, or nothing but -inf, comes out as NaN throughout."""

import numpy as np


@np.errstate(all="ignore")
def forward(src, axis, algorithm="softmax_accurate"):
    shifted = src - src.max(axis, keepdims=True, initial=-np.inf)
    total = np.exp(shifted).sum(axis, keepdims=True)
    return shifted - np.log(total) if algorithm == "softmax_log" else np.exp(shifted) / total


@np.errstate(all="ignore")
def backward(dst, diff_dst, axis, algorithm="softmax_accurate"):
    if algorithm == "softmax_log":
        return diff_dst - np.exp(dst) * diff_dst.sum(axis, keepdims=True)
    return dst * (diff_dst - (diff_dst * dst).sum(axis, keepdims=True))
