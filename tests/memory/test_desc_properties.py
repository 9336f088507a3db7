"""Memory descriptors from random tags and strides, against the oracle's offsets."""

import pickle

import numpy as np
import pytest

import primdesc as dnn
from tests import draw, harness, oracle

pytestmark = pytest.mark.parametrize("seed", range(40))


def offsets_of(desc):
    return np.reshape([desc.offset(index) for index in np.ndindex(*desc.dims)], desc.dims)


def random_desc(rng, kinds=(*draw.LAYOUT_KINDS, "broadcast")):
    return draw.layout(rng, draw.integers(rng, 1, 5, rng.integers(1, 5)), draw.one_of(rng, list(oracle.NUMPY)), kinds)


def test_any_tag_of_the_grammar(seed):
    rng = draw.generator("tags", seed)
    dims = draw.integers(rng, 1, 6, rng.integers(1, 5))
    tag = draw.tag(rng, len(dims), blocks=rng.integers(4), leading=seed % 3 == 0)
    desc, layout = dnn.MemoryDesc(dims, "f16", tag), oracle.Layout.from_tag(dims, tag)

    assert (desc.padded_dims, desc.inner_blocks) == (layout.padded_dims, layout.inner_blocks)
    assert desc.nbytes == 2 * layout.extent
    np.testing.assert_array_equal(offsets_of(desc), layout.offsets())
    assert desc.matches(tag)
    assert dnn.MemoryDesc(dims, "f16", desc.tag) == desc


def test_a_descriptor_survives_json_and_pickle(seed):
    desc = random_desc(draw.generator("stored", seed))
    for copy in (dnn.MemoryDesc.model_validate_json(desc.model_dump_json()), pickle.loads(pickle.dumps(desc))):
        assert (copy, hash(copy), copy.nbytes) == (desc, hash(desc), desc.nbytes)
        np.testing.assert_array_equal(offsets_of(copy), offsets_of(desc))


def test_permute_axes_moves_no_element(seed):
    rng = draw.generator("permute", seed)
    desc = random_desc(rng)
    permutation = rng.permutation(desc.ndims).tolist()
    permuted = desc.permute_axes(permutation)
    np.testing.assert_array_equal(offsets_of(permuted).transpose(permutation), offsets_of(desc))
    assert permuted.permute_axes(np.argsort(permutation).tolist()) == desc


def test_reshape_moves_no_element(seed):
    rng = draw.generator("reshape", seed)
    batch, height, width = draw.integers(rng, 2, 4, 3)
    desc = dnn.MemoryDesc((batch, 5, height, width), "f32", draw.one_of(rng, ("nchw", "nhwc", "chwn", "nChw4c")))
    for dims in [(batch, 5, height * width), (1, batch, 5, width, 1, height), (batch, 5, height, width, 1)]:
        np.testing.assert_array_equal(offsets_of(desc.reshape(dims)), offsets_of(desc).reshape(dims))


def test_a_submemory_addresses_its_parents_elements(seed):
    rng = draw.generator("submemory", seed)
    parent = random_desc(rng, ("plain", "strided", "submemory", "blocked"))
    blocked = {axis for axis, _ in parent.inner_blocks}
    starts = [0 if axis in blocked else int(rng.integers(dim)) for axis, dim in enumerate(parent.dims)]
    stops = [
        dim if axis in blocked else int(rng.integers(start, dim)) + 1
        for axis, (start, dim) in enumerate(zip(starts, parent.dims, strict=True))
    ]
    view = parent.submemory([stop - start for start, stop in zip(starts, stops, strict=True)], starts)
    np.testing.assert_array_equal(offsets_of(view), offsets_of(parent)[tuple(map(slice, starts, stops))])
    np.testing.assert_array_equal(offsets_of(view), harness.layout_of(view).offsets())
