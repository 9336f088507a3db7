"""Problem lists: those that come with primdesc, and the user's files."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from primdesc.bench.layers import Layer
from primdesc.bench.options import Options, parse_problems, with_option
from primdesc.bench.shapes import Problem
from primdesc.errors import InvalidArgumentError, check

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("problems").glob("*.txt"))}

_LOOKS_LIKE_A_PROBLEM = re.compile(r"([a-z]{1,2}[0-9]+_?){2}|[0-9]+(x|n|$)")
_NO_OPTIONS: Options = {}


def read_layers(source: str) -> list[Layer]:
    """The convolution layers of a file, of a built-in list such as `resnet50`, or of one problem written out."""
    problems = read_problems(source)
    layers = [problem for problem in problems if isinstance(problem, Layer)]
    check(len(layers) == len(problems), f"{source!r} holds other problems than convolutions; use read_problems")
    return layers


def read_problems(source: str, options: Options = _NO_OPTIONS) -> list[Problem]:
    """The same for any kind of problem. `options` are those in force at the start."""
    if Path(source).is_file():
        return read_list(Path(source), options)
    if built_in := BUILT_IN.get(source.removesuffix(".txt")):
        return read_list(built_in, options)
    check(
        _LOOKS_LIKE_A_PROBLEM.match(source),
        f"{source!r} is not a file, a problem such as mb8ic64ih56oc64kh3ph1, or one of {', '.join(BUILT_IN)}",
    )
    return parse_problems(source, options)


def read_list(path: Path, options: Options = _NO_OPTIONS) -> list[Problem]:
    """The problems of a file: problems and options between white space, with `#` comments and `\\` continuation."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidArgumentError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise InvalidArgumentError(f"{path}:{line}: byte {byte:#04x} is not UTF-8; save the file as UTF-8") from None
    problems, in_force = [], options
    for number, line_text in _joined_lines(text):
        try:
            for word in _words(line_text):
                if word.startswith("--"):
                    in_force = options if word == "--reset" else with_option(in_force, word)
                else:
                    problems += parse_problems(word, in_force)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{path}:{number}: {error}") from None
    check(problems, f"{path}: it holds no problems")
    return problems


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its continuations, and the number of the first."""
    first, joined = 1, ""
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        joined += line.strip()
        if joined.endswith("\\") and "#" not in joined:
            joined = joined[:-1]
        else:
            yield first, joined
            first, joined = number + 1, ""


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise InvalidArgumentError(f"{line!r}: {str(error).lower()}") from None
