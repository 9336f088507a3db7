"""From the text of a problem and the options in force to jobs: one for each combination of the options' values."""

import itertools
import math
import re
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import pydantic

from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check, check_implemented
from primdesc.base.values import MAX_INT, show
from primdesc.bench.options import AS_WRITTEN, FPMATH, OWN_DEFAULTS, UNREADABLE, UNSUPPORTED, driver_of, options_of
from primdesc.bench.selection import Selection, pattern
from primdesc.cases.attributes import Attributes
from primdesc.cases.layers import ShapeRefused
from primdesc.cases.operation import Operation
from primdesc.cases.options import Option, Options
from primdesc.cases.settings import Settings, parse_types
from primdesc.cases.shapes import ListedProblem
from primdesc.ops.registry import drivers

MAX_JOBS = 5_000_000

# As a report holds them. A file's name need not be UTF-8, and JSON must.
Count = Annotated[int, pydantic.Field(gt=0, le=MAX_INT)]
Text = Annotated[str, pydantic.PlainSerializer(lambda text: text.encode(errors="replace").decode(), when_used="json")]


class Job(NamedTuple):
    """A problem, and the settings to run it under."""

    problem: ListedProblem
    settings: Settings
    where: str = ""  # its file and line
    logged_us: float | None = None  # its median time in a verbose log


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
        if UNREADABLE in options:
            self.skipped.append(Skip(where, text, f"it follows {show(options[UNREADABLE])}, which cannot be read"))
            return
        check_job_count(count_jobs(options))
        operation = drivers().get(driver_of(options))
        if operation is None:
            self.skipped.append(Skip(where, text, f"primdesc has no {driver_of(options)} primitive"))
            return
        needed = " or ".join(f"--{name}" for name, each in drivers().items() if each.takes_dims)
        check(operation.takes_dims or not text[0].isdigit(), f"problem {text!r}: dims alone need {needed}")
        selection, values = Selection(pattern(options.get("match"), "--match")), _values(options)
        jobs = []  # added only once every combination has been read
        for combination in itertools.product(*values.values()):
            try:
                chosen = _checked(operation, dict(zip(values, combination, strict=True)))
                problem = _problem(operation, text, chosen)
                if selection.keeps(problem):
                    jobs.append(Job(problem, _settings(operation, chosen, AS_WRITTEN in options), where))
            except (UnimplementedError, ShapeRefused) as refusal:
                self.skipped.append(Skip(where, text, str(refusal)))
        self.jobs += jobs

    def add_error(self, word: str, where: str, error: InvalidArgumentError) -> None:
        """Note a word that cannot be read."""
        self.errors.append(f"{where}: {error}")
        self.skipped.append(Skip(where, word, str(error)))


def count_jobs(options: Options) -> int:
    """Return how many combinations a problem has under these options."""
    return math.prod(map(len, _values(options).values()))


def check_job_count(count: int, prefix: str = "") -> None:
    """Refuse more combinations than one source may have."""
    if count > MAX_JOBS:
        raise InvalidArgumentError(f"{prefix}options multiply into {count} runs or more; expected at most {MAX_JOBS}")


def _values(options: Options) -> dict[str, list[str]]:
    """Return the values of each option that the driver has. An empty one stands for the default."""
    if driver_of(options) not in drivers():
        return {}
    taken = options_of(drivers()[driver_of(options)]) | {name: Option("") for name in UNSUPPORTED if name in options}
    values = {}
    for name, option in taken.items():
        default = (OWN_DEFAULTS in options and option.own_default) or option.default
        values[name] = [value or default for value in dict.fromkeys(options.get(name, "").split(","))]
    return values


def _checked(operation: Operation, chosen: Options) -> Options:
    prefix, options = f"({operation.kind}|{operation.family})_", options_of(operation)
    return {**chosen, **{name: option.checked(name, chosen[name], prefix) for name, option in options.items()}}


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
        types = parse_types(dtype)
        dtype = ":".join(dict.fromkeys([options["sdt"] or types.src, options["ddt"] or types.dst]))
    attributes = Attributes(*(options[f"attr-{name}"] for name in ("scales", "zero-points", "post-ops")))
    attributes.check_syntax()
    direction = options.get("dir", "FWD_I").upper()
    check_implemented(direction != "BWD_DW", "direction is BWD_DW; primdesc has BWD_D and BWD_W apart")
    fpmath = FPMATH.checked("attr-fpmath", options["attr-fpmath"].partition(":")[0]) if operation.is_gemm else "strict"
    given = attributes if attributes or as_written else None
    return operation.settings(options, Settings(dtype, direction=direction, fpmath=fpmath, attributes=given))
