"""The normalizations for `primdesc bench` and `primdesc verify`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar, Self

from primdesc.base.dtypes import Array
from primdesc.base.errors import check
from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, DGRAD, FLOATS, FORWARD, Fields, Regime, View
from primdesc.cases.operation import IN_PLACE, TRAINING, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, logged_tensor, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings, data_type
from primdesc.cases.shapes import ListedProblem, check_shape, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.normalization import desc as descs
from primdesc.ops.normalization.cases.reference import reference
from primdesc.ops.normalization.problem import NormalizationProblem
from primdesc.ops.normalization.rules import LETTERS, Flag, image_text

_OPTIONS = {
    "tag": Option("abx", "the layout of src, or src:dst"),
    "flags": Option("", "G for global statistics, C scale, H shift, R ReLU, A add and ReLU, M RMS; as in CH"),
}
_ENTRY = re.compile(r"(g|mb|ic|id|ih|iw)([0-9]{1,18})_?")
_EPSILON = re.compile(r"eps[0-9.]+(e[-+]?[0-9]+)?_?")  # it changes no time, and is not kept


@dataclass(frozen=True)
class Images:
    """The shape of a batch or group normalization, as in `g32mb8ic320ih64iw64`."""

    dims: Ints
    groups: int | None

    @property
    def problem(self) -> str:
        return image_text(self.dims, self.groups)

    def with_batch(self, batch: int) -> Self:
        return replace(self, dims=(batch, *self.dims[1:]))


def _images(text: str, has_groups: bool) -> Images:
    """Read a shape. As in benchdnn, spatial sizes that are left out after the first one equal it."""
    sizes = _EPSILON.sub("", text.partition("n")[0])
    entries, rest = {key: int(value) for key, value in _ENTRY.findall(sizes)}, _ENTRY.sub("", sizes)
    groups = entries.pop("g", 1) if has_groups else None
    if rest and not entries:
        dims = parse_shape(rest).dims
    else:
        is_valid = "ic" in entries and "g" not in entries and not rest
        check(is_valid, f"problem {text!r}: expected sizes as in {image_text((8, 64, 56, 56), groups and 32)}")
        keys = ["id", "ih", "iw"]
        while keys and keys[0] not in entries:
            keys.pop(0)
        dims = (entries.get("mb", 2), entries["ic"], *(entries.get(key, entries[keys[0]]) for key in keys))
    check_shape(all(dims) and len(dims) > 1, f"problem {sizes!r}: expected a batch, channels and sizes of 1 or more")
    return Images(dims, groups)


def _passes(forward: type[PrimitiveDesc], backward: type[PrimitiveDesc]) -> dict[Direction, Pass]:
    return {
        "forward": Pass(forward, ("src", "dst", "scale", "shift"), has_prop_kind=True),
        "backward_data": Pass(backward, ("diff_dst", "src", "diff_src", "scale", "shift"), reads_forward=True),
    }


class _Normalization(Operation):
    """What the three share. `BWD_D` also computes the gradients of the scale and the shift."""

    problem_class = NormalizationProblem
    problem_options: ClassVar[Mapping[str, Option]] = _OPTIONS
    setting_options = TRAINING | IN_PLACE
    contiguous_tag: ClassVar[str] = "abc"  # a layout in which each row is one run
    resident_directions: ClassVar[tuple[Direction, ...]] = (FORWARD,)  # those in which cuda:resident takes any flags

    @property
    def _forward_class(self) -> Any:
        return self.passes["forward"].desc_class

    def problem(self, text: str, options: Options) -> ListedProblem:
        letters = "".join(LETTERS[flag] for flag in self._forward_class.allowed_flags)
        given = options["flags"].upper()
        check(set(given) <= set(letters), f"--flags is {options['flags']!r}; expected some of {letters}")
        return super().problem(text, {**options, "flags": "".join(each for each in letters if each in given)})

    def caption(self, options: Options) -> str:
        return f"{options['tag']} {options['flags']}".strip()

    def keywords(self, problem: Any, settings: Settings) -> Fields:
        src_tag, _, dst_tag = problem["tag"].partition(":")
        src = tensor_in(src_tag, problem.shape.dims, settings.types.src)
        dst = tensor_in(src_tag if dst_tag in ("", "any") else dst_tag, src.dims, settings.types.dst)
        return {"src": src, "dst": dst, "flags": [flag for flag in Flag if LETTERS[flag] in problem["flags"]]}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        src = logged_tensor(tensors, "src")
        dst = tensors.get("dst") or tensors.get("diff_dst") or src
        types, layouts = dict.fromkeys([src.dtype, dst.dtype]), dict.fromkeys([src.layout, dst.layout])
        return {"dt": ":".join(types), "tag": ":".join(layouts), "flags": details.get("flags", "")}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        return reference(desc, values)

    @property
    def regimes(self) -> Sequence[Regime]:
        return (
            Regime(self.anything, (FORWARD, DGRAD) * 2, 24, 2, aims=("cuda:direct",)),
            Regime(self.long_rows, (FORWARD, DGRAD), 12, 2, aims=("cuda:direct",)),
            Regime(self.usual, (FORWARD, DGRAD) * 2, 12, 6, aims=("cuda:two_pass",)),
            Regime(self.contiguous_rows, self.resident_directions, 12, 8, aims=("cuda:resident",)),
        )

    def anything(self, kind: Random, size: Random, direction: Direction) -> Fields:
        """Draw any rank, flags, types and layouts."""
        rank = kind.randint(2, 5)
        fields = self._drawn(kind, size, direction, draw.spatial_sizes(size, rank, 2000))
        fields["src"] = draw.any_view(kind, kind.choice(ALL_FLOATS), rank, is_input=direction == FORWARD)
        fields["dst"] = draw.any_view(kind, kind.choice(ALL_FLOATS), rank)
        if direction == FORWARD and self._forward_class.scaled_tensors and kind.random() < 0.4:
            dst = draw.any_view(kind, kind.choice(("s8", "u8")), rank)
            fields |= {"dst": dst, "scales": {"src": 0, "dst": 0}, "numbers": size.random() < 0.5}
        return fields

    def long_rows(self, kind: Random, size: Random, direction: Direction) -> Fields:
        """Draw rows that a block takes, in the usual types and layouts, and often in place."""
        dims = size.randint(1, 3), size.randint(2, 9), size.randint(1025, 2500)
        return self._with_view(kind, size, direction, dims, kind.choice(("abx", "axb", "aBx8b")))

    def usual(self, kind: Random, size: Random, direction: Direction) -> Fields:
        """Draw channels that are whole vectors, first or last, with any number of pixels, and often in place."""
        dims = size.randint(2, 40), 8 * size.randint(1, 12), size.choice((49, 64, size.randint(2, 300)))
        return self._with_view(kind, size, direction, dims, kind.choice(("abx", "axb")))

    def contiguous_rows(self, kind: Random, size: Random, direction: Direction) -> Fields:
        """Draw rows that stay on chip, of whole vectors or not, and often more than the GPU takes at once."""
        length = kind.choice((24, 96, 197, 768, 1000, 1600, 4099))
        dims = size.randint(1, 3), size.choice((3, 12, 300000 // length)), length
        return self._with_view(kind, size, direction, dims, self.contiguous_tag)

    def _with_view(self, kind: Random, size: Random, direction: Direction, dims: Ints, tag: str) -> Fields:
        view = View(dtype=kind.choice(FLOATS), tag=tag)
        in_place = size.choice((None, "src" if direction == FORWARD else "diff_dst"))
        return self._drawn(kind, size, direction, dims) | {"src": view, "dst": view, "in_place": in_place}

    def _drawn(self, kind: Random, size: Random, direction: Direction, dims: Ints) -> Fields:
        """Draw all but the views. A large epsilon keeps a constant row from magnifying rounding errors."""
        likely = (Flag.use_scale, Flag.use_shift)
        allowed = self._forward_class.allowed_flags
        flags = [str(flag) for flag in allowed if kind.random() < (0.7 if flag in likely else 0.25)]
        fields = {"dims": dims, "options": {"flags": flags, "epsilon": 0.3, **self._parameters(kind, size, dims)}}
        if direction == FORWARD:
            return fields | {"post_ops": draw.continuous_post_ops(kind, len(dims)), "inference": kind.random() < 0.4}
        return fields

    def _parameters(self, kind: Random, size: Random, dims: Ints) -> Fields:
        """Draw the keywords that only this normalization has."""
        return {}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding:
        # The GPU adds in a tree, whose errors grow as a square root. Terms cancel, hence the floor.
        size = values["src"].size
        return Rounding(
            size if desc.resolved.problem.math == "f64" else 4 * math.isqrt(size), floor=self.largest_input**2
        )


class BatchNormalization(_Normalization):
    """Normalization of each channel."""

    kind, driver, takes_dims = "batch_normalization", "bnorm", False
    contiguous_tag = "bac"
    passes = _passes(descs.BatchNormalizationForwardDesc, descs.BatchNormalizationBackwardDesc)

    def shape(self, text: str) -> Images:
        return _images(text, has_groups=False)


class GroupNormalization(_Normalization):
    """Normalization of each group of channels of each image."""

    kind, driver, takes_dims = "group_normalization", "gnorm", False
    passes = _passes(descs.GroupNormalizationForwardDesc, descs.GroupNormalizationBackwardDesc)

    def shape(self, text: str) -> Images:
        return _images(text, has_groups=True)

    def keywords(self, problem: Any, settings: Settings) -> Fields:
        return super().keywords(problem, settings) | {"groups": problem.shape.groups}

    def _parameters(self, kind: Random, size: Random, dims: Ints) -> Fields:
        return {"groups": size.choice([groups for groups in range(1, dims[1] + 1) if dims[1] % groups == 0])}


class LayerNormalization(_Normalization):
    """Layer and RMS normalization."""

    kind, driver = "layer_normalization", "lnorm"
    resident_directions = (FORWARD, DGRAD) * 3
    passes = _passes(descs.LayerNormalizationForwardDesc, descs.LayerNormalizationBackwardDesc)
    problem_options = _OPTIONS | {
        "first-axis": Option("-1", "the first of the axes that are normalized", "axis", int),
        "ss_dt": Option("f32"),
        "stat_tag": Option("any"),  # it is read, and the statistics stay row-major
    }

    def problem(self, text: str, options: Options) -> ListedProblem:
        data_type(options["ss_dt"])  # which refuses a bad one
        return super().problem(text, options)

    def keywords(self, problem: Any, settings: Settings) -> Fields:
        keywords = super().keywords(problem, settings)
        parameter = MemoryDesc(problem.shape.dims[int(problem["first-axis"]) :], problem["ss_dt"])
        return keywords | {name: parameter for name in ("scale", "shift") if f"use_{name}" in keywords["flags"]}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        parameter = tensors.get("scale") or tensors.get("shift") or tensors.get("diff_shift")
        own = {"first-axis": details.get("axis", "-1"), "ss_dt": parameter.dtype if parameter else "f32"}
        return super().logged_options(tensors, details) | own

    def _parameters(self, kind: Random, size: Random, dims: Ints) -> Fields:
        return {"axis": kind.choice((-1, -1, kind.randrange(len(dims))))}


OPERATIONS = (BatchNormalization(), LayerNormalization(), GroupNormalization())
