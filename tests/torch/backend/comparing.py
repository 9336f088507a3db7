"""Compiling with the backend, and comparing with eager PyTorch."""

import pytest

torch = pytest.importorskip("torch")

from torch.utils import _pytree as pytree  # noqa: E402

from primdesc.torch.backend.compiler import compile_graph  # noqa: E402


def compiled(function, dynamic=None, strict=True, **options):
    options["strict"] = strict
    return torch.compile(function, backend=compile_graph, fullgraph=True, dynamic=dynamic, options=options)


def assert_like(actual, expected, tolerance=1e-4):
    """Compare values, types and the strides of the axes that have more than one element."""
    pairs = zip(pytree.tree_leaves_with_path(actual), pytree.tree_leaves(expected), strict=True)
    differences = [
        f"result{pytree.keystr(path)} is {_in_words(ours)}; expected {_in_words(theirs)}"
        for (path, ours), theirs in pairs
        if (ours.dtype, _strides(ours)) != (theirs.dtype, _strides(theirs))
    ]
    assert not differences, "\n".join(differences)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def _in_words(tensor):
    return f"{tensor.dtype}{list(tensor.shape)} with strides {tensor.stride()}"


def _strides(tensor):
    return [stride for dim, stride in zip(tensor.shape, tensor.stride(), strict=True) if dim > 1 and tensor.numel()]


def check(function, *inputs, **options):
    with torch.no_grad():
        assert_like(compiled(function, **options)(*inputs), function(*inputs))


def small_model(device):
    """A convolution, a batch norm with statistics of its own, pooling and a linear layer."""
    nn = torch.nn
    layers = nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 8))
    model[1].running_mean.normal_(), model[1].running_var.uniform_(0.5, 2)
    return model.to(device).eval()
