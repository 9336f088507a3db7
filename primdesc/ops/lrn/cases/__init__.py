"""Local response normalization for `primdesc bench` and `primdesc verify`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Self

from primdesc.base.errors import InvalidArgumentError
from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, DGRAD, FORWARD, Fields, Regime
from primdesc.cases.operation import TRAINING, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, choices, logged_tensor, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import ShapeWithOptions, check_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.lrn.desc import EXTRA_TAPS, LrnBackwardDesc, LrnForwardDesc, problem_text
from primdesc.ops.lrn.problem import LrnProblem

_ALGORITHMS = {"ACROSS": "lrn_across_channels", "WITHIN": "lrn_within_channel"}
_DEFAULTS = {"alpha": 1 / 8192, "beta": 0.75, "k": 1.0}  # benchdnn's
_ENTRY = re.compile(r"(mb|ic|id|ih|iw|ls)([0-9]{1,18})_?|(alpha|beta|k)(-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?)_?")


@dataclass(frozen=True)
class LrnShape:
    """The dims and the parameters, which benchdnn writes as `mb2ic96ih55iw55ls5alpha0.0001beta0.75k1`."""

    dims: Ints
    local_size: int
    alpha: float
    beta: float
    k: float

    @property
    def problem(self) -> str:
        return problem_text(self.dims, self.local_size, self.alpha, self.beta, self.k)

    def with_batch(self, batch: int) -> Self:
        return replace(self, dims=(batch, *self.dims[1:]))


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank and window, and any mix of types and layouts."""
    rank = kind.randint(2, 5)
    options: Fields = {"algorithm": kind.choice(list(_ALGORITHMS.values())), "local_size": size.randint(1, 7)}
    options |= {"alpha": size.choice((0.1, 1)), "beta": size.choice((0.75, 1.25)), "k": size.choice((1, 2))}
    options["extra_tap"] = size.choice(EXTRA_TAPS)
    names = ("src", "dst") if direction == FORWARD else ("src", "dst", "diff_dst")
    views = {name: draw.any_view(kind, kind.choice(ALL_FLOATS), rank, name == "diff_dst") for name in names}
    return {"dims": draw.spatial_sizes(size, rank, 4000), "options": options, **views}


class Lrn(Operation):
    """Local response normalization, across channels or within one."""

    kind = driver = "lrn"
    problem_class = LrnProblem
    passes = {
        "forward": Pass(LrnForwardDesc, ("src", "dst"), has_prop_kind=True),
        "backward_data": Pass(LrnBackwardDesc, ("diff_dst", "src", "diff_src")),
    }
    problem_options = {
        "alg": Option("ACROSS", "ACROSS or WITHIN", "algorithm", _ALGORITHMS),
        "tag": Option("nchw", "the layout of src and dst"),
        "extra-tap": Option("none", "", "extra_tap", choices(*EXTRA_TAPS)),
    }
    setting_options = TRAINING
    takes_dims = False
    regimes = (Regime(anything, (FORWARD, DGRAD) * 2, 24, 1, aims=("cuda:direct",)),)

    def shape(self, text: str) -> LrnShape:
        """Read a problem. As in benchdnn, a spatial size that is omitted copies the first that is given."""
        written = text.partition("n")[0]
        entries = {match[1] or match[3]: match[2] or match[4] for match in _ENTRY.finditer(written)}
        if _ENTRY.sub("", written) or "ic" not in entries:
            raise InvalidArgumentError(f"problem {text!r}: expected ic and any of mb, id, ih, iw, ls, alpha, beta, k")
        keys = ("id", "ih", "iw")
        first = next((place for place, key in enumerate(keys) if key in entries), len(keys))
        sizes = (entries.get("mb", 2), entries["ic"], *(entries.get(key, entries[keys[first]]) for key in keys[first:]))
        dims = tuple(map(int, sizes))
        check_shape(all(dims), f"problem {written!r}: expected sizes of 1 or more, as an empty tensor takes no time")
        alpha, beta, k = (float(entries.get(key, default)) for key, default in _DEFAULTS.items())
        return LrnShape(dims, int(entries.get("ls", 5)), alpha, beta, k)

    def caption(self, options: Options) -> str:
        extra_tap = f" extra tap {options['extra-tap']}" * (options["extra-tap"] != "none")
        return f"{options['alg'].lower()} {options['tag']}{extra_tap}"

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        shape: LrnShape = problem.shape
        src = tensor_in(problem["tag"], shape.dims, settings.types.src)
        numbers = {"local_size": shape.local_size, "alpha": shape.alpha, "beta": shape.beta, "k": shape.k}
        return {"src": src, "dst": src.like(dtype=settings.types.dst), **numbers}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        src = logged_tensor(tensors, "src")  # oneDNN's backward pass may log no dst
        return super().logged_options({"diff_dst": src, **tensors}, details) | {"tag": src.layout}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding:
        return Rounding(desc.query("flops") // max(values["src"].size, 1))


OPERATIONS = (Lrn(),)
