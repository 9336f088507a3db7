"""What a run, a list or a log chooses for a problem beside its shape."""

from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check
from primdesc.bench.attributes import Attributes, data_type

# benchdnn's names.
DIRECTIONS = {
    "FWD_I": "forward",
    "FWD_D": "forward for training",
    "FWD_B": "forward with bias",
    "BWD_D": "backward data",
    "BWD_W": "backward weights",
    "BWD_WB": "backward weights and bias",
}


class Types(NamedTuple):
    """The types of the tensors, or of their gradients."""

    src: DataType
    weights: DataType
    dst: DataType


@dataclass(frozen=True)
class Settings:
    """What a problem leaves open."""

    dtype: str = "f16"  # one type, `src:dst` or `src:weights:dst`
    tag: str = "nhwc"  # of a convolution's src and dst
    fused: bool = False  # a forward convolution with bias, residual and ReLU
    impl: str | None = None
    direction: str = "FWD_I"
    fpmath: str = "strict"
    inplace: bool = False  # a softmax
    tuned: bool = False
    attributes: Attributes | None = None  # with None, an 8-bit convolution has the usual scales
    # The rest is a convolution's. Strides, as in 120x24x8x2, may stand for any tag.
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
        """`dtype`, spelled out."""
        return parse_types(self.dtype)

    @property
    def is_forward(self) -> bool:
        """Whether the direction is one of the three forward ones."""
        return self.direction.startswith("FWD")

    @property
    def has_bias(self) -> bool:
        """Whether a convolution has a bias, or its gradient."""
        asked = self.direction.endswith("B") or bool(self.bias_dtype) or (self.fused and self.is_forward)
        return asked and self.direction != "BWD_D"

    @property
    def allows_tf32(self) -> bool:
        """Whether an f32 convolution may use TF32."""
        return self.fpmath in ("tf32", "any")

    @property
    def is_plain(self) -> bool:
        """Whether it asks for nothing that PyTorch's operation lacks."""
        return not self.attributes and (self.mode, self.padding_mode) == ("cross_correlation", "zeros")

    @property
    def prop_kind(self) -> str:
        """That of a forward descriptor."""
        return "forward_inference" if self.direction == "FWD_I" else "forward_training"

    def __str__(self) -> str:
        words = [
            DIRECTIONS[self.direction],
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
    """Weights that are not named have src's type, or s8 with an integer src."""
    types = [data_type(name) for name in text.split(":")]
    check(len(types) <= 3, f"dtype is {text!r}; expected one type, src:dst or src:weights:dst")
    implied = DataType.s8 if types[0].is_integer else types[0]
    return Types(types[0], types[1] if len(types) == 3 else implied, types[-1])
