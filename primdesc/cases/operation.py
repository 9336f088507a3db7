"""`Case`, the one description of a test problem, and `Operation`, which makes those of one operation."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, ClassVar, NamedTuple

from primdesc.base.dtypes import Array
from primdesc.cases.draw import ALL_FLOATS, Fields, Recipe, Regime, any_view, spatial_sizes
from primdesc.cases.options import LoggedTensor, Option, Options, choices, layouts, logged_tensor, tensor_in
from primdesc.cases.reference import Values, dequantized, executed
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import ListedProblem, ShapeWithOptions, name_and_count, parse_shape
from primdesc.core.attributes import Attr
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.problem import Problem
from primdesc.memory.desc import MemoryDesc

LAYOUTS = {"stag": Option("abx", "the layout of src"), "dtag": Option("any", "the layout of dst")}
TWO_TENSORS = {"sdt": Option(""), "ddt": Option(""), "strides": Option("")}
TRAINING = {"dir": Option("FWD_D"), "mb": Option("0")}
IN_PLACE = {"inplace": Option("false", values=choices("false", "true"))}


@dataclass(eq=False)
class Case:
    """A primitive descriptor that is not yet made for an engine, and how its arguments are to be passed."""

    desc_class: type[PrimitiveDesc]
    keywords: Fields  # of the descriptor; a `hint` among them is another case
    attributes: Fields = field(default_factory=dict)  # the keywords of `Attr`
    in_place: str | None = None  # the input that is also the output
    shifts: Mapping[str, int] = field(default_factory=dict)  # by tensor, its elements past an aligned address
    numbers: bool = False  # whether single scales and zero points are passed as Python numbers
    seed: int = 0  # of the values

    @property
    def hint(self) -> Case | None:
        """The forward pass, whose results a backward pass reads."""
        return self.keywords.get("hint")

    def desc(self, engine: Engine, **changes: Any) -> PrimitiveDesc:
        """Make the descriptor, with other values for any keywords in `changes`."""
        keywords = {**self.keywords, **changes}
        if self.hint:
            keywords["hint"] = self.hint.desc(Engine("cpu"))  # any engine's hint serves, and the CPU plans nothing
        if self.attributes:
            keywords["attr"] = Attr(**self.attributes)
        return self.desc_class(engine, **keywords)  # type: ignore[call-arg]


class Pass(NamedTuple):
    """One direction of an operation."""

    desc_class: type[PrimitiveDesc]
    tensors: tuple[str, ...]  # its keywords that take one, the main input first; `diff_x` is laid out as `x` is
    has_prop_kind: bool = False  # whether it takes that keyword
    reads_forward: bool = False  # whether it takes the forward pass as `hint`, and reads its results


class Rounding(NamedTuple):
    """How far a right result on small integers may lie from the CPU engine's."""

    terms: int = 0  # of the longest sum whose terms are rounded
    floor: float = 1.0  # the magnitude below which errors no longer shrink with the result


class Operation:
    """The cases of one operation. The module `cases` of its folder lists an instance in `OPERATIONS`.

    A subclass must set `kind`, `driver`, `problem_class` and `passes`. That is enough for an operation from `src` to a
    `dst` of the same dims. Each other attribute and method has a default, and is overridden only for a reason:

    | To get | Supply |
    | --- | --- |
    | Parameters, such as `--axis`, in lists and replayed logs | `problem_options`, each with its `keyword` |
    | `--dir`, `--mb` or `--inplace` | `setting_options`, with `TRAINING` or `IN_PLACE` |
    | Other tensors, or other dims | For bench `shape` and `keywords`; for verify `recipe_class` and `regimes` |
    | Random problems that reach every kernel | `regimes` |
    | A comparison that is exact, or allows for a long sum | `rounding` |
    | A check that shares no code with the CPU engine | `reference` |
    | PyTorch's time beside ours | A file `peer.py` beside the class's, whose `PEER` is a `TorchPeer` |
    | Built-in lists | Files `lists/<name>.txt` beside the class's |
    """

    kind: ClassVar[str]  # as its descriptors and the verbose log name it
    driver: ClassVar[str]  # as benchdnn names it
    problem_class: ClassVar[type[Problem]]
    passes: ClassVar[Mapping[Direction, Pass]]

    problem_options: ClassVar[Mapping[str, Option]] = LAYOUTS  # those that are part of a problem
    setting_options: ClassVar[Mapping[str, Option]] = TWO_TENSORS  # the others, beyond `--dt` and the attributes
    takes_dims: ClassVar[bool] = True  # whether a problem is written as 2x3x4
    is_gemm: ClassVar[bool] = False  # whether it sums products: it then takes `fpmath`, and its floor counts FLOPs
    is_copy: ClassVar[bool] = False  # whether it only moves and converts elements
    logged_aliases: ClassVar[Mapping[str, Options]] = {}  # its other names in logs, with the options that each implies
    recipe_class: ClassVar[type[Recipe]] = Recipe
    largest_input: ClassVar[int] = 4  # of the integers that verify draws; sums of them must stay exact

    @property
    def family(self) -> str:
        """The kind whose kernels it runs."""
        return self.kind

    @property
    def folder(self) -> Path:
        """The folder that holds its lists and its peer."""
        return Path(inspect.getfile(type(self))).parent

    @functools.cached_property
    def peer(self) -> Any:
        """The operation's `TorchPeer`, or None. Asking for it imports PyTorch."""
        package = importlib.import_module(type(self).__module__).__package__
        return importlib.import_module(".peer", package).PEER if (self.folder / "peer.py").exists() else None

    def case(self, direction: Direction, forward: Fields, inference: bool = False) -> Case:
        """Return the case of one direction, with no attributes, from the keywords of the forward descriptor."""
        desc_class, tensors, has_prop_kind, reads_forward = self.passes[direction]
        keywords = {name: value for name, value in forward.items() if not isinstance(value, MemoryDesc)}
        for name in tensors:
            if (tensor := forward.get(name, forward.get(name.removeprefix("diff_")))) is not None:
                keywords[name] = tensor
        if has_prop_kind and inference:
            keywords["prop_kind"] = "forward_inference"
        if reads_forward:
            keywords["hint"] = self.case("forward", forward)
        return Case(desc_class, keywords)

    # For `primdesc bench`.

    def problem(self, text: str, options: Options) -> ListedProblem:
        """Read one problem of a list, under one checked value of each option."""
        values = {name: options[name] for name in self.problem_options}
        if "strides" in options:
            tags = [name for name in values if name.endswith("tag")]
            values.update(zip(tags, layouts(options, *tags), strict=True))
        shape, caption = self.shape(text), self.caption(values)
        return ShapeWithOptions(self.driver, shape, tuple(values.items()), caption, *name_and_count(text))

    def shape(self, text: str) -> Any:
        """Read the sizes of a problem."""
        return parse_shape(text)

    def caption(self, options: Options) -> str:
        """Return the options of a problem in a few words, for its label."""
        return " ".join(filter(None, options.values()))

    def settings(self, options: Options, common: Settings) -> Settings:
        """Add what its own `setting_options` state to the settings that all drivers have."""
        return common

    def keywords(self, problem: Any, settings: Settings) -> Fields:
        """Return the forward descriptor's keywords, but for those of `problem_options`. `attr` may hold `Attr`'s."""
        src = tensor_in(problem["stag"], problem.shape.dims, settings.types.src)
        dst = tensor_in(problem["dtag"], src.dims, settings.types.dst)
        if "dir" in self.setting_options:  # both passes must see the same layouts
            dst = src.like(dtype=dst.dtype) if dst.is_any else dst
            src = dst.like(dtype=src.dtype) if src.is_any else src
        return {"src": src, "dst": dst}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        """Return the options that state a line of a verbose log, from its tensors and its auxiliary entries."""
        src, dst = logged_tensor(tensors, "src"), logged_tensor(tensors, "dst")
        options = {"dt": ":".join(dict.fromkeys([src.dtype, dst.dtype])), "stag": src.layout, "dtag": dst.asked}
        for name, option in {**self.problem_options, **self.setting_options}.items():
            if value := details.get(name) or (option.keyword and details.get(option.keyword)):
                options[name] = value
        return options

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        """Return each output before its post-ops, scale and zero point. By default the CPU engine computes it in f64.

        `values` has all arguments, and for a backward pass those of the forward one.
        """
        names = {name for each in self.passes.values() for name in each.tensors} & desc.arguments.keys()
        wide = {name: MemoryDesc(desc.arguments[name].dims, "f64") for name in names}
        exact = desc.replace(engine=Engine("cpu"), attr=None, impl=None, **wide)
        outputs = {name for name, argument in exact.resolved.arguments.items() if argument.is_output}
        results = executed(exact, {name: dequantized(desc, values, name) for name in exact.arguments.keys() - outputs})
        return {name: results[name] for name in outputs - {"workspace"}}

    # For `primdesc verify`.

    @property
    def regimes(self) -> Sequence[Regime]:
        """The regimes that `primdesc verify` draws from. Together they must run every implementation."""
        return [Regime(self.anything, tuple(self.passes) * 4, problems=24, spare_kernels=1, aims=("cuda:direct",))]

    def anything(self, kind: Random, size: Random, direction: Direction) -> Fields:
        """Draw any rank, float types and layouts, and a value of each option that has choices or a `draw`."""
        rank, options = kind.randint(2, 5), {}
        for option in self.problem_options.values():
            known = [] if callable(option.values) else [value for value in option.values.values() if value is not None]
            if option.keyword:
                drawn = option.draw(kind, rank) if option.draw else option.value(option.default)
                options[option.keyword] = kind.choice(known) if known else drawn
        views = {name: any_view(kind, kind.choice(ALL_FLOATS), rank) for name in ("src", "dst")}
        return {"dims": spatial_sizes(size, rank, 4000), "options": options, **views}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        """Return what verify allows for, or None for an exact result. `values` are those that the CPU engine left."""
        return None if self.is_gemm or self.is_copy else Rounding()
