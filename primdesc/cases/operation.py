"""`Operation`: what `primdesc bench` and `primdesc verify` know of an operation."""

import functools
import importlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, ClassVar, NamedTuple

from primdesc.base.dtypes import Array
from primdesc.base.errors import check, check_implemented
from primdesc.cases.case import Case
from primdesc.cases.draw import ALL_FLOATS, Fields, Regime, any_view, spatial_sizes
from primdesc.cases.options import LoggedTensor, Option, Options, choices, layouts, logged_tensor, tensor_in
from primdesc.cases.recipe import Recipe
from primdesc.cases.reference import Values, dequantized, executed
from primdesc.cases.settings import DIRECTIONS, Direction, Settings
from primdesc.cases.shapes import ListedProblem, ShapeWithOptions, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.problem import Problem
from primdesc.memory.desc import MemoryDesc

LAYOUTS = {"stag": Option("abx", "the layout of src"), "dtag": Option("any", "the layout of dst")}
TWO_TENSORS = {"sdt": Option(""), "ddt": Option(""), "strides": Option("")}
TRAINING = {"dir": Option("FWD_D"), "mb": Option("0")}
IN_PLACE = {"inplace": Option("false", values=choices("false", "true"))}

# The error that a benchmark allows beyond the rounding of the result, by the narrowest type that a kernel may compute
# with. Hopper's fp8 tensor cores keep only about 14 bits of a sum.
_TOLERANCES = {"f8_e4m3": 4e-2, "f8_e5m2": 4e-2, "bf16": 4e-2, "f16": 1e-2, "tf32": 1e-2, "f32": 1e-3, "f64": 1e-9}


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
    | Other tensors, or other dims | For bench `shape` and `tensors`; for verify a subclass of `Recipe`, and `regimes` |
    | Random problems that reach every kernel | `regimes` |
    | A comparison that is exact, or allows for a long sum | `rounding` |
    | A check that shares no code with the CPU engine | `reference` |
    | A floor that counts FLOPs | `is_gemm` |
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
    is_gemm: ClassVar[bool] = False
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

    def case(
        self, direction: Direction, tensors: Mapping[str, MemoryDesc], parameters: Fields, inference: bool = False
    ) -> Case:
        """Return the case with these tensors, which have their names in the forward pass, and no attributes."""
        desc_class, names, has_prop_kind, reads_forward = self.passes[direction]
        given = {name: tensors.get(name, tensors.get(name.removeprefix("diff_"))) for name in names}
        keywords = parameters | {name: tensor for name, tensor in given.items() if tensor is not None}
        if has_prop_kind and inference:
            keywords["prop_kind"] = "forward_inference"
        if reads_forward:
            keywords["hint"] = self.case("forward", tensors, parameters)
        return Case(desc_class, keywords)

    # From benchdnn's options and problems to a case.

    def problem(self, text: str, options: Options) -> ListedProblem:
        """Read one problem of a list, under one checked value of each option."""
        values = {name: options[name] for name in self.problem_options}
        if "strides" in options:
            tags = [name for name in values if name.endswith("tag")]
            values.update(zip(tags, layouts(options, *tags), strict=True))
        return ShapeWithOptions(self.driver, self.shape(text), tuple(values.items()), self.caption(values))

    def shape(self, text: str) -> Any:
        """Read the sizes and the name of a problem."""
        return parse_shape(text)

    def caption(self, options: Options) -> str:
        """Return the options of a problem in a few words, for its label."""
        return " ".join(filter(None, options.values()))

    def settings(self, options: Options, common: Settings) -> Settings:
        """Return the settings that the options state. `common` has the types, the direction and the attributes."""
        return replace(common, tag="", inplace=options.get("inplace") == "true")

    def applicable(self, settings: Settings) -> Settings:
        """Reset the settings that mean nothing to this operation, so that a run can mix kinds and directions."""
        direction = settings.direction if "dir" in self.setting_options else "FWD_I"
        inplace = settings.inplace and "inplace" in self.setting_options
        fpmath = settings.fpmath if self.is_gemm and settings.types.src == "f32" else "strict"
        return replace(settings, tag="", fused=False, fpmath=fpmath, direction=direction, inplace=inplace)

    def tensors(self, problem: Any, settings: Settings) -> dict[str, MemoryDesc]:
        """Return the tensors of a listed problem, by their names in the forward pass."""
        src = tensor_in(problem["stag"], problem.shape.dims, settings.types.src)
        dst = tensor_in(problem["dtag"], src.dims, settings.types.dst)
        if "dir" in self.setting_options:  # both passes must see the same layouts
            dst = src.like(dtype=dst.dtype) if dst.is_any else dst
            src = dst.like(dtype=src.dtype) if src.is_any else src
        return {"src": src, "dst": dst}

    def parameters(self, problem: Any, settings: Settings) -> Fields:
        """Return the descriptor's keywords for a listed problem, other than its tensors and attributes."""
        options = self.problem_options.items()
        return {option.keyword: option.value(problem[name]) for name, option in options if option.keyword}

    def attributes(self, tensors: Mapping[str, MemoryDesc], settings: Settings) -> Fields:
        """Return the keywords of `Attr`. The scratchpad is the caller's, as a graph would time its allocation."""
        output = tensors["dst" if settings.is_forward else "src"]
        has_groups_axis = "weights" in tensors and tensors["weights"].ndims > output.ndims
        given = settings.attributes.keywords(output.dims, has_groups_axis) if settings.attributes else {}
        return {"fpmath": settings.fpmath, "scratchpad": "user", **given}

    def listed_case(self, problem: ListedProblem, settings: Settings) -> Case:
        """Return the case of a listed problem under these settings."""
        if "dir" not in self.setting_options:
            settings = replace(settings, direction="FWD_I")
        takes_bias = "bias" in self.passes["forward"].tensors
        known = [
            name for name, (way, _) in DIRECTIONS.items() if way in self.passes and (takes_bias or name[-1] != "B")
        ]
        check_implemented(
            settings.direction in known,
            f"direction is {settings.direction}, which {self.kind} does not have; expected one of {', '.join(known)}",
        )
        direction, tensors = DIRECTIONS[settings.direction][0], self.tensors(problem, settings)
        case = self.case(direction, tensors, self.parameters(problem, settings), settings.direction == "FWD_I")
        if settings.inplace and "inplace" in self.setting_options:
            is_alike = tensors["dst"].is_any or tensors["src"] == tensors["dst"]
            check_implemented(is_alike, "in place, src and dst must have one type and layout")
            case = replace(case, in_place=self.passes[direction].tensors[0])
        keywords = {**case.keywords, "impl": settings.impl}
        return replace(case, keywords=keywords, attributes=self.attributes(tensors, settings))

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        """Return the options that state a line of a verbose log, from its tensors and its auxiliary entries."""
        src, dst = logged_tensor(tensors, "src"), logged_tensor(tensors, "dst")
        options = {"dt": ":".join(dict.fromkeys([src.dtype, dst.dtype])), "stag": src.layout, "dtag": dst.asked}
        for name, option in {**self.problem_options, **self.setting_options}.items():
            if value := details.get(name) or (option.keyword and details.get(option.keyword)):
                options[name] = value
        return options

    # Judging a benchmark.

    def bytes_moved(self, problem: Any, desc: PrimitiveDesc) -> int:
        """Return the bytes that any implementation has to read and write."""
        return int(desc.query("bytes"))

    def tolerance(self, settings: Settings) -> float:
        """Return the largest error of a right result on random data. Integers are scaled in f32."""
        names = [*settings.types, *["tf32"] * settings.allows_tf32, *["f32"] * bool(settings.attributes)]
        return max(_TOLERANCES.get(name, _TOLERANCES["f32"]) for name in names)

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

    def suits_torch(self, settings: Settings) -> bool:
        """Return whether PyTorch has the types and the attributes."""
        types = set(settings.types)
        return len(types) == 1 and types <= {"f16", "bf16", "f32", "f64"} and settings.is_plain

    @functools.cached_property
    def peer(self) -> Any:
        """The operation's `TorchPeer`, or None. Asking for it imports PyTorch."""
        package = importlib.import_module(type(self).__module__).__package__
        return importlib.import_module(".peer", package).PEER if (self.folder / "peer.py").exists() else None

    # From a random recipe to a case.

    @property
    def regimes(self) -> Sequence[Regime]:
        """The regimes that `primdesc verify` draws from. Together they must run every implementation."""
        return [Regime(self.anything, tuple(self.passes) * 2, problems=24, spare_kernels=1)]

    def anything(self, kind: Random, size: Random, direction: Direction) -> Fields:
        """Draw any rank, float types and layouts, and any choice of each option that has choices."""
        rank, options = kind.randint(2, 5), {}
        for option in self.problem_options.values():
            known = [] if callable(option.values) else [value for value in option.values.values() if value is not None]
            if option.keyword:
                options[option.keyword] = kind.choice(known or [option.value(option.default)])
        views = {name: any_view(kind, kind.choice(ALL_FLOATS), rank) for name in ("src", "dst")}
        return {"dims": spatial_sizes(size, rank, 4000), "options": options, **views}

    def drawn_case(self, recipe: Recipe) -> Case:
        """Return the case of a recipe. It takes its scratchpad as an argument, so that this can be guarded too."""
        direction, views = recipe.direction, recipe.views
        check(direction in self.passes, f"direction is {direction}; {self.kind} has only {', '.join(self.passes)}")
        dims = recipe.tensor_dims()
        tensors = {name: view.desc(dims[name.removeprefix("diff_")]) for name, view in views.items()}
        output = dims["dst" if direction == "forward" else "src"]
        attributes: Fields = {"scales": recipe.scales, "zero_points": recipe.zero_points, "fpmath": recipe.fpmath}
        attributes |= {"post_ops": [op.over(output) for op in recipe.post_ops], "scratchpad": "user"}
        views |= {f"post_op_{index}": op.operand for index, op in enumerate(recipe.post_ops) if op.operand}
        shifts = {name: view.shift for name, view in {**views, "workspace": recipe.dst}.items()}
        case = self.case(direction, tensors, recipe.parameters(), recipe.inference)
        return Case(case.desc_class, case.keywords, attributes, recipe.in_place, shifts, recipe.numbers, recipe.seed)

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        """Return what verify allows for, or None for an exact result. `values` are those that the CPU engine left."""
        return Rounding()
