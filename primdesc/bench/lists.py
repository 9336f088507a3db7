"""Problem lists: those that come with primdesc, the user's own, and benchdnn's batch files."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from primdesc.bench import logs
from primdesc.bench.jobs import Batch
from primdesc.bench.layers import Layer
from primdesc.bench.options import DRIVERS, OTHER_DRIVERS, Options, is_setting, with_option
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
    """The same for any kind of problem, without its settings. One that primdesc cannot state is invalid here."""
    batch = read_source(source, options)
    for skip in batch.skipped:
        raise InvalidArgumentError(f"{skip.where or skip.problem}: {skip.reason}")
    return list(dict.fromkeys(job.problem for job in batch.jobs))


def read_source(source: str, options: Options = _NO_OPTIONS) -> Batch:
    """The jobs of a file, of a built-in list, or of one problem. `options` are those in force at the start."""
    path = Path(source)
    if found := path if path.is_file() else BUILT_IN.get(source.removesuffix(".txt")):
        return read_list(found, options)
    check(
        _LOOKS_LIKE_A_PROBLEM.match(source),
        f"{source!r} is not a file, a problem such as mb8ic64ih56oc64kh3ph1, or one of {', '.join(BUILT_IN)}",
    )
    batch = Batch()
    batch.add(source, options)
    return batch


def read_list(path: Path, options: Options = _NO_OPTIONS) -> Batch:
    """The jobs of a file: problems and options between white space, with `#` comments and `\\` continuation."""
    if path.is_file() and logs.is_log(path):
        return logs.read_log(path)
    reader = _Reader({**_implied_driver(path), **options})
    reader.read(path)
    check(reader.batch.jobs or reader.batch.skipped, f"{path}: it holds no problems")
    return reader.batch


def _implied_driver(path: Path) -> Options:
    """benchdnn's own files do not state their driver, but are called inputs/<driver>/test_<driver>_ci and the like."""
    named = re.match(r"(?:test|harness)_([a-z]+)_", path.name)
    folder = path.resolve().parent
    driver = folder.name if folder.parent.name == "inputs" else named and named[1]
    return {"driver": driver} if driver and driver in {*DRIVERS, *OTHER_DRIVERS} else {}


class _Reader:
    """As in benchdnn, what a nested file sets stays in force after it."""

    def __init__(self, initial: Options) -> None:
        self.batch, self._initial, self._options = Batch(), initial, initial
        self._open: list[Path] = []
        self._folders: list[Path] = []  # where nested files are looked for

    def read(self, path: Path) -> None:
        check(path.resolve() not in self._open, f"{path} includes itself")
        text = _text_of(path)
        self._open.append(path.resolve())
        self._folders.append(path.parent)
        for number, line in _joined_lines(text):
            try:
                for word in _words(line):
                    self._take(word, path, f"{path}:{number}")
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{path}:{number}: {error}") from None
        self._open.pop()

    def _take(self, word: str, path: Path, where: str) -> None:
        driver = self._options.get("driver", "conv")
        if word.startswith("--batch="):
            name = word.removeprefix("--batch=")
            places = [folder / name for folder in (path.parent, *self._folders, Path())]
            self.read(next(filter(Path.is_file, places), places[0]))
        elif word == "--reset":
            self._options = with_option(self._initial, f"--{driver}")
        elif word.startswith("-"):
            self._options = with_option(self._options, word)
            self.batch.is_mixed |= is_setting(word, driver)
        elif word:
            self.batch.add(word, self._options, where)


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidArgumentError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise InvalidArgumentError(f"{path}:{line}: byte {byte:#04x} is not UTF-8; save the file as UTF-8") from None


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its continuations, and the number of the first."""
    first, joined = 1, ""
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        joined += line.strip()
        if joined.endswith("\\") and "#" not in joined:
            joined = re.sub(r"(?<=[,+=])\s+$", "", joined[:-1])  # a list of values goes on
        else:
            yield first, joined
            first, joined = number + 1, ""


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise InvalidArgumentError(f"{line!r}: {str(error).lower()}") from None
