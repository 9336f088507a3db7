"""Pooling over [N, C, ...], one tap at a time."""

from dataclasses import replace

import numpy as np


def winners(src, window):
    """Each window's maximum, and its tap: the last NaN, else the first to hold it, or -1 if no tap is inside."""
    padded, inside = window.pad(src), window.pad(np.ones(window.input, bool), False)
    best = np.zeros((*src.shape[:2], *window.output))
    winner = np.full(best.shape, -1)
    for number, (_, reads) in enumerate(window.taps()):
        value = padded[reads]
        wins = inside[reads] & ((winner < 0) | (value > best) | np.isnan(value))
        best, winner = np.where(wins, value, best), np.where(wins, number, winner)
    return best, winner


def window_sums(x, window):
    padded = window.pad(x)
    return sum(padded[reads] for _, reads in window.taps())


def divisors(window, algorithm):
    """The taps that count for each window. What only `ceil_mode` adds to the padding never does."""
    if algorithm == "pooling_avg_include_padding":
        sizes = tuple(size + sum(pair) for size, pair in zip(window.input, window.padding, strict=True))
        window = replace(window, input=sizes, padding=((0, 0),) * len(sizes))
    return window_sums(np.ones(window.input), window)


@np.errstate(all="ignore")
def forward(src, window, algorithm, lowest=-np.inf):
    """`lowest` is the maximum of a window with no tap inside the tensor."""
    if algorithm == "pooling_max":
        best, winner = winners(src, window)
        return np.where(winner < 0, lowest, best)
    return window_sums(src, window) / divisors(window, algorithm)


@np.errstate(all="ignore")
def backward(diff_dst, window, algorithm, src=None):
    """Only max pooling needs `src`."""
    padded = window.pad(np.zeros((*diff_dst.shape[:2], *window.input)))
    if algorithm == "pooling_max":
        _, winner = winners(src, window)
        for number, (_, reads) in enumerate(window.taps()):
            padded[reads] += np.where(winner == number, diff_dst, 0.0)
    else:
        share = diff_dst / divisors(window, algorithm)
        for _, reads in window.taps():
            padded[reads] += share
    return window.unpad(padded)
