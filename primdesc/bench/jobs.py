"""From the text of a problem and the options in force to jobs: one for each combination of the options' values."""

import functools
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import pydantic

from primdesc.base.enums import FpMathMode
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check, check_implemented
from primdesc.base.values import MAX_INT, show
from primdesc.cases.operation import Operation
from primdesc.cases.options import Option, Options, choices
from primdesc.cases.settings import Attributes, Settings
from primdesc.cases.shapes import ListedProblem, ShapeRefused
from primdesc.ops.registry import drivers

# `Options` hold each option's values between commas. They also hold these keys, which are no options.
DRIVER = "driver"
AS_WRITTEN = "as-written"  # without it, an 8-bit layer that has no attribute gets the usual scales
OWN_DEFAULTS = "own-defaults"  # puts each `Option.own_default` in force

_FPMATH = Option("strict", values=choices(*FpMathMode))
_ATTRIBUTES = {f"attr-{name}": Option("") for name in ("scales", "zero-points", "post-ops")}
_ATTRIBUTES["attr-fpmath"] = Option(_FPMATH.default)  # a value may have more after a colon

# Options that change a problem in a way that primdesc does not have, and their values that change nothing.
UNSUPPORTED: Mapping[str, tuple[str, ...]] = {
    "attr": ("",),
    "attr-acc-mode": ("", "strict", "relaxed", "any"),
    "attr-dropout": ("", "0"),
    "attr-oscale": ("", "none"),
    "attr-precomputed-reductions": ("",),
    "attr-rounding-mode": ("",),
    "cross-engine": ("", "none"),
    "oflag": ("", "none"),
    "runtime-dim-mask": ("", "0"),
}

# Nearly every spelled-out problem has these, so a user who asks for `dw` or `pw` means a name.
_BARE_KEY = re.compile(r"mb|[io]c|[ioksdp][hw]")
_IDLE_WILDCARD = re.compile(r"^\.\*(?![?+*{])|(?<!\\)\.\*$")  # as in benchdnn's .*dw.*

# As a report holds them. A file's name need not be UTF-8, and JSON must.
Count = Annotated[int, pydantic.Field(gt=0, le=MAX_INT)]
Text = Annotated[str, pydantic.PlainSerializer(lambda text: text.encode(errors="replace").decode(), when_used="json")]


@functools.cache
def options_of(operation: Operation) -> dict[str, Option]:
    """Return every option that an operation's driver takes. The values of the first vary slowest."""
    return {"dt": Option("f32"), **operation.setting_options, **operation.problem_options, **_ATTRIBUTES}


def driver_of(options: Options) -> str:
    return options.get(DRIVER) or next(iter(drivers()))


def matches(problem: ListedProblem, pattern: re.Pattern[str]) -> bool:
    """Return whether the pattern is in a problem's label or its spelled-out form, where a key alone does not count."""
    found = (match for text in (problem.label, problem.problem) for match in pattern.finditer(text))
    in_name = problem.name and pattern.search(problem.name)
    return bool(in_name) or any(not _BARE_KEY.fullmatch(match[0]) for match in found)


def pattern(text: str | None, option: str) -> re.Pattern[str] | None:
    """Return the regular expression that an option gives, if any."""
    try:
        return re.compile(_IDLE_WILDCARD.sub("", text)) if text else None
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InvalidArgumentError(f"{option} is {show(text)}; expected a regular expression ({error})") from None


class Job(NamedTuple):
    """A problem, and the settings to run it under."""

    problem: ListedProblem
    settings: Settings
    where: str = ""  # its file and line
    logged_us: float | None = None  # its median time in a verbose log

    @property
    def operation(self) -> Operation:
        return drivers()[self.problem.driver]

    @property
    def suits_torch(self) -> bool:
        """Whether PyTorch has the types and the attributes. It copies between any types."""
        types = set(self.settings.types)
        has_types = self.operation.is_copy or (len(types) == 1 and types <= {"f16", "bf16", "f32", "f64"})
        return has_types and self.settings.is_plain


@dataclass(frozen=True)
class Skip:
    """Something in a list or a log that is not run."""

    where: Text
    problem: Text
    reason: Text
    count: Count = 1  # of a log's lines


@dataclass
class Batch:
    """All that one source asks for."""

    jobs: list[Job] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    is_mixed: bool = False  # whether it gives settings of its own, so that they may differ from job to job
    errors: list[str] = field(default_factory=list)  # of the words that could not be read, each with its file and line

    def add(self, text: str, options: Options, where: str = "") -> None:
        """Add a problem under each combination. What benchdnn can state and primdesc cannot is skipped."""
        operation = drivers().get(driver_of(options))
        if operation is None:
            self.skipped.append(Skip(where, text, f"primdesc has no {driver_of(options)} primitive"))
            return
        needed = " or ".join(f"--{name}" for name, each in drivers().items() if each.takes_dims)
        check(operation.takes_dims or not text[0].isdigit(), f"problem {text!r}: dims alone need {needed}")
        match, values = pattern(options.get("match"), "--match"), values_of(options)
        prefix, taken = f"({operation.kind}|{operation.family})_", options_of(operation)
        jobs = []  # added only once every combination has been read
        for combination in itertools.product(*values.values()):
            try:
                chosen = dict(zip(values, combination, strict=True))
                chosen |= {name: option.checked(name, chosen[name], prefix) for name, option in taken.items()}
                problem = _problem(operation, text, chosen)
                if match is None or matches(problem, match):
                    jobs.append(Job(problem, _settings(operation, chosen, AS_WRITTEN in options), where))
            except (UnimplementedError, ShapeRefused) as refusal:
                self.skipped.append(Skip(where, text, str(refusal)))
        self.jobs += jobs


def values_of(options: Options) -> dict[str, list[str]]:
    """Return the values of each option that the driver has. An empty one stands for the default."""
    if driver_of(options) not in drivers():
        return {}
    taken = options_of(drivers()[driver_of(options)]) | {name: Option("") for name in UNSUPPORTED if name in options}
    values = {}
    for name, option in taken.items():
        default = (OWN_DEFAULTS in options and option.own_default) or option.default
        values[name] = [value or default for value in dict.fromkeys(options.get(name, "").split(","))]
    return values


def _problem(operation: Operation, text: str, options: Options) -> ListedProblem:
    batch = options.get("mb", "0")
    check(re.fullmatch(r"[0-9]{1,18}", batch), f"--mb is {batch!r}; expected a batch size, or 0")
    problem = operation.problem(text, options)
    return problem.with_batch(int(batch)) if int(batch) else problem


def _settings(operation: Operation, options: Options, as_written: bool) -> Settings:
    for name, harmless in UNSUPPORTED.items():
        check_implemented(options.get(name, "").lower() in harmless, f"primdesc has nothing like --{name}")
    dtype = options["dt"]
    if options.get("sdt") or options.get("ddt"):
        types = Settings(dtype).types
        dtype = ":".join(dict.fromkeys([options["sdt"] or types.src, options["ddt"] or types.dst]))
    attributes = Attributes(*(options[f"attr-{name}"] for name in ("scales", "zero-points", "post-ops")))
    attributes.check_syntax()
    direction = options.get("dir", "FWD_I").upper()
    if direction == "BWD_DW":
        is_apart = "backward_weights" in operation.passes
        check_implemented(not is_apart, "direction is BWD_DW; primdesc has BWD_D and BWD_W apart")
        direction = "BWD_D"  # its one backward pass gives every gradient
    fpmath = _FPMATH.checked("attr-fpmath", options["attr-fpmath"].partition(":")[0]) if operation.is_gemm else "strict"
    given = attributes if attributes or as_written else None
    inplace = options.get("inplace") == "true"
    common = Settings(dtype, tag="", direction=direction, fpmath=fpmath, inplace=inplace, attributes=given)
    return operation.settings(options, common)
