"""What a run, a list or a log chooses for a problem beside its shape."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check
from primdesc.cases.attributes import Attributes, data_type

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
        parse_types(self.dtype)

    @property
    def types(self) -> Types:
        """The type of each tensor, from `dtype`."""
        return parse_types(self.dtype)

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
            self.mode == "convolution" and "taps flipped",
            self.padding_mode != "zeros" and f"{self.padding_mode} padding",
            str(self.attributes or ""),
            self.fused and "with bias, residual and ReLU",
            self.inplace and "in place",
            self.impl and f"on {self.impl}",
            self.tuned and "tuned",
        ]
        return ", ".join(word for word in words if word)


def parse_types(text: str) -> Types:
    """Read a `Settings.dtype`. Weights that are not named have src's type, or s8 with an integer src."""
    types = [data_type(name) for name in text.split(":")]
    check(len(types) <= 3, f"dtype is {text!r}; expected one type, src:dst or src:weights:dst")
    implied = DataType.s8 if types[0].is_integer else types[0]
    return Types(types[0], types[1] if len(types) == 3 else implied, types[-1])
