"""The options that are part of a problem, such as `--softmax --axis=1`. A list may set them, as the command may."""

import itertools
from collections.abc import Collection, Mapping
from typing import TypeAlias

from primdesc.bench.layers import parse_layer
from primdesc.bench.shapes import (
    POOLING_ALGORITHMS,
    SOFTMAX_ALGORITHMS,
    Pooling,
    Problem,
    Reorder,
    Softmax,
    parse_shape,
)
from primdesc.errors import check

# "driver", and for each other option its values between commas.
Options: TypeAlias = Mapping[str, str]

# The options of each driver, and their defaults.
DRIVERS: Mapping[str, Options] = {
    "conv": {},
    "softmax": {"axis": "1", "alg": "SOFTMAX", "stag": "abx", "dtag": "any"},
    "reorder": {"stag": "abx", "dtag": "abx", "remap": "none"},
    "pool": {"alg": "max", "tag": "nchw"},
}


def with_option(options: Options, word: str) -> Options:
    """`options` after a word of a list, such as `--pool` or `--alg=max`."""
    name, equals, value = word.removeprefix("--").partition("=")
    if name in DRIVERS and not equals:
        return {**options, "driver": name}
    driver = options.get("driver", "conv")
    takes = f"only {', '.join(f'--{known}=' for known in DRIVERS[driver])}" if DRIVERS[driver] else "no others"
    check(
        name in DRIVERS[driver] and value,
        f"{word!r} is an option that a list of --{driver} problems cannot set: it takes {takes}",
    )
    return {**options, name: value}


def parse_problems(text: str, options: Options) -> list[Problem]:
    """One problem for each combination of the options' values."""
    driver = options.get("driver", "conv")
    check(driver != "conv" or not text[0].isdigit(), f"problem {text!r}: dims alone need --softmax or --reorder")
    values = {name: options.get(name, default).split(",") for name, default in DRIVERS[driver].items()}
    return [_parse(text, driver, dict(zip(values, each, strict=True))) for each in itertools.product(*values.values())]


def _parse(text: str, driver: str, options: Options) -> Problem:
    def one_of(name: str, choices: Collection[str]) -> str:
        found = [choice for choice in choices if choice.lower() == options[name].lower()]
        check(found, f"--{name} is {options[name]!r}; expected one of {', '.join(choices)}")
        return found[0]

    if driver == "conv":
        return parse_layer(text)
    if driver == "pool":
        return Pooling(parse_layer(text, pooling=True), one_of("alg", POOLING_ALGORITHMS), options["tag"])
    shape = parse_shape(text)
    if driver == "reorder":
        return Reorder(shape, options["stag"], options["dtag"], one_of("remap", ("none", "reverse")))
    rank = len(shape.dims)
    axis = int(one_of("axis", [str(axis) for axis in range(-rank, rank)])) % rank
    return Softmax(shape, axis, one_of("alg", SOFTMAX_ALGORITHMS), options["stag"], options["dtag"])
