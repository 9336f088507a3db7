"""A NaN or an infinity in either factor of a convolution reaches only the outputs that it is a term of."""

import itertools

import numpy as np
import pytest

from tests import oracle
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine
from tests.cuda.host_hopper import hopper_on_host
from tests.cuda.plans import variants
from tests.ops.convolution.cuda.problems import NAMES, layer

PLANAR = ("abx",) * 3


def arguments(src, channels, kernel, **keywords):
    return {"src": src, "channels": channels, "kernel": kernel, **keywords}


# Keywords of `layer`. Sizes are odd, so that tiles overhang, and strides leave pixels that no tap reaches.
LAYERS = {
    "stem": arguments((2, 3, 17, 22), 16, 7, strides=2, padding=3),
    "stem_unpadded": arguments((2, 3, 12, 20), 24, 3, strides=2, dtype="bf16"),
    "stem_f32": arguments((2, 3, 17, 22), 40, 7, strides=2, padding=3, dtype="f32"),
    "stem_tf32": arguments((2, 4, 12, 15), 16, 3, strides=2, dtype="f32", fpmath="tf32"),
    "stem_f64": arguments((1, 2, 11, 9), 5, 5, strides=3, padding=1, dtype="f64", tags=PLANAR),
    "long_stride": arguments((2, 9, 107), 8, 41, strides=35, padding=3, dtype="f32"),
    "skipping": arguments((2, 12, 10, 13), 8, 1, strides=2),
    "dilated_stride": arguments((2, 8, 15, 18), 16, 3, strides=2, dilation=3, padding=2),
    "dense": arguments((2, 40, 7, 11), 72, 3, padding=1),
    "reflected": arguments((2, 3, 9, 13), 16, 3, padding=1, padding_mode="reflect", tags=PLANAR),
    "few_outputs": arguments((1, 24, 9, 19), 3, 3, padding=1, mode="convolution"),
    "upsampling": arguments((2, 3, 12, 18), 32, 4, strides=2, padding=1, family="Deconvolution"),
    "volume": arguments((1, 2, 5, 6, 11), 8, 3, strides=(2, 1, 2), padding=(1, 0, 1)),
    "pointwise": arguments((2, 20, 5, 7), 36, 1),
    "groups": arguments((3, 16, 6, 9), 16, 3, groups=4, padding=1),
    "groups_strided": arguments((2, 48, 10, 12), 48, 3, groups=2, strides=2, mode="convolution"),
    "groups_odd": arguments((2, 24, 7, 9), 40, (2, 3), groups=8, strides=2, dilation=(1, 3), padding=3),
    "groups_wide": arguments((2, 32, 5, 9), 32, 3, groups=2, dilation=2, padding=1, dtype="bf16"),
    "groups_f32": arguments((2, 6, 9, 12), 80, 3, groups=2, strides=2, dtype="f32"),
    "depthwise": arguments((3, 16, 9, 13), 16, 5, groups=16, padding=2),
    "depthwise_strided": arguments((3, 16, 10, 13), 16, 3, groups=16, strides=2),
    "depthwise_f64": arguments((3, 6, 10, 13), 6, 3, groups=6, strides=2, dtype="f64"),
    "depthwise_tiny": arguments((5, 8, 3, 2), 8, (7, 5), groups=8, padding=(3, 2), mode="convolution"),
    "depthwise_dilated": arguments((2, 10, 11, 14), 10, 3, groups=10, dilation=2, tags=PLANAR),
    "depthwise_circular": arguments((2, 8, 9, 11), 8, 3, groups=8, padding=1, padding_mode="circular"),
    "depthwise_signal": arguments((3, 8, 45), 8, 11, groups=8, padding=10, dtype="bf16"),
    "depthwise_volume": arguments((1, 8, 4, 5, 9), 8, 3, groups=8, padding=1),
    "large_filters": arguments((1, 32, 16, 19), 3, 11, padding=1, dtype="f32"),
    "filter_bank": arguments((1, 2, 19, 23), 12, 5, padding=2, dtype="f32", tags=PLANAR),
}
IMPLEMENTATIONS = ("wgmma", "mma", "fma", "halo", "narrow_groups", "pointwise", "stencil", "toeplitz", "direct")


def plantings(values, rng):
    """Copies of `values` with one value that is not finite, with a few, and with many."""
    corners = list(itertools.product(*({0, size - 1} for size in values.shape)))
    near_the_end = [tuple(max(size - 1 - rng.integers(3), 0) for size in values.shape) for _ in range(2)]
    anywhere = [tuple(rng.integers(values.shape)) for _ in range(3)]
    for places, kinds in (
        ([corners[-1]], [np.nan]),
        ([corners[-1]], [np.inf]),
        (near_the_end, [-np.inf]),
        ([corners[0], corners[rng.integers(len(corners))], *anywhere], [np.inf, np.nan]),
    ):
        planted = values.astype(float)
        for place, kind in zip(places, itertools.cycle(kinds)):
            planted[place] = kind
        yield planted
    yield np.full(values.shape, np.nan)
    yield rng.choice([np.nan, np.inf, -np.inf, 1.0], values.shape)
    yield np.where(np.indices(values.shape)[1] % 5 == 3, np.nan, values)
    yield np.where(np.indices(values.shape)[-1] > 0, np.nan, np.inf)


def definition(case, inputs, name):
    """The sums with no product of padding, where only the factor `name` is not finite and the other is positive."""

    def sums(values):
        (result,) = case.expected(inputs | {name: values.astype(float)}).values()
        return result

    x = inputs[name]
    result = sums(np.where(np.isfinite(x), x, 0))
    with np.errstate(invalid="ignore"):
        for kind, places in ((np.inf, x == np.inf), (-np.inf, x == -np.inf), (np.nan, np.isnan(x))):
            result = result + np.where(sums(places) > 0, kind, 0)
    return result


def meets_padding(direction, keywords, inputs, name):
    """The outputs in which a value that is not finite may be multiplied by a zero of the padding."""
    case = layer(direction, **keywords)
    scatters = direction == ("BackwardData" if case.family == "Convolution" else "Forward")
    if not scatters or name != "weights":  # the oracle multiplies the padding of src
        return np.isnan(*case.expected(inputs).values())
    # This pass pads its input, so a tap counts at every position of its phase, as it does where the input is larger.
    window = {key: keywords[key] for key in ("strides", "padding", "dilation") if key in keywords}
    window = oracle.Window.over(keywords["src"][2:], keywords["kernel"], **window)
    axes = zip(window.padding, window.strides, window.kernel, window.dilation, strict=True)
    wider = layer(direction, **keywords | {"padding": [pad + s * k * d for (pad, _), s, k, d in axes]})
    (data,) = set(inputs) - {name}
    factors = {data: np.ones(wider.keywords[data].dims), name: 1.0 - np.isfinite(inputs[name])}
    (with_padding,) = wider.expected(factors).values()
    (without,) = case.expected(factors | {data: np.ones(inputs[data].shape)}).values()
    return with_padding > without


def check(engine, direction, keywords, impls):
    case, rng = layer(direction, **keywords), np.random.default_rng(0)
    descs = {impl: case.desc(engine, impl=impl) for impl in impls}
    positive = {name: 1.0 + (values > 0) for name, values in case.inputs(descs[impls[0]]).items()}
    for name, values in positive.items():
        for number, planted in enumerate(plantings(values, rng)):
            inputs = positive | {name: planted}
            want, may_be_nan = definition(case, inputs, name), meets_padding(direction, keywords, inputs, name)
            for impl, desc in descs.items():
                ((output, got),) = case.run(engine, inputs, desc).items()
                rounded = oracle.convert(want, str(desc.arg_desc(output).dtype))
                expected = np.where(may_be_nan & np.isnan(got), np.nan, rounded)
                np.testing.assert_array_equal(got, expected, f"{impl}, planting {number} in {name}")


def spread(case, engine, impl, count):
    """The first variant of `impl`, the first with merged phases, and others from all over its list."""
    if f"cuda:{impl}" not in {":".join(each.split(":")[:2]) for each in case.desc(engine).variants()}:
        return []
    names = variants(case, engine, f"cuda:{impl}")
    merged = [name for name in names if "merged" in name]
    return list(dict.fromkeys(names[:: -(-len(names) // count)] + merged[:1]))


# A few of the kernels that repair their sums. Each takes seconds on the host.
REPAIRS = [
    ("stem_f32", "BackwardData", "fma"),
    ("skipping", "BackwardData", "halo"),
    ("stem_unpadded", "BackwardWeights", "halo"),
    ("groups", "Forward", "narrow_groups"),
    ("depthwise_strided", "BackwardWeights", "stencil"),
]


@pytest.mark.parametrize(("name", "direction", "impl"), REPAIRS)
def test_repairs_on_the_host(name, direction, impl):
    check(hopper_on_host(), direction, LAYERS[name], [f"cuda:{impl}"])


@pytest.mark.parametrize("direction", NAMES)
@pytest.mark.parametrize("name", ["stem_unpadded", "groups_odd", "depthwise_circular", "upsampling"])
def test_the_cpu(cpu, name, direction):
    check(cpu, direction, LAYERS[name], [None])


@pytest.mark.parametrize("impl", ["wgmma", "mma"])
def test_merged_phases_repair_within_their_registers(impl):
    case, engine = layer("BackwardData", (64, 3, 224, 224), 64, 7, strides=2, padding=3), planning_engine(H200)
    desc = case.desc(engine, impl=f"cuda:{impl}")
    assert desc.resolved.choice.plan.launches[-1].config["repairs"]
    assert_compiles_cleanly(desc)


@pytest.mark.parametrize("direction", NAMES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_implementation(gpu, name, direction):
    case = layer(direction, **LAYERS[name])
    check(gpu, direction, LAYERS[name], [each for impl in IMPLEMENTATIONS for each in spread(case, gpu, impl, 2)])
