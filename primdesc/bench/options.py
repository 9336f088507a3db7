"""benchdnn's options, such as `--softmax --axis=1`. A list may set them, as the command may."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from primdesc.base.errors import check

# For each option its values between commas. Four keys are no options: "driver"; "conv-stag", a convolution's layout
# where none is given; "as-written", without which an 8-bit convolution with no attribute gets the usual scales; and
# "unreadable", an option that is in force and that could not be read.
Options: TypeAlias = Mapping[str, str]

_ATTRIBUTES = {"attr-scales": "", "attr-zero-points": "", "attr-post-ops": "", "attr-fpmath": "strict"}
_CONVOLUTION = {
    "dt": "f32",
    "bia-dt": "undef",
    "stag": "any",
    "wtag": "any",
    "dtag": "any",
    "strides": "",
    "dir": "FWD_B",
    "alg": "DIRECT",
    "mb": "0",
    "conv-mode": "cross_correlation",  # this and the next are ours
    "padding-mode": "zeros",
    **_ATTRIBUTES,
}
_TWO_TYPES = {"dt": "f32", "sdt": "", "ddt": "", "strides": "", **_ATTRIBUTES}

# The options of each driver, and benchdnn's defaults.
DRIVERS: Mapping[str, Options] = {
    "conv": _CONVOLUTION,
    "deconv": _CONVOLUTION,
    "softmax": {
        "dir": "FWD_D",
        "axis": "1",
        "alg": "SOFTMAX",
        "stag": "abx",
        "dtag": "any",
        "inplace": "false",
        "mb": "0",
        **_TWO_TYPES,
    },
    "reorder": {"stag": "abx", "dtag": "abx", "remap": "none", **_TWO_TYPES},
    "pool": {"dir": "FWD_D", "dt": "f32", "alg": "max", "tag": "nchw", "pool-dtag": "", "mb": "0", **_ATTRIBUTES},
}
# Those that are part of a problem. The rest are settings, under which any problem may run.
_OF_A_PROBLEM = {
    "softmax": {"axis", "alg", "stag", "dtag"},
    "reorder": {"stag", "dtag", "remap"},
    "pool": {"alg", "tag", "pool-dtag"},
}

# benchdnn's drivers of primitives that primdesc does not have.
OTHER_DRIVERS = frozenset(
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
    r"|perf-template|repeats-per-prb|scratchpad|start|stream-kind|summary|verbose"
)
_KNOWN = {"match", "cfg", *UNSUPPORTED, *(name for options in DRIVERS.values() for name in options)}


def with_option(options: Options, word: str) -> Options:
    """`options` after a word of a list, such as `--pool` or `--alg=max`."""
    name, equals, value = word.removeprefix("--").partition("=")
    driver = options.get("driver", "conv")
    if not equals and (name in DRIVERS or name in OTHER_DRIVERS):
        return {**{key: text for key, text in options.items() if key != "alg" or name == driver}, "driver": name}
    if driver in OTHER_DRIVERS or _IGNORED.fullmatch(name) or re.fullmatch(r"-v[0-9]+", word):
        return options
    check(name in _KNOWN, f"{word!r} is no option; --{driver} takes {', '.join(f'--{o}=' for o in DRIVERS[driver])}")
    check(equals, f"{word!r} has no value; expected --{name}=VALUE, with no space")
    if name == "cfg":  # the older form of --dt, as in u8s8f32
        name, value = (
            "dt",
            re.sub(r"(?<=[0-9])(?=b?f[0-9]|[su][0-9])", ":", re.sub(r"_(wino|full|no_limits)", "", value)),
        )
    if name == "dt":
        options = {key: text for key, text in options.items() if key not in ("sdt", "ddt")}
    return {**options, name: value}


def is_setting(word: str, driver: str) -> bool:
    """Whether this option of a list changes more than the problem itself."""
    name = word.removeprefix("--").partition("=")[0]
    return name in _KNOWN and name not in {"match", "mb", *_OF_A_PROBLEM.get(driver, ())}
