"""`Trial`: one problem and its data, as plain values that print as a line of JSON.

Layouts are recipes that hold no dims, so that a size can change on its own.
"""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.base.values import FrozenModel
from primdesc.ir.tensor import Ints

Primitive = Literal["convolution", "deconvolution", "pooling", "softmax", "reorder"]
Direction = Literal["forward", "backward_data", "backward_weights"]
Option = Literal[
    "strides",
    "padding",
    "dilation",
    "output_padding",
    "mode",
    "padding_mode",
    "algorithm",
    "ceil_mode",
    "axis",
    "spatial_remap",
]


class View(FrozenModel):
    """A tensor's type, and how it lies in memory."""

    dtype: str = "f32"
    tag: str | None = None
    before: dict[int, NonNegativeInt] = Field(default={})  # by axis, the elements of a parent before this view
    after: dict[int, NonNegativeInt] = Field(default={})
    step: PositiveInt = 1  # multiplies every stride
    repeats: Ints = ()  # the axes whose stride is 0
    shift: NonNegativeInt = 0  # elements between an aligned address and the buffer

    def desc(self, dims: Ints) -> dnn.MemoryDesc:
        """The descriptor for these dims."""
        starts = [self.before.get(axis, 0) for axis in range(len(dims))]
        whole = [starts[axis] + dim + self.after.get(axis, 0) for axis, dim in enumerate(dims)]
        desc = dnn.MemoryDesc(whole, self.dtype, self.tag)
        if self.step > 1 or self.repeats:
            strides = [0 if axis in self.repeats else self.step * stride for axis, stride in enumerate(desc.strides)]
            desc = dnn.MemoryDesc(whole, self.dtype, strides=strides)
        return desc.submemory(dims, starts) if self.before or self.after else desc


class PostOp(FrozenModel):
    """`sum`, `prelu`, or the short name of an eltwise or binary algorithm. A binary one has an `operand`."""

    name: str
    alpha: float | None = None
    beta: float | None = None
    operand: View | None = None
    mask: NonNegativeInt = 0  # the axes along which an operand varies

    def over(self, dims: Ints) -> dnn.Sum | dnn.Eltwise | dnn.Binary | dnn.Prelu:
        """The post-op for an output of these dims."""
        if self.name == "sum":
            zero_point = self.beta or 0.0
            check(zero_point.is_integer(), f"the beta of sum is {zero_point}; expected an integer, its zero point")
            return dnn.Sum(1 if self.alpha is None else self.alpha, int(zero_point))
        if self.name == "prelu":
            return dnn.Prelu(self.mask)
        if self.operand is None:
            return dnn.Eltwise(self.name, self.alpha, self.beta)
        varying = tuple(dim if self.mask >> axis & 1 else 1 for axis, dim in enumerate(dims))
        return dnn.Binary(self.name, self.operand.desc(varying))


class Trial(FrozenModel):
    """Tensors are named by their place in the forward pass. In a convolution, `dims` and `channels` are one group's."""

    primitive: Primitive
    direction: Direction = "forward"
    dims: Ints  # of src
    channels: PositiveInt = 1  # of dst
    groups: PositiveInt = 1
    kernel: Ints = ()
    options: dict[Option, Any] = Field(default={})  # other keywords of the descriptor
    post_ops: tuple[PostOp, ...] = ()
    scales: dict[str, int] = Field(default={})
    zero_points: dict[str, int] = Field(default={})
    src: View = View()
    weights: View = View()
    bias: View | None = None
    dst: View = View()
    diff_dst: View | None = None  # in softmax and pooling, where it differs from the forward dst
    groups_axis: bool = False  # whether the weights have one
    fpmath: str = "strict"
    inference: bool = False
    in_place: str | None = None  # the input that is also the output
    numbers: bool = False  # whether single scales and zero points are passed as Python numbers
    seed: NonNegativeInt = 0  # of the values

    @property
    def operation(self) -> str:
        """The primitive whose kernels it runs: for a deconvolution, the convolution."""
        return self.primitive.removeprefix("de")

    @property
    def line(self) -> str:
        """What `model_validate_json` reads."""
        return self.model_dump_json(exclude_defaults=True)

    def shift_of(self, argument: str) -> int:
        """The elements by which the buffer of an argument of `execute` is off an aligned address."""
        views = {"src": self.src, "weights": self.weights, "bias": self.bias, "dst": self.dst, "workspace": self.dst}
        views |= {f"post_op_{index}": op.operand for index, op in enumerate(self.post_ops)}
        view = (argument == "diff_dst" and self.diff_dst) or views.get(argument.removeprefix("diff_"))
        return view.shift if view else 0

    def desc(self, engine: dnn.Engine) -> dnn.PrimitiveDesc:
        """The primitive descriptor. It takes its scratchpad as an argument, so that this can be guarded too."""
        if self.primitive in ("convolution", "deconvolution"):
            return self._convolution(engine)
        check(self.direction != "backward_weights", f"direction is backward_weights; {self.primitive} has no weights")
        if self.primitive == "reorder":
            check(self.direction == "forward", f"direction is {self.direction}; a reorder has only forward")
            tensors = {"src": self.src.desc(self.dims), "dst": self.dst.desc(self.dims)}
            return dnn.ReorderDesc(engine, **self._keywords(self.dims, **tensors))
        if self.direction == "forward":
            return self.forward(engine)
        hint: Any = self.forward(dnn.Engine("cpu"))
        diff_dst = self.diff_dst.desc(hint.dst_desc.dims) if self.diff_dst else hint.dst_desc
        keywords = {"diff_src": hint.src_desc, "diff_dst": diff_dst, "attr": self._attr(self.dims)}
        if self.primitive == "softmax":
            return dnn.SoftmaxBackwardDesc(engine, hint=hint, dst=hint.dst_desc, **keywords)
        return dnn.PoolingBackwardDesc(engine, hint=hint, **keywords)

    def forward(self, engine: dnn.Engine) -> dnn.PrimitiveDesc:
        """The forward pass of a softmax or a pooling."""
        given: dict[str, Any] = {"src": self.src.desc(self.dims)}
        given["prop_kind"] = "forward_inference" if self.inference else "forward_training"
        if self.primitive == "softmax":
            return dnn.SoftmaxForwardDesc(engine, **self._keywords(self.dims, dst=self.dst.desc(self.dims), **given))
        given["kernel"] = self.kernel
        dims = dnn.PoolingForwardDesc(dnn.Engine("cpu"), **given, **self._options).dst_desc.dims
        return dnn.PoolingForwardDesc(engine, **self._keywords(dims, dst=self.dst.desc(dims), **given))

    def _convolution(self, engine: dnn.Engine) -> dnn.PrimitiveDesc:
        check(len(self.dims) > 2, f"dims are {self.dims}; expected a batch, channels and spatial sizes")
        (batch, inputs, *sizes), outputs = self.dims, self.groups * self.channels
        src_dims = (batch, self.groups * inputs, *sizes)
        weights_dims = (*((self.groups, self.channels) if self.groups_axis else (outputs,)), inputs, *self.kernel)
        family = self.primitive.capitalize()
        plain = {"src": dnn.MemoryDesc(src_dims, "f32"), "weights": dnn.MemoryDesc(weights_dims, "f32")}
        shape = getattr(dnn, f"{family}ForwardDesc")(dnn.Engine("cpu"), groups=self.groups, **plain, **self._options)
        dst_dims = shape.dst_desc.dims

        src, weights, dst = self.src.desc(src_dims), self.weights.desc(weights_dims), self.dst.desc(dst_dims)
        bias = self.bias.desc((outputs,)) if self.bias else None
        passes: dict[str, tuple[str, dict[str, Any]]] = {
            "forward": ("Forward", {"src": src, "weights": weights, "bias": bias, "dst": dst}),
            "backward_data": ("BackwardData", {"diff_src": src, "weights": weights, "diff_dst": dst}),
            "backward_weights": (
                "BackwardWeights",
                {"src": src, "diff_weights": weights, "diff_bias": bias, "diff_dst": dst},
            ),
        }
        name, tensors = passes[self.direction]
        keywords = self._keywords(dst_dims if self.direction == "forward" else src_dims, groups=self.groups, **tensors)
        desc: dnn.PrimitiveDesc = getattr(dnn, f"{family}{name}Desc")(engine, **keywords)
        return desc

    @property
    def _options(self) -> dict[str, Any]:
        return {str(name): value for name, value in self.options.items()}

    def _keywords(self, output_dims: Ints, **others: Any) -> dict[str, Any]:
        return {**self._options, **others, "attr": self._attr(output_dims)}

    def _attr(self, output_dims: Ints) -> dnn.Attr:
        post_ops = [op.over(output_dims) for op in self.post_ops]
        return dnn.Attr(self.scales, self.zero_points, post_ops, self.fpmath, scratchpad="user")
