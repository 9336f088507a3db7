"""The reduction functions, against PyTorch's."""

import random

import numpy as np
import pytest

from primdesc import functional as F
from tests.common import invalid

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin", "argmax"])
def test_random_problems_and_their_gradients(name, torch_device):
    draw = random.Random(name)
    torch.manual_seed(0)
    for _ in range(20):
        rank = draw.randint(0, 4)
        x = torch.randint(-3, 4, [draw.randint(1, 5) for _ in range(rank)], device=torch_device).double()
        x = x.permute(draw.sample(range(rank), rank)).requires_grad_()
        dim = draw.sample(range(-max(rank, 1), 0), draw.randint(0, max(rank, 1)))
        arguments = (dim[0] if dim else None) if name == "argmax" else dim, draw.random() < 0.5
        got, want = getattr(F, name)(x, *arguments), getattr(torch, name)(x, *arguments)
        torch.testing.assert_close(got, want)
        out = torch.empty_like(want)
        assert getattr(F, name)(x.detach(), *arguments, out=out) is out
        torch.testing.assert_close(out, want)
        if name != "argmax":
            torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in (got, want)))


def test_transforms_and_tracers_get_pytorchs_equivalent():
    def f(x):
        return F.sum(x, 0, dtype="f64") + F.amax(x) + F.mean(x, [-1], True) + F.argmax(x, 0)

    x = torch.arange(6.0).reshape(2, 3)
    torch.testing.assert_close(torch.func.vmap(f)(x[None])[0], f(x))
    torch.testing.assert_close(torch.fx.symbolic_trace(f)(x), f(x))


def test_numpy_arrays_get_pytorchs_types():
    flags = np.array([[True, False], [True, True]])
    for got, want in [
        (F.sum(flags), np.int64(3)),
        (F.amin(flags, 1), np.array([False, True])),
        (F.sum(np.full(300, 127, np.int8)), np.int64(38100)),
        (F.sum(np.array([2**62, 1])), np.int64(2**62 + 1)),
        (F.mean(np.ones(70000, np.float16)), np.float16(1)),
        (F.mean([1, 2], dtype=np.float32), np.float32(1.5)),
        (F.mean(np.ones((0, 1)), 0), np.array([np.nan])),
    ]:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: F.sum(np.ones(3), 1), "is 1"),
        (lambda: F.mean([1, 2]), "mean of s64"),
        (lambda: F.sum(np.ones(3), dtype="s32"), "s32"),
        (lambda: F.amax(np.ones((2, 0)), 1), "(2, 0)"),
        (lambda: F.argmax(np.ones((2, 2)), (0, 1)), "dim is (0, 1)"),
        (lambda: F.sum(np.ones((2, 3)), 0, out=np.ones(2)), "out has shape (2,)"),
    ],
)
def test_a_bad_argument_is_named(call, words):
    with invalid(words):
        call()
