"""Convolution, as one matrix product for each tap. Data is [N, C, ...] and weights are [G, O/G, I/G, ...]."""

import math

import numpy as np


def as_matrices(x, groups):
    """[N, C, ...] as [N, G, C/G, pixels]."""
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))


@np.errstate(all="ignore")
def forward(src, weights, window):
    groups, outputs = weights.shape[:2]
    padded = window.pad(src)
    dst = np.zeros((len(src), groups * outputs, *window.output))
    for tap, reads in window.taps():
        dst += (weights[tap].copy() @ as_matrices(padded[reads], groups)).reshape(dst.shape)
    return dst


@np.errstate(all="ignore")
def backward_data(diff_dst, weights, window):
    groups, _, inputs = weights.shape[:3]
    padded = window.pad(np.zeros((len(diff_dst), groups * inputs, *window.input)))
    gradient = as_matrices(diff_dst, groups)
    for tap, reads in window.taps():
        padded[reads] += (weights[tap].swapaxes(1, 2).copy() @ gradient).reshape(padded[reads].shape)
    return window.unpad(padded)


@np.errstate(all="ignore")
def backward_weights(src, diff_dst, window, groups=1):
    padded = window.pad(src)
    gradient = as_matrices(diff_dst, groups)
    diff_weights = np.zeros((groups, diff_dst.shape[1] // groups, src.shape[1] // groups, *window.kernel))
    for tap, reads in window.taps():
        diff_weights[tap] = (gradient @ as_matrices(padded[reads], groups).swapaxes(2, 3)).sum(axis=0)
    return diff_weights


def backward_bias(diff_dst):
    return diff_dst.sum(axis=(0, *range(2, diff_dst.ndim)))
