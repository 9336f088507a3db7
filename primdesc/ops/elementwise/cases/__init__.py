"""Eltwise, binary and sum for `primdesc bench` and `primdesc verify`."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.errors import check, check_implemented
from primdesc.cases.draw import Fields
from primdesc.cases.operation import IN_PLACE, TRAINING, Case, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, logged_tensor, tensor_in
from primdesc.cases.reference import Values, dequantized
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import Shape, ShapeWithOptions, check_shape, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.elementwise.algorithms import USE_DST, algorithms_of
from primdesc.ops.elementwise.cases import regimes
from primdesc.ops.elementwise.desc import BinaryDesc, EltwiseBackwardDesc, EltwiseForwardDesc, SumDesc, source_label
from primdesc.ops.elementwise.problem import MapProblem

_NOT_IN_OPERATOR = {"div": np.divide, "max": np.maximum, "min": np.minimum}
_TYPES = {"sdt": Option(""), "ddt": Option("")}
_DST_LAYOUT = {"dtag": Option("any", "the layout of dst")}
_LAYOUTS = {"stag": Option("abx", "the layout of all sources, or of each between colons"), **_DST_LAYOUT}


def _algorithms(family: str) -> dict[str, str]:
    return {each.short.replace(USE_DST, "_dst"): each.value for each in algorithms_of(family)}


def _optional_number(text: str) -> float | None:
    return float(text) if text else None


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(":")))


class Eltwise(Operation):
    """A function of each element."""

    kind = driver = "eltwise"
    problem_class = MapProblem
    passes = {
        "forward": Pass(EltwiseForwardDesc, ("src", "dst"), has_prop_kind=True),
        "backward_data": Pass(EltwiseBackwardDesc, ("diff_dst", "src", "dst", "diff_src"), reads_forward=True),
    }
    problem_options = {
        "alg": Option("relu", "a function such as gelu_erf, or relu_dst", "algorithm", _algorithms("eltwise")),
        "alpha": Option("", "the function's alpha, if not the usual one", "alpha", _optional_number),
        "beta": Option("", "the function's beta, if not the usual one", "beta", _optional_number),
        "tag": Option("abx", "the layout of src"),
        **_DST_LAYOUT,
    }
    setting_options = _TYPES | TRAINING | IN_PLACE
    regimes = regimes.ELTWISE

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        return super().keywords(replace(problem, options=(*problem.options, ("stag", problem["tag"]))), settings)

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        options = super().logged_options(tensors, details)
        return options | {"tag": options["stag"]}


@dataclass(frozen=True)
class _Shapes:
    """The dims of several sources, as in `8x64x7x7:1x64x1x1`."""

    sources: tuple[Ints, ...]

    @property
    def problem(self) -> str:
        return ":".join(Shape(dims).problem for dims in self.sources)

    def with_batch(self, batch: int) -> Self:
        whole = max(dims[0] for dims in self.sources)
        return replace(self, sources=tuple((batch, *dims[1:]) if dims[0] == whole else dims for dims in self.sources))


class _SeveralSources(Operation):
    """An operation on `src_0`, `src_1` and so on. With three types, the middle one is that of all but `src_0`."""

    problem_class = MapProblem
    setting_options = _TYPES | IN_PLACE
    recipe_class = regimes.SourcesRecipe

    def tensors(self, problem: ShapeWithOptions, settings: Settings, shapes: tuple[Ints, ...]) -> Fields:
        """Return sources of these dims, and dst. `src` is `src_0` again, by the name that `--inplace` looks for."""
        tags, types = problem["stag"].split(":"), settings.types
        check(len(tags) <= len(shapes), f"--stag is {problem['stag']!r}; expected at most {len(shapes)} layouts")
        tags += tags[-1:] * (len(shapes) - len(tags))
        dtypes = [types.src, *[types.weights if settings.dtype.count(":") == 2 else types.src] * (len(shapes) - 1)]
        sources = {f"src_{i}": tensor_in(*each) for i, each in enumerate(zip(tags, shapes, dtypes, strict=True))}
        dims = tuple(map(max, zip(*shapes, strict=True)))
        return sources | {"src": sources["src_0"], "dst": tensor_in(problem["dtag"], dims, types.dst)}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        check_implemented(source_label(0) in tensors, "its sources share one label, so only the last of them is read")
        sources = [tensor for label, tensor in tensors.items() if label.startswith("src_")]
        values = sources[:2] if details.get("alg") == "binary_select" else sources
        later = {tensor.dtype for tensor in values[1:] or values}
        check_implemented(len(later) == 1, "its sources after the first differ in type")
        dst = logged_tensor(tensors, "dst")
        types = [sources[0].dtype, *later, dst.dtype]
        dtype = types[0] if len(set(types)) == 1 else ":".join(types)
        return {"dt": dtype, "stag": ":".join(tensor.layout for tensor in sources), "dtag": dst.asked}


class Binary(_SeveralSources):
    """An operation on two tensors that broadcast."""

    kind = driver = "binary"
    passes = {"forward": Pass(BinaryDesc, ("src_0", "src_1", "src_2", "dst"))}
    problem_options = {"alg": Option("add", "an operation such as mul", "algorithm", _algorithms("binary")), **_LAYOUTS}
    regimes = regimes.BINARY

    def shape(self, text: str) -> _Shapes:
        shapes = [parse_shape(part).dims for part in text.partition("n")[0].split(":")]
        check(len(shapes) in (2, 3), f"problem {text!r}: expected the dims of both sources, as in 8x64x7x7:1x64x1x1")
        rank = max(map(len, shapes))
        shapes = [dims + (1,) * (rank - len(dims)) for dims in shapes]  # as benchdnn fills them up
        is_valid = all(len(set(sizes) - {1}) <= 1 for sizes in zip(*shapes, strict=True))
        check_shape(is_valid, f"problem {text!r}: expected on each axis the same dim or a 1")
        return _Shapes(tuple(shapes))

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        shapes = problem.shape.sources
        if problem["alg"] != "select":
            return self.tensors(problem, settings, shapes)
        tensors = self.tensors(problem, settings, (*shapes, shapes[0])[:3])
        condition = tensors["src_2"]
        return tensors | {
            "src_2": MemoryDesc(condition.dims, "s8", "any") if condition.is_any else condition.like(dtype="s8")
        }

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        return super().logged_options(tensors, details) | {"alg": details.get("alg", "")}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        name, (x, y) = desc.query("alg_kind").short, (dequantized(desc, values, each) for each in ("src_0", "src_1"))
        if name == "select":
            return {"dst": np.where(values["src_2"], x, y)}
        return {"dst": 1.0 * (_NOT_IN_OPERATOR.get(name) or getattr(operator, name))(x, y)}


class Sum(_SeveralSources):
    """A weighted sum of tensors."""

    kind = driver = "sum"
    passes = {"forward": Pass(SumDesc, ("src_0", "dst"))}
    problem_options = {
        "scales": Option("1:1", "a scale for each source, between colons", "scales", _numbers),
        **_LAYOUTS,
    }
    regimes = regimes.SUM

    def case(self, direction: Direction, forward: Fields, inference: bool = False) -> Case:
        sources = [tensor for name, tensor in forward.items() if re.fullmatch(r"src_[0-9]+", name)]
        case = super().case(direction, forward, inference)
        case.keywords.pop("src_0")
        case.keywords["srcs"] = sources
        return case

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        return self.tensors(problem, settings, (problem.shape.dims,) * len(_numbers(problem["scales"])))

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        return super().logged_options(tensors, details) | {"scales": details.get("scales", "").replace("x", ":")}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        return {"dst": np.asarray(sum(scale * values[f"src_{i}"] for i, scale in enumerate(desc.query("scales"))))}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        return None  # the scales that are drawn are powers of two


OPERATIONS = (Eltwise(), Binary(), Sum())
