"""Convolutions past 2^31 elements, on the fast kernels, checked on the GPU where the tensors lie."""

import pytest

import primdesc as dnn

IMAGES, SIDE, CHANNELS = 2100, 128, 64  # 2.2 billion elements


@pytest.fixture
def cupy(gpu):
    import cupy

    if cupy.cuda.Device(gpu.index).mem_info[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("impl", ["cuda:wgmma", "cuda:mma", "cuda:halo"])
def test_every_direction_reaches_the_last_element(hopper, cupy, impl):
    # Only the last image is not zero, so an offset that wrapped would read zeros, or write to an earlier image.
    x = cupy.zeros((IMAGES, SIDE, SIDE, CHANNELS), "float16")
    x[-1] = 1
    y = cupy.full_like(x, cupy.nan)
    w = cupy.ones((CHANNELS, 1, 3, CHANNELS), "float16")
    diff_w = cupy.full(w.shape, cupy.nan, "float32")
    given, result = dnn.Memory.wrap(x, "nhwc"), dnn.Memory.wrap(y, "nhwc")
    weights, diff_weights = dnn.Memory.wrap(w, "ohwi"), dnn.Memory.wrap(diff_w, "ohwi")
    stream = dnn.Stream(hopper)

    def run(kind, **tensors):
        desc = kind(hopper, padding=(0, 1), impl=impl, **{name: memory.desc for name, memory in tensors.items()})
        dnn.Primitive(desc).execute(stream, **tensors)

    def check_result():
        assert not y[:-1].view("uint64").any()
        assert (y[-1, :, 1:-1] == 3 * CHANNELS).all()
        assert (y[-1, :, :: SIDE - 1] == 2 * CHANNELS).all()
        y.fill(cupy.nan)

    run(dnn.ConvolutionForwardDesc, src=given, weights=weights, dst=result)
    check_result()
    run(dnn.ConvolutionBackwardDataDesc, diff_dst=given, weights=weights, diff_src=result)
    check_result()
    run(dnn.ConvolutionBackwardWeightsDesc, src=given, diff_dst=given, diff_weights=diff_weights)
    taps = cupy.asarray([SIDE - 1, SIDE, SIDE - 1]).reshape(3, 1)
    assert (diff_w == SIDE * taps).all()
