"""Softmax, reorder and pooling problems. Unlike a convolution `Layer`, each fixes its own layouts."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from primdesc.base.errors import check
from primdesc.bench.layers import Layer, check_shape, split_label

SOFTMAX_ALGORITHMS = {"SOFTMAX": "softmax_accurate", "LOGSOFTMAX": "softmax_log"}
POOLING_ALGORITHMS = {
    "max": "pooling_max",
    "avg_np": "pooling_avg_exclude_padding",
    "avg_p": "pooling_avg_include_padding",
}

_DIMS = re.compile(r"[0-9]{1,18}(x[0-9]{1,18})*_?")


@dataclass(frozen=True)
class Shape:
    """The dims of a tensor, such as `2x19x16x64n"logits"`."""

    dims: tuple[int, ...]
    name: str = ""
    count: int = 1

    @property
    def problem(self) -> str:
        """The dims alone."""
        return "x".join(map(str, self.dims))


def parse_shape(text: str) -> Shape:
    """The dims and name that one benchdnn problem states."""
    dims, _, label = text.partition("n")
    check(_DIMS.fullmatch(dims), f"problem {text!r}: expected dims, as in 2x19x16x64")
    sizes = tuple(map(int, dims.rstrip("_").split("x")))
    check_shape(all(sizes), f"problem {dims!r}: expected dims of 1 or more, as an empty tensor takes no time")
    return Shape(sizes, *split_label(label))


class _Named:
    shape: Shape | Layer

    @property
    def name(self) -> str:
        return self.shape.name

    @property
    def count(self) -> int:
        return self.shape.count

    @property
    def _sizes(self) -> str:
        return re.sub("oc[0-9]+", "", self.shape.problem)  # pooling has no oc

    def _spelled(self, driver: str, **options: object) -> str:
        return " ".join([f"--{driver}", *(f"--{key}={value}" for key, value in options.items()), self._sizes])

    def _labelled(self, *words: object) -> str:
        return " ".join(map(str, [self.name or self._sizes, *words]))


@dataclass(frozen=True)
class Softmax(_Named):
    """Softmax or log-softmax along one axis."""

    shape: Shape
    axis: int
    algorithm: str
    src_tag: str
    dst_tag: str

    @property
    def problem(self) -> str:
        """As a line of a list."""
        return self._spelled("softmax", alg=self.algorithm, axis=self.axis, stag=self.src_tag, dtag=self.dst_tag)

    @property
    def label(self) -> str:
        """For a table."""
        dst = "" if self.dst_tag == "any" else f" to {self.dst_tag}"
        return self._labelled(self.src_tag + dst, f"axis {self.axis}" + " log" * (self.algorithm == "LOGSOFTMAX"))


@dataclass(frozen=True)
class Reorder(_Named):
    """A change of layout, which may also reverse the spatial positions through a `spatial_remap`."""

    shape: Shape
    src_tag: str
    dst_tag: str
    remap: str = "none"

    @property
    def problem(self) -> str:
        """As a line of a list."""
        return self._spelled("reorder", stag=self.src_tag, dtag=self.dst_tag, remap=self.remap)

    @property
    def label(self) -> str:
        """For a table."""
        return self._labelled(self.src_tag, "to", self.dst_tag + " reversed" * (self.remap == "reverse"))


@dataclass(frozen=True)
class Pooling(_Named):
    """A pooling layer."""

    shape: Layer
    algorithm: str
    tag: str
    dst_tag: str = ""  # where it differs

    @property
    def problem(self) -> str:
        """As a line of a list."""
        return self._spelled(
            "pool", alg=self.algorithm, tag=self.tag, **{"pool-dtag": self.dst_tag} if self.dst_tag else {}
        )

    @property
    def label(self) -> str:
        """For a table."""
        return self._labelled(self.algorithm, self.tag + f" to {self.dst_tag}" * bool(self.dst_tag))


Problem: TypeAlias = Layer | Softmax | Reorder | Pooling
