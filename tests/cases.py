"""A problem stated once, for the product and for the oracle.

    case = Case("ConvolutionForward", src=..., weights=..., padding=1, post_ops=[dnn.Eltwise("relu")])
    case.check(engine, impl="cuda:direct")

Inputs are small integers and scales are powers of two, so that most results are exact in any order of summation.
"""

import numpy as np

import primdesc as dnn
from primdesc.cases import operation
from tests import harness, oracle

INPUTS = {
    "Forward": ("src", "weights", "bias"),
    "Reorder": ("src",),
    "BackwardData": ("diff_dst", "weights"),
    "BackwardWeights": ("src", "diff_dst"),
    "Backward": ("diff_dst", "dst"),
}
ATTRIBUTES = ("scales", "zero_points", "post_ops", "fpmath", "scratchpad")
WINDOW = ("strides", "padding", "dilation", "mode", "padding_mode", "ceil_mode")
EXACT_POST_OPS = {"relu", "abs", "clip", "clip_v2", "linear", "round", "square"} | (set(oracle.BINARY) - {"div"})


def short_name(post_op):
    return str(post_op.algorithm).removeprefix("eltwise_").removeprefix("binary_")


def small_integers(desc, rng, bound=2):
    """Return random integers up to `bound` that a memory of `desc` can hold."""
    low = 0 if str(desc.dtype).startswith("u") else -bound
    shape = [min(dim, 1) if stride == 0 else dim for dim, stride in zip(desc.dims, desc.strides, strict=True)]
    return np.broadcast_to(oracle.convert(rng.integers(low, bound + 1, shape), str(desc.dtype)), desc.dims)


class Case(operation.Case):
    """The product's case, with the oracle's answer to it.

    It takes the name of a descriptor without `Desc`, its keywords, and those of `Attr`. A `hint` is another `Case`.
    """

    def __init__(self, name, **keywords):
        attributes = {key: keywords.pop(key) for key in ATTRIBUTES if key in keywords}
        super().__init__(getattr(dnn, f"{name}Desc"), keywords, attributes)
        self.name = name
        self.post_ops = attributes.get("post_ops", ())
        self.direction = next(direction for direction in INPUTS if name.endswith(direction))
        self.family = name.removesuffix(self.direction) or name

    def __repr__(self):
        keywords = ", ".join(f"{key}={value!r}" for key, value in (self.keywords | self.attributes).items())
        return f"Case({self.name!r}, {keywords})"

    def but(self, **changes):
        """Return the same problem with other values for some keywords."""
        return Case(self.name, **(self.keywords | self.attributes | changes))

    def inputs(self, desc, seed=0, bound=2):
        """Return random values for all that `desc` reads."""
        rng = np.random.default_rng(seed)
        names = [name for name in INPUTS[self.direction] if self.keywords.get(name) is not None]
        names += [f"{name}_zero_point" for name in self.attributes.get("zero_points", ())]
        for i, post_op in enumerate(self.post_ops):
            if isinstance(post_op, dnn.Sum):
                names += harness.output_names(desc)[:1]
            elif not isinstance(post_op, dnn.Eltwise):
                names.append(f"post_op_{i}")
        inputs = {name: small_integers(desc.arg_desc(name), rng, bound) for name in names}
        for name in self.attributes.get("scales", ()):
            inputs[f"{name}_scale"] = 2.0 ** rng.integers(-2, 2, desc.arg_desc(f"{name}_scale").dims)
        if self.name == "SoftmaxBackward":
            dst = oracle.softmax.forward(inputs["dst"], self._get("axis", -1), self._get("algorithm"))
            inputs["dst"] = oracle.convert(dst, str(desc.dst_desc.dtype))
        if self.name == "PoolingBackward":
            inputs["src"] = small_integers(self.hint.keywords["src"], rng, bound)
        return inputs

    def run(self, engine, inputs, desc=None, **options):
        """Return the product's outputs. Backward pooling takes `src`, and runs its hint on it for the workspace."""
        if self.name == "PoolingBackward":
            inputs = dict(inputs)
            forward = self.hint.run(engine, {"src": inputs.pop("src")})
            if "workspace" in forward:
                inputs["workspace"] = forward["workspace"]
        return harness.run(desc or self.desc(engine), engine, inputs, **options)

    @np.errstate(all="ignore")
    def expected(self, inputs):
        """Return the oracle's outputs, before they are rounded to their types."""
        inputs = {name: oracle.decode(values) for name, values in inputs.items()}
        if self.direction == "BackwardWeights":
            return self._weights_gradients(inputs)
        output = "dst" if self.direction in ("Forward", "Reorder") else "diff_src"
        x = getattr(self, f"_{self.family.lower()}")(inputs)
        for i, post_op in enumerate(self.post_ops):
            x = self._post_op(x, post_op, inputs.get(f"post_op_{i}"), inputs.get(output), output)
        return {output: oracle.quantize(x, *self._quantization("dst", x.shape, inputs))}

    def check(self, engine, *, impl=None, inputs=None, seed=0, bound=2, rtol=None, atol=None, **options):
        """Run on random or given inputs, compare every element with the oracle, and return the outputs."""
        desc = self.desc(engine, impl=impl)
        inputs = self.inputs(desc, seed, bound) if inputs is None else inputs
        got = self.run(engine, inputs, desc, **options)
        for name, want in self.expected(inputs).items():
            dtype = desc.arg_desc(name).dtype
            may_approximate = self.post_ops and self.tolerance and dtype.itemsize <= 2  # as the manual says it may
            harness.assert_rounds_to(
                got[name],
                want,
                dtype,
                rtol=(2**-13 if may_approximate else self.tolerance) if rtol is None else rtol,
                atol=self.tolerance if atol is None else atol,
                saturate_fp8=self.family != "Reorder",
                name=f"{name} of {self}",
            )
        return got

    @property
    def tolerance(self):
        """The tolerance: zero where small integers give an exact result, else what f32 may lose on values near 1."""
        exact = self.family != "Softmax" and "avg" not in self._get("algorithm", "")
        algorithms = {short_name(op) for op in self.post_ops if isinstance(op, dnn.Eltwise | dnn.Binary)}
        return 0.0 if exact and algorithms <= EXACT_POST_OPS else 1e-5

    def _given(self):
        return (self.hint.keywords if self.hint else {}) | self.keywords

    def _get(self, key, default=None):
        return self._given().get(key, default)

    def _dims(self, tensor):
        desc = self.keywords.get(f"diff_{tensor}", self.keywords.get(tensor))
        return None if desc is None else desc.dims

    def _quantization(self, tensor, dims, inputs):
        """Return the scale and the zero point, shaped to broadcast against `dims`."""
        return [
            oracle.expand(inputs.get(f"{tensor}_{kind}", default), self.attributes.get(key, {}).get(tensor, 0), dims)
            for key, kind, default in (("scales", "scale", 1.0), ("zero_points", "zero_point", 0.0))
        ]

    def _real(self, tensor, inputs):
        return oracle.dequantize(inputs[tensor], *self._quantization(tensor, inputs[tensor].shape, inputs))

    def _window_and_groups(self):
        src, weights, dst = (self._dims(tensor) for tensor in ("src", "weights", "dst"))
        kernel = weights[2 - len(src) :]
        groups = weights[0] if len(weights) > len(src) else self._get("groups") or 1
        geometry = {key: value for key, value in self._given().items() if key in WINDOW}
        if self.family == "Convolution":
            return oracle.Window.over(src[2:], kernel, **geometry), groups
        if dst is not None:
            return oracle.Window.over(dst[2:], kernel, **geometry), groups
        return oracle.Window.giving(src[2:], kernel, output_padding=self._get("output_padding", 0), **geometry), groups

    def _convolution(self, inputs):
        module = getattr(oracle, self.family.lower())
        window, groups = self._window_and_groups()
        weights = self._real("weights", inputs)
        weights = weights.reshape(groups, -1, *weights.shape[-len(window.kernel) - 1 :])
        if self.direction == "BackwardData":
            return module.backward_data(inputs["diff_dst"], weights, window)
        dst = module.forward(self._real("src", inputs), weights, window)
        return dst + oracle.expand(inputs["bias"], 2, dst.shape) if "bias" in inputs else dst

    _deconvolution = _convolution

    def _weights_gradients(self, inputs):
        module = getattr(oracle, self.family.lower())
        diff_weights = module.backward_weights(inputs["src"], inputs["diff_dst"], *self._window_and_groups())
        outputs = {"diff_weights": diff_weights.reshape(self._dims("weights"))}
        if self.keywords.get("diff_bias") is not None:
            outputs["diff_bias"] = oracle.convolution.backward_bias(inputs["diff_dst"])
        return outputs

    def _softmax(self, inputs):
        axis, algorithm = self._get("axis", -1), self._get("algorithm")
        if self.direction == "Backward":
            return oracle.softmax.backward(inputs["dst"], inputs["diff_dst"], axis, algorithm)
        return oracle.softmax.forward(inputs["src"], axis, algorithm) * inputs.get("src_scale", 1.0)

    def _pooling(self, inputs):
        kernel, algorithm = self._get("kernel"), self._get("algorithm")
        geometry = {"strides": kernel} | {key: value for key, value in self._given().items() if key in WINDOW}
        window = oracle.Window.over(self._dims("src")[2:], kernel, **geometry)
        if self.direction == "Backward":
            return oracle.pooling.backward(inputs["diff_dst"], window, algorithm, inputs["src"])
        return oracle.pooling.forward(inputs["src"], window, algorithm, oracle.limits(str(self._get("src").dtype))[0])

    def _reorder(self, inputs):
        return oracle.reorder(self._real("src", inputs), self._get("spatial_remap"))

    def _post_op(self, x, post_op, operand, old, output):
        if isinstance(post_op, dnn.Eltwise):
            return oracle.eltwise(x, short_name(post_op), post_op.alpha, post_op.beta)
        if isinstance(post_op, dnn.Binary):
            return oracle.BINARY[short_name(post_op)](x, operand)
        if isinstance(post_op, dnn.Prelu):
            return np.where(x > 0, x, x * operand)
        if post_op.scale == 0:  # the old values are not read
            return x
        if post_op.dtype is not None:
            raw = oracle.encode(old, str(self.keywords[output].dtype))
            old = oracle.decode(raw.view(oracle.NUMPY[str(post_op.dtype)]))
        return x + oracle.dequantize(old, post_op.scale, post_op.zero_point)
