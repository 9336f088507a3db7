"""What a run chooses for all of its problems."""

from dataclasses import dataclass
from typing import NamedTuple

from primdesc.dtypes import DataType, as_dtype
from primdesc.errors import check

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
    def prop_kind(self) -> str:
        """That of a forward descriptor."""
        return "forward_inference" if self.direction == "FWD_I" else "forward_training"

    def __str__(self) -> str:
        words = [
            DIRECTIONS[self.direction],
            self.dtype,
            self.fpmath != "strict" and f"{self.fpmath} math",
            self.tag,
            self.fused and "with bias, residual and ReLU",
            self.inplace and "in place",
            self.impl and f"on {self.impl}",
            self.tuned and "tuned",
        ]
        return ", ".join(word for word in words if word)


def parse_types(text: str) -> Types:
    """Weights that are not named have src's type, or s8 with an integer src."""
    types = [as_dtype(name) for name in text.split(":")]
    check(len(types) <= 3, f"dtype is {text!r}; expected one type, src:dst or src:weights:dst")
    implied = DataType.s8 if types[0].is_integer else types[0]
    return Types(types[0], types[1] if len(types) == 3 else implied, types[-1])
