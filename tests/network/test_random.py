"""Random networks of views, maps, concats and products give exactly what the same calls on arrays give."""

from random import Random

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from tests.network.running import channels_last, described, executed, whole


def like(rng, values, x):
    """Return a value that broadcasts to `x`, made of any earlier one."""
    fitting = [
        v for v in values if v.ndim == x.ndim and all(a in (1, b) for a, b in zip(v.shape, x.shape, strict=True))
    ]
    return rng.choice(fitting)[tuple(slice(1 if rng.random() < 0.2 else None) for _ in x.shape)]


def reshaped(rng, x):
    dims, left = [], x.size
    for _ in range(rng.randint(1, 3)):
        dims.append(rng.choice([dim for dim in range(1, min(left, 16) + 1) if left % dim == 0]))
        left //= dims[-1]
    return x.reshape(*dims, left)


def sliced(rng, x):
    axis = rng.randrange(x.ndim)
    start = rng.choice([0, x.shape[axis] // 2])
    return x[(slice(None),) * axis + (slice(start, None, rng.choice([1, 1, 2, -1])),)]


def joined(rng, values, x):
    axis = rng.choice([1, rng.randrange(x.ndim)])
    others = [
        v for v in values if v.ndim == x.ndim and np.delete(v.shape, axis).tolist() == np.delete(x.shape, axis).tolist()
    ]
    return F.cat([x, *rng.choices(others, k=rng.randint(1, 2))], axis)


def convolved(rng, x, w):
    if x.ndim != 4 or x.shape[1] > w.shape[1]:
        return x @ w.reshape(-1)[: x.shape[-1] * 4].reshape(-1, 4) if x.shape[-1] <= 64 else x
    return F.conv(F.pad(x, (1, 1, 0, 2)) if rng.random() < 0.5 else x, w[: rng.choice([4, 8]), : x.shape[1]], padding=1)


def network(seed):
    def function(x, y, w):
        rng, values = Random(seed), [x, y]
        for _ in range(12):
            x = rng.choice(values[-3:] if rng.random() < 0.7 else values)
            steps = [
                lambda x: F.relu(x - 1),
                lambda x: x + like(rng, values, x),
                lambda x: F.where(like(rng, values, x) > 0, x, like(rng, values, x) * 2),
                lambda x: x.transpose(rng.sample(range(x.ndim), x.ndim)),
                lambda x: reshaped(rng, x),
                lambda x: sliced(rng, x),
                lambda x: joined(rng, values, x) if x.size < 2000 else x,
                lambda x: F.clamp(convolved(rng, x, w), -9, 9),
                lambda x: F.clamp(convolved(rng, x, w) + 1, -9, 9),
                lambda x: F.amax(x, rng.randrange(x.ndim), keepdim=True),
            ]
            values.append(rng.choice(steps)(x))
        return values[-1], *rng.sample(values, 2)

    return function


def check(engine, seed):
    arrays = dict(zip("xyw", whole(seed, (2, 8, 4, 4), (2, 8, 4, 4), (8, 16, 3, 3)), strict=True))
    arrays["x"] = channels_last(arrays["x"])
    constants = {name: dnn.constant(arrays[name]) for name in ("", "w", "yw")[seed % 3]}
    results = executed(described(engine, network(seed), **arrays | constants), **arrays)
    for result, expected in zip(results, network(seed)(**arrays), strict=True):
        np.testing.assert_array_equal(result, expected, err_msg=f"seed {seed}")


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_on_the_cpu(cpu, first):
    for seed in range(first, first + 10):
        check(cpu, seed)


@pytest.mark.parametrize("seed", range(12))
def test_on_the_gpu(gpu, seed):
    check(gpu, seed)
