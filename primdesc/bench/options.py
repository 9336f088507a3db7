"""The options in force while a list is read. A list may set them, as the command may."""

import functools
import re
from collections.abc import Mapping

from primdesc.base.enums import FpMathMode
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.cases.operation import Operation
from primdesc.cases.options import Option, Options, choices
from primdesc.ops.registry import drivers

# `Options` hold each option's values between commas. They also hold these keys, which are no options.
DRIVER = "driver"
AS_WRITTEN = "as-written"  # without it, an 8-bit layer that has no attribute gets the usual scales
OWN_DEFAULTS = "own-defaults"  # puts each `Option.own_default` in force
UNREADABLE = "unreadable"  # an option that is in force and that could not be read

FPMATH = Option("strict", values=choices(*FpMathMode))
_TYPES = Option("f32")
_ATTRIBUTES = {f"attr-{name}": Option("") for name in ("scales", "zero-points", "post-ops")}
_ATTRIBUTES["attr-fpmath"] = Option(FPMATH.default)  # a value may have more after a colon

# The drivers of benchdnn. Those that the registry lacks have their problems skipped.
_BENCHDNN_DRIVERS = frozenset(
    {"binary", "bnorm", "brgemm", "concat", "eltwise", "gnorm", "graph", "ip", "lnorm", "lrn", "matmul", "prelu"}
    | {"reduction", "resampling", "rnn", "sdpa", "self", "shuffle", "sum", "zeropad"}
)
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
# Options on how benchdnn itself runs and reports, and attributes that leave the result as it is.
_IGNORED = re.compile(
    r"allow-enum-tags-only|allow-unimpl|attr-deterministic|attr-same-pd-check|attr-scratchpad|buffer-prefix|canonical"
    r"|check-ref-impl|cold-cache|cpu-isa-hints|ctx-(init|exe)|def-scales|engine|execution-mode|fast-ref(-gpu)?"
    r"|fix-times-per-prb|(global-)?(skip-)?impl|max-ms-per-prb|mem-check|memory-kind|mode(-modifier)?|num-streams"
    r"|perf-template|repeats-per-prb|scratchpad|start|stream-kind|summary|verbose|-v[0-9]+"
)


@functools.cache
def options_of(operation: Operation) -> dict[str, Option]:
    """Return every option that an operation's driver takes. The values of the first vary slowest."""
    return {"dt": _TYPES, **operation.setting_options, **operation.problem_options, **_ATTRIBUTES}


def driver_of(options: Options) -> str:
    """Return the driver that is in force."""
    return options.get(DRIVER) or next(iter(drivers()))


def is_driver(name: str) -> bool:
    """Return whether primdesc or benchdnn has a driver of this name."""
    return name in drivers() or name in _BENCHDNN_DRIVERS


def with_option(options: Options, word: str) -> Options:
    """Return `options` as they are after a word of a list, such as `--pool` or `--alg=max`."""
    name, equals, value = word.removeprefix("--").partition("=")
    driver = driver_of(options)
    if not equals and is_driver(name):
        return {**{key: text for key, text in options.items() if key != "alg" or name == driver}, DRIVER: name}
    if driver not in drivers() or _IGNORED.fullmatch(name):
        return options
    if not _is_known(name):
        taken = ", ".join(f"--{each}=" for each in options_of(drivers()[driver]))
        raise InvalidArgumentError(f"{word!r} is no option; --{driver} takes {taken}")
    check(equals, f"{word!r} has no value; expected --{name}=VALUE, with no space")
    if name == "cfg":  # the older form of --dt, as in u8s8f32
        types = re.sub(r"_(wino|full|no_limits)", "", value)
        name, value = "dt", re.sub(r"(?<=[0-9])(?=b?f[0-9]|[su][0-9])", ":", types)
    replaced = ("sdt", "ddt") if name == "dt" else ()
    return {**{key: text for key, text in options.items() if key not in replaced}, name: value}


def is_setting(word: str, driver: str) -> bool:
    """Return whether this option of a list changes more than the problem itself."""
    name = word.removeprefix("--").partition("=")[0]
    of_problem = drivers()[driver].problem_options if driver in drivers() else ()
    return _is_known(name) and name not in {"match", "mb", *of_problem}


def _is_known(name: str) -> bool:
    return name in ("match", "cfg", *UNSUPPORTED) or any(name in options_of(each) for each in drivers().values())
