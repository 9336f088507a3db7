"""What a run, a list or a log chooses for a problem beside its shape. Attributes are in benchdnn's words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from primdesc.base.dtypes import DataType, as_dtype
from primdesc.base.enums import Algorithm
from primdesc.base.errors import InvalidArgumentError, check, check_implemented
from primdesc.cases.options import is_strides, tensor_in
from primdesc.core.attributes import Binary, Eltwise, PostOp, Prelu, Sum
from primdesc.ir.tensor import masked_dims
from primdesc.memory.desc import MemoryDesc

_TENSORS = {"src": "src", "src0": "src", "wei": "weights", "dst": "dst"}
_ONE_OF_SEVERAL_SOURCES = re.compile(r"(?:msrc|src_)([0-9]{1,9})")
_FOREIGN_TENSORS = re.compile(r"src[1-9]\w*|msrc\w*|attr_\w+")
_FOREIGN_TYPES = re.compile(r"[su]4|[su]2|f4_e\dm\d|e8m0|boolean")
_ELTWISE_ALIASES = {"gelu": "gelu_tanh", "srelu": "soft_relu", "soft_relu_v2": "soft_relu", "srelu_v2": "soft_relu"}
_ELTWISE = {algorithm.short for algorithm in Algorithm.family("eltwise")}
_BINARY = {algorithm.short for algorithm in Algorithm.family("binary")}

Direction = Literal["forward", "backward_data", "backward_weights"]

# By benchdnn's name, each direction and its title.
DIRECTIONS: dict[str, tuple[Direction, str]] = {
    "FWD_I": ("forward", "forward"),
    "FWD_D": ("forward", "forward for training"),
    "FWD_B": ("forward", "forward with bias"),
    "BWD_D": ("backward_data", "backward data"),
    "BWD_W": ("backward_weights", "backward weights"),
    "BWD_WB": ("backward_weights", "backward weights and bias"),
}


def data_type(name: str) -> DataType:
    """Return the type of this name. One that only oneDNN has is unimplemented, and any other name is invalid."""
    check_implemented(not _FOREIGN_TYPES.fullmatch(name), f"primdesc has no type {name}")
    return as_dtype(name)


@dataclass(frozen=True)
class Attributes:
    """The values of `--attr-scales`, `--attr-zero-points` and `--attr-post-ops`.

    The numbers of scales and zero points come at execution, and the benchmark draws its own.
    """

    scales: str = ""
    zero_points: str = ""
    post_ops: str = ""

    def __bool__(self) -> bool:
        return bool(self.scales or self.zero_points or self.post_ops)

    def __str__(self) -> str:
        titled = {"scales": self.scales, "zero points": self.zero_points, "post-ops": self.post_ops}
        return ", ".join(f"{title} {text}" for title, text in titled.items() if text)

    def keywords(self, dims: tuple[int, ...], has_groups_axis: bool) -> dict[str, Any]:
        """Return the keywords of `Attr`, for an output of `dims`."""
        return {
            "scales": dict(_masks(self.scales, "--attr-scales", "f32", len(dims), has_groups_axis)),
            "zero_points": dict(_masks(self.zero_points, "--attr-zero-points", "s32", len(dims), has_groups_axis)),
            "post_ops": [op for entry in _entries(self.post_ops) for op in _post_op(entry, dims)],
        }

    def check_syntax(self) -> None:
        """Raise what `keywords` would for any dims."""
        Attributes(self.scales, self.zero_points).keywords((1,), has_groups_axis=False)
        for entry in _entries(self.post_ops):
            list(_post_op(entry[:3] if _name(entry) in _BINARY else entry, (1,)))


def _entries(text: str) -> list[list[str]]:
    """Split at each plus that is not inside a number such as 1e+9, and then at the colons."""
    return [entry.split(":") for entry in re.split(r"(?<![0-9][eE])\+|\+(?![0-9])", text) if entry]


def _mask(policy: str, ndims: int) -> int:
    policy = policy.lower()
    if re.fullmatch(r"[0-9]{1,10}", policy):
        return int(policy)
    if axes := re.fullmatch(r"per_dim_([0-9]+)", policy):
        return sum({1 << int(axis) for axis in axes[1]})
    masks = {"common": 0, "host_scalar": 0, "per_oc": 2, "per_tensor": (1 << ndims) - 1}
    check_implemented(policy not in ("per_ocic", "mx", "dynamic_fp"), f"primdesc has no policy {policy}")
    check(policy in masks, f"the policy is {policy!r}; expected {', '.join(masks)}, per_dim_01 and the like, or a mask")
    return masks[policy]


def _masks(text: str, option: str, dtype: str, ndims: int, has_groups_axis: bool) -> Iterator[tuple[str, int]]:
    for tensor, *rest in _entries(text.lower()):
        check(rest, f"{option} has {tensor!r}; expected ARG:POLICY[:VALUE], as in src:common:2")
        source = _ONE_OF_SEVERAL_SOURCES.fullmatch(tensor)
        check_implemented(source or not _FOREIGN_TENSORS.fullmatch(tensor), f"no primitive here has a {tensor}")
        check(source or tensor in _TENSORS, f"{option} names {tensor!r}; expected src, wei or dst")
        mask = _mask(rest[0], ndims)
        if tensor == "wei" and (rest[0] == "per_oc" or (mask == 3 and not has_groups_axis)):
            mask = 3 if has_groups_axis else 1
        for detail in rest[1:]:
            is_plain = detail in ("", "*", "host_scalar", dtype) or re.fullmatch(r"[-+.0-9e]+\*?", detail)
            check_implemented(is_plain, f"{option} has {detail}; primdesc has only {dtype} values, with no groups")
        yield f"src_{int(source[1])}" if source else _TENSORS[tensor], mask


def _name(entry: list[str]) -> str:
    name = re.sub(r"^(eltwise|binary)_|_dst$|_use_dst_for_bwd$", "", entry[0].lower())
    return _ELTWISE_ALIASES.get(name, name)


def _post_op(entry: list[str], dims: tuple[int, ...]) -> Iterator[PostOp]:
    name, given = _name(entry), entry[1:]

    def fields(*defaults: str) -> list[str]:
        check(len(given) <= len(defaults), f"post-op {':'.join(entry)!r} has more than {len(defaults)} values")
        return [*given, *defaults[len(given) :]]

    def number(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            raise InvalidArgumentError(f"post-op {':'.join(entry)!r} has {text!r}; expected a number") from None

    if name == "sum":
        scale, zero_point, dtype = fields("1", "0", "undef")
        check(number(zero_point).is_integer(), f"post-op {':'.join(entry)!r} has a zero point that is no integer")
        yield Sum(number(scale), int(number(zero_point)), None if dtype == "undef" else data_type(dtype))
    elif name == "prelu":
        yield Prelu(_mask(fields("common")[0], len(dims)))
    elif name in _BINARY:
        check(given, f"post-op {name!r} has no type; expected {name}:DT[:POLICY[:TAG]], as in {name}:f32:per_oc")
        dtype, policy, tag, strides = fields("", "common", "any", "")
        mask = _mask(policy, len(dims))
        shape = masked_dims(dims, mask)
        if strides:  # a log gives them after the tag, for a view
            check(is_strides(strides), f"post-op {':'.join(entry)!r} has {strides!r}; expected strides, as in 24x8x1")
            check_implemented(tag.isalpha(), f"post-op {name} has a view of a blocked layout")
            operand = tensor_in(strides, shape, data_type(dtype))
        else:
            operand = MemoryDesc(shape, data_type(dtype), "a" if tag != "any" and len(dims) == 1 else tag)
        yield Binary(name, operand)
    elif name in _ELTWISE or name in ("brelu", "bounded_relu", "logsigmoid"):
        alpha, beta, factor = map(number, fields("0", "0", "1"))
        older = {"brelu": ("clip", 0, alpha), "bounded_relu": ("clip", 0, alpha), "logsigmoid": ("soft_relu", -1, 0)}
        name, alpha, beta = older.get(name, (name, alpha, beta))
        check_implemented(not name.startswith("clip") or alpha <= beta, f"{name} has alpha above beta")
        yield Eltwise(name, alpha, beta)
        if factor != 1:
            yield Eltwise("linear", factor)
    else:
        check_implemented(not re.fullmatch(r"dw(_\w+)?|select", name), f"primdesc has no post-op {name}")
        raise InvalidArgumentError(f"post-op is {entry[0]!r}; expected sum, prelu, or an eltwise or binary algorithm")


class Types(NamedTuple):
    """The types of the tensors, or of their gradients."""

    src: DataType
    weights: DataType
    dst: DataType


@dataclass(frozen=True)
class Settings:
    """The types, layouts, direction and attributes that a problem leaves open. A report stores these fields."""

    dtype: str = "f16"  # one type, `src:dst` or `src:weights:dst`
    tag: str = "nhwc"  # of a `Layer`'s src and dst
    fused: bool = False  # gives a forward `Layer` a bias, a residual and ReLU
    impl: str | None = None
    direction: str = "FWD_I"
    fpmath: str = "strict"
    inplace: bool = False
    tuned: bool = False
    attributes: Attributes | None = None  # with None, an 8-bit `Layer` has the usual scales
    # The rest is for a `Layer`. Strides, as in 120x24x8x2, may stand for any tag.
    weights_tag: str = "any"
    dst_tag: str = ""  # where it is not `tag`
    bias_dtype: str = ""  # gives it a bias in any direction that can have one
    mode: str = "cross_correlation"
    padding_mode: str = "zeros"

    def __post_init__(self) -> None:
        check(self.direction in DIRECTIONS, f"direction is {self.direction!r}; expected one of {', '.join(DIRECTIONS)}")
        _ = self.types  # which refuses a bad `dtype`

    @property
    def types(self) -> Types:
        """The type of each tensor. Weights that `dtype` does not name have src's type, or s8 with an integer src."""
        types = [data_type(name) for name in self.dtype.split(":")]
        check(len(types) <= 3, f"dtype is {self.dtype!r}; expected one type, src:dst or src:weights:dst")
        implied = DataType.s8 if types[0].is_integer else types[0]
        return Types(types[0], types[1] if len(types) == 3 else implied, types[-1])

    @property
    def is_forward(self) -> bool:
        """Whether the direction is one of the three forward ones."""
        return self.direction.startswith("FWD")

    @property
    def has_bias(self) -> bool:
        """Whether a layer has a bias, or its gradient."""
        asked = self.direction.endswith("B") or bool(self.bias_dtype) or (self.fused and self.is_forward)
        return asked and self.direction != "BWD_D"

    @property
    def allows_tf32(self) -> bool:
        """Whether f32 products may be computed in TF32."""
        return self.fpmath in ("tf32", "any")

    @property
    def is_plain(self) -> bool:
        """Whether it asks for nothing that PyTorch's operation lacks."""
        return not self.attributes and (self.mode, self.padding_mode) == ("cross_correlation", "zeros")

    @property
    def prop_kind(self) -> str:
        """The `prop_kind` of a forward descriptor."""
        return "forward_inference" if self.direction == "FWD_I" else "forward_training"

    def __str__(self) -> str:
        words = [
            DIRECTIONS[self.direction][1],
            self.dtype,
            self.fpmath != "strict" and f"{self.fpmath} math",
            self.tag + f" to {self.dst_tag}" * bool(self.dst_tag),
            self.weights_tag != "any" and f"weights {self.weights_tag}",
            self.bias_dtype and f"{self.bias_dtype} bias",
            self.mode != "cross_correlation" and "taps flipped",
            self.padding_mode != "zeros" and f"{self.padding_mode} padding",
            str(self.attributes or ""),
            self.fused and "with bias, residual and ReLU",
            self.inplace and "in place",
            self.impl and f"on {self.impl}",
            self.tuned and "tuned",
        ]
        return ", ".join(word for word in words if word)
