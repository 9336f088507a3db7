"""The functions beside PyTorch's, on seeded random problems."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from tests.common import invalid

torch = pytest.importorskip("torch")

# Each takes a module of functions, the input, a weight and a bias for its channels, and running statistics.
CALLS = {
    "layer": lambda f, x, w, b, *_: f.layer_norm(x.swapaxes(1, -1), list(w.shape), w, b, 0.1),
    "layer over several axes": lambda f, x, *_: f.layer_norm(x, x.shape[1:], x[0], x[1]),
    "rms": lambda f, x, w, *_: f.rms_norm(x.swapaxes(1, -1), w.shape, w),
    "group": lambda f, x, w, b, *_: f.group_norm(x, 2, w, b),
    "instance": lambda f, x, w, b, *_: f.instance_norm(x, weight=w),
    "instance, tracking": lambda f, x, w, b, *running: f.instance_norm(x, *running, w, b, momentum=0.3),
    "instance, frozen": lambda f, x, w, b, *running: f.instance_norm(x, *running, w, b, False),
    "batch": lambda f, x, w, b, *_: f.batch_norm(x, None, None, w, b, True),
    "batch, tracking": lambda f, x, w, b, *running: f.batch_norm(x, *running, w, b, True),
    "batch, frozen": lambda f, x, w, b, *running: f.batch_norm(x, *running, w, b),
}


def drawn(seed, device="cpu"):
    random = np.random.default_rng(seed)
    shape = random.integers(2, 5, 3 + seed % 3) * ([1, 2] + [1] * (1 + seed % 3))
    arrays = random.normal(3, 2, shape), *random.uniform(0.5, 2, (4, shape[1]))
    return [torch.tensor(each, device=device, requires_grad=index < 3) for index, each in enumerate(arrays)]


def results(call, functions, tensors, order=1):
    """Return the result, the running statistics, and the derivatives of one order."""
    result = call(functions, *tensors)
    gradients = [result]
    for left in reversed(range(order)):
        loss = sum(each.sin().sum() for each in gradients)
        gradients = torch.autograd.grad(loss, tensors[:3], create_graph=left > 0, materialize_grads=True)
    return result, *tensors[3:], *gradients


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CALLS)
def test_both_passes_are_ours_and_match_pytorch(name, seed, torch_device, capsys):
    level = dnn.set_verbose(1)
    got = results(CALLS[name], F, drawn(seed, torch_device))
    dnn.set_verbose(level)
    assert capsys.readouterr().out.count(",exec,") == 2
    torch.testing.assert_close(got, results(CALLS[name], torch.nn.functional, drawn(seed, torch_device)))


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives_update_nothing_again(name):
    torch.testing.assert_close(*(results(CALLS[name], f, drawn(0), order=2) for f in (F, torch.nn.functional)))


@pytest.mark.parametrize("name", CALLS)
def test_numpy_arrays(name):
    arrays, tensors = [each.detach().numpy() for each in drawn(1)], drawn(1)
    want = CALLS[name](torch.nn.functional, *tensors).detach()
    for ours, theirs in zip((CALLS[name](F, *arrays), *arrays[3:]), (want, *tensors[3:]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_pytorch_updates_the_running_statistics_under_autocast():
    with torch.autocast("cpu"):
        torch.testing.assert_close(*(results(CALLS["batch, tracking"], f, drawn(0)) for f in (F, torch.nn.functional)))


def test_the_running_variance_is_unbiased_and_an_empty_batch_leaves_it():
    mean, variance, batch = np.zeros(1), np.ones(1), np.array([[1.0], [5.0]])
    assert F.batch_norm(batch, mean, variance, training=True, momentum=0.5, eps=0, out=batch) is batch
    F.batch_norm(batch[:0], mean, variance, training=True)
    assert (batch.tolist(), mean.item(), variance.item()) == ([[-1], [1]], 1.5, 4.5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: F.layer_norm(x, 2), "normalized_shape is (2,)"),
        (lambda x: F.batch_norm(x[:1], None, None, training=True), "more than one value"),
        (lambda x: F.instance_norm(x), "more than one value"),
        (lambda x: F.batch_norm(x, x[0], None), "running_var is None"),
        (lambda x: F.batch_norm(x, x[0], x[1, :1], training=True), "running_var has shape (1,)"),
        (lambda x: F.batch_norm(x, [0.0] * 3, x[1], training=True), "running_mean is a list"),
        (lambda x: F.batch_norm(x, x[0].astype(int), x[1], training=True), "running_mean holds int"),
        (lambda x: F.batch_norm(x, x[0], np.broadcast_to(x[1], 3), training=True), "running_var"),
    ],
)
def test_a_bad_argument_is_named(call, words):
    with invalid(words):
        call(np.ones((2, 3)))
