"""From the text of a problem and the options in force to jobs: one for each combination of the options' values."""

import itertools
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import pydantic

import primdesc as dnn
from primdesc.base.errors import check, check_implemented
from primdesc.base.values import MAX_INT
from primdesc.bench.attributes import Attributes, data_type, is_strides
from primdesc.bench.layers import ShapeRefused, parse_layer
from primdesc.bench.options import DRIVERS, UNSUPPORTED, Options
from primdesc.bench.selection import Selection, pattern, with_batch
from primdesc.bench.settings import Settings, parse_types
from primdesc.bench.shapes import (
    POOLING_ALGORITHMS,
    SOFTMAX_ALGORITHMS,
    Pooling,
    Problem,
    Reorder,
    Softmax,
    parse_shape,
)

MAX_JOBS = 5_000_000

_ALGORITHM_ALIASES = {
    "winograd": "wino",
    "accurate": "softmax",
    "log": "logsoftmax",
    "avg": "avg_np",
    "avg_exclude_padding": "avg_np",
    "avg_include_padding": "avg_p",
}

# As a report holds them. A file's name need not be UTF-8, and JSON must.
Count = Annotated[int, pydantic.Field(gt=0, le=MAX_INT)]
Text = Annotated[str, pydantic.PlainSerializer(lambda text: text.encode(errors="replace").decode(), when_used="json")]


class Job(NamedTuple):
    """A problem, and the settings to run it under."""

    problem: Problem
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
        check_job_count(count_jobs(options))
        driver = options.get("driver", "conv")
        if driver not in DRIVERS:
            self.skipped.append(Skip(where, text, f"primdesc has no {driver} primitive"))
            return
        check(
            not text[0].isdigit() or driver in ("softmax", "reorder"),
            f"problem {text!r}: dims alone need --softmax or --reorder",
        )
        defaults, values = _choices(options)
        selection = Selection(pattern(options.get("match"), "--match"))
        jobs = []  # added only once every combination has been read
        for each in itertools.product(*values.values()):
            chosen = {name: value or defaults[name] for name, value in zip(values, each, strict=True)}
            try:
                problem = _problem(text, driver, chosen)
                if selection.keeps(problem):
                    jobs.append(Job(problem, _settings(driver, chosen, "as-written" in options), where))
            except (dnn.UnimplementedError, ShapeRefused) as refusal:
                self.skipped.append(Skip(where, text, str(refusal)))
        self.jobs += jobs


def count_jobs(options: Options) -> int:
    """How many combinations a problem has under these options."""
    return math.prod(map(len, _choices(options)[1].values()))


def check_job_count(count: int) -> None:
    """Refuse more combinations than one source may have."""
    check(count <= MAX_JOBS, f"problems and options multiply into {count} runs or more; expected at most {MAX_JOBS}")


def _choices(options: Options) -> tuple[Options, dict[str, Collection[str]]]:
    """The default and the values of each option that the driver has."""
    driver = options.get("driver", "conv")
    if driver not in DRIVERS:
        return {}, {}
    defaults = {**DRIVERS[driver], **{name: "" for name in UNSUPPORTED if name in options}}
    if driver in ("conv", "deconv"):
        defaults["stag"] = options.get("conv-stag", defaults["stag"])
    return defaults, {name: dict.fromkeys(options.get(name, default).split(",")) for name, default in defaults.items()}


def _one_of(options: Options, name: str, choices: Collection[str]) -> str:
    given = options[name].lower()
    if name == "alg":
        given = re.sub(r"^((de)?convolution|pooling|softmax)_", "", given)
        check_implemented(not given.endswith("inf_as_zero"), f"primdesc has no algorithm {options[name]}")
        given = _ALGORITHM_ALIASES.get(given, given)
    found = [choice for choice in choices if choice.lower() == given]
    check(found, f"--{name} is {options[name]!r}; expected one of {', '.join(choices)}")
    return found[0]


def _tags(options: Options, *names: str) -> list[str]:
    """The layouts of these tensors. `--strides`, such as `120x24x8x2::`, replaces a tag."""
    strides = options["strides"].split(":") if options["strides"] else [""] * len(names)
    check(
        len(strides) == len(names) and all(re.fullmatch(r"([0-9]+(x[0-9]+)*)?", each) for each in strides),
        f"--strides is {options['strides']!r}; expected {len(names)} lists between colons, each empty or as in 24x8x1",
    )
    return [
        each or ("any" if options[name] == "undef" else options[name])
        for each, name in zip(strides, names, strict=True)
    ]


def _problem(text: str, driver: str, options: Options) -> Problem:
    batch = options.get("mb", "0")
    check(re.fullmatch(r"[0-9]{1,18}", batch), f"--mb is {batch!r}; expected a batch size, or 0")
    problem: Problem
    if driver in ("conv", "deconv"):
        problem = parse_layer(text, transposed=driver == "deconv")
    elif driver == "pool":
        algorithm = _one_of(options, "alg", POOLING_ALGORITHMS)
        problem = Pooling(parse_layer(text, pooling=True), algorithm, options["tag"], options["pool-dtag"])
    elif driver == "reorder":
        src, dst = _tags(options, "stag", "dtag")
        problem = Reorder(parse_shape(text), src, dst, _one_of(options, "remap", ("none", "reverse")))
    else:
        shape, (src, dst) = parse_shape(text), _tags(options, "stag", "dtag")
        check(re.fullmatch(r"-?[0-9]{1,2}", options["axis"]), f"--axis is {options['axis']!r}; expected a number")
        axis, rank = int(options["axis"]), len(shape.dims)
        if not -rank <= axis < rank:
            raise ShapeRefused(f"--axis is {axis}; expected {-rank} to {rank - 1}, for {rank} dims")
        problem = Softmax(shape, axis % rank, _one_of(options, "alg", SOFTMAX_ALGORITHMS), src, dst)
    return with_batch(problem, int(batch))


def _settings(driver: str, options: Options, as_written: bool) -> Settings:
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
    shared: dict[str, Any] = {
        "dtype": dtype,
        "direction": direction,
        "attributes": attributes if attributes or as_written else None,
    }
    if driver not in ("conv", "deconv"):
        inplace = driver == "softmax" and _one_of(options, "inplace", ("false", "true")) == "true"
        return Settings(tag="", inplace=inplace, **shared)

    check_implemented(_one_of(options, "alg", ("DIRECT", "AUTO", "WINO")) != "WINO", "primdesc has no Winograd")
    src, weights, dst = _tags(options, "stag", "wtag", "dtag")
    return Settings(
        tag=src,
        weights_tag=weights,
        dst_tag="" if dst in (src, "any") and not is_strides(src) else dst,
        bias_dtype="" if options["bia-dt"] == "undef" else data_type(options["bia-dt"]),
        fpmath=_one_of({"attr-fpmath": options["attr-fpmath"].partition(":")[0]}, "attr-fpmath", list(dnn.FpMathMode)),
        mode=_one_of(options, "conv-mode", list(dnn.ConvolutionMode)),
        padding_mode=_one_of(options, "padding-mode", list(dnn.PaddingMode)),
        **shared,
    )
