"""Softmax problems for the tests of its fast kernels, and a check that is tight enough for tiny results."""

import numpy as np

import primdesc as dnn
from tests import oracle
from tests.cases import Case

LANES, TEAMS, SLABS = "cuda:lanes", "cuda:teams", "cuda:slabs"


def softmax(dims, axis=-1, dtype="f32", tag=None, *, backward=False, log=False, output=None, strides=None, **attr):
    """`output` is a type or a descriptor. Without it, all tensors are alike."""

    def desc(of_type):
        return dnn.MemoryDesc(dims, of_type, tag, strides=strides)

    output = output if isinstance(output, dnn.MemoryDesc) else desc(output or dtype)
    keywords = {"axis": axis, "algorithm": "softmax_log" if log else "softmax_accurate", **attr}
    if backward:
        return Case("SoftmaxBackward", dst=desc(dtype), diff_dst=desc(dtype), diff_src=output, **keywords)
    return Case("SoftmaxForward", src=desc(dtype), dst=output, **keywords)


def random_inputs(case, desc):
    """Real numbers, close enough together that leaving one element out of a sum of 10,000 shows."""
    inputs, rng = case.inputs(desc), np.random.default_rng(1)
    name = "src" if "src" in inputs else "diff_dst"
    inputs[name] = oracle.convert(rng.uniform(1, 3, inputs[name].shape), str(desc.arg_desc(name).dtype))
    return inputs


def check(case, engine, impl=None, inputs=None, **options):
    """Every element against the oracle. The absolute tolerance is there only where the result is a difference."""
    desc = case.desc(engine, impl=impl)
    inputs = random_inputs(case, desc) if inputs is None else inputs
    rtol = 1e-13 if desc.resolved.problem.math == "f64" else 3e-6
    if case.post_ops or case.keywords["algorithm"] == "softmax_log":
        scale = 3.0
    else:
        scale = 3 * float(oracle.decode(inputs["dst"]).max()) if "dst" in inputs else 0.0
    return case.check(engine, impl=impl, inputs=inputs, rtol=rtol, atol=rtol * scale, **options)


def kernels(desc):
    """The binaries that the descriptor's plan needs."""
    return tuple(launch.kernel for launch in desc.resolved.choice.plan.launches)


def regime_ends(regime, low, high):
    """The multiples of 8 from `low` to `high` whose `regime` is not that of the next, if no regime comes twice."""
    if regime(low) == regime(high):
        return []
    if high - low == 8:
        return [low]
    middle = (low + high) // 16 * 8
    return regime_ends(regime, low, middle) + regime_ends(regime, middle, high)
