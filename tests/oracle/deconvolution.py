"""Deconvolution, the adjoint of convolution: its window slides over dst. Weights are [G, dst C/G, src C/G, ...]."""

from tests.oracle import convolution


def forward(src, weights, window):
    return convolution.backward_data(src, weights.swapaxes(1, 2), window)


def backward_data(diff_dst, weights, window):
    return convolution.forward(diff_dst, weights.swapaxes(1, 2), window)


def backward_weights(src, diff_dst, window, groups=1):
    return convolution.backward_weights(diff_dst, src, window, groups).swapaxes(1, 2)
