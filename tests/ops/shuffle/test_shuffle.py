"""Shuffle against a transposition in NumPy, and against PyTorch."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from tests.harness import run

MD = dnn.MemoryDesc


@pytest.mark.host
@pytest.mark.parametrize(("channels", "group_size"), [(32, 16), (32, 2), (15, 5), (20, 4), (6, 1), (0, 3)])
def test_groups_that_hold_blocks_lie_in_them_or_cut_them(engine, channels, group_size):
    src = MD((2, channels, 3), "f32", "aBc8b")
    x = np.arange(6.0 * channels).reshape(src.dims)
    y = x.reshape(2, channels // group_size, group_size, 3).swapaxes(1, 2).reshape(src.dims)
    forward = dnn.ShuffleForwardDesc(engine, src=src, group_size=group_size)
    backward = dnn.ShuffleBackwardDesc(engine, diff_src=src, diff_dst=MD(src.dims, "f32", "any"), hint=forward)
    if forward.query("impl_info") != "cpu:numpy":
        assert forward.query("impl_info") == ("cuda:map" if channels in (32, 6) else "cuda:direct")
    for desc in forward.alternatives():
        np.testing.assert_array_equal(run(desc, engine, {"src": x})["dst"], y)
    for desc in backward.alternatives():
        np.testing.assert_array_equal(run(desc, engine, {"diff_dst": y})["diff_src"], x)


@pytest.mark.parametrize("group_size", [None, 0, 4, 2.0])
def test_a_bad_group_size_is_named(cpu, group_size):
    with pytest.raises(dnn.InvalidArgumentError, match=f"group_size is {group_size}"):
        dnn.ShuffleForwardDesc(cpu, src=MD((2, 6), "f32"), group_size=group_size)


def test_channel_shuffle_keeps_s64_bits_and_does_not_run_in_place():
    x = 2**62 + np.arange(6).reshape(1, 6, 1)
    assert (F.channel_shuffle(x, 2) - 2**62).ravel().tolist() == [0, 3, 1, 4, 2, 5]
    with pytest.raises(dnn.InvalidArgumentError, match="dst overlaps src"):
        F.channel_shuffle(x, 2, out=x)


def test_channel_shuffle_and_its_gradient_equal_pytorchs(engine, torch_device):
    import torch

    random = np.random.default_rng(2)
    for _ in range(20):
        groups, group_size, *sizes = random.integers(1, 6, random.integers(3, 6)).tolist()
        x = torch.tensor(random.normal(size=(2, groups * group_size, *sizes)), device=torch_device, requires_grad=True)
        ours, theirs = F.channel_shuffle(x, groups), torch.channel_shuffle(x, groups)
        assert torch.equal(ours, theirs)
        assert torch.equal(*(torch.autograd.grad(y, x, x.detach())[0] for y in (ours, theirs)))
