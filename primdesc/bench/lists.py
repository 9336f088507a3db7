"""Problem lists: those that come with primdesc, the user's own, and benchdnn's batch files."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from primdesc.base.disk import decoded, read_bytes
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show
from primdesc.bench import logs
from primdesc.bench.jobs import DRIVER, UNSUPPORTED, Batch, Skip, driver_of, options_of, values_of
from primdesc.cases.options import Options
from primdesc.cases.shapes import Layer, ListedProblem
from primdesc.ops.registry import drivers, operations

MAX_DEPTH = 64
MAX_JOBS = 5_000_000
MAX_WORDS = 10_000_000
MAX_WORD_LENGTH = 2**16

# A comment, or a word as a shell quotes it. shlex alone would take quadratic time over a long one.
_WORD = re.compile(r"""#.*|(?:[^\s#"'\\]|\\.?|"(?:[^"\\]|\\.)*+"?|'[^']*+'?)++""")
_QUOTING = re.compile(r"""["'\\]""")
_LINE_END = re.compile(r"\r{0,2}\n|\r")  # two, where CRLF was converted to CRLF once more

BUILT_IN = {path.stem: path for each in operations().values() for path in sorted(each.folder.glob("lists/*.txt"))}

_LOOKS_LIKE_A_PROBLEM = re.compile(r"([a-z]{1,2}[0-9]+_?){2}|[0-9]+(x|n|$)")
_NO_OPTIONS: Options = {}
_UNREADABLE = "unreadable"  # the key in `Options` of an option that is in force and that could not be read

# benchdnn's other drivers. Those that the registry lacks have their problems skipped.
_FOREIGN_DRIVERS = frozenset(
    {"binary", "bnorm", "brgemm", "concat", "eltwise", "gnorm", "graph", "ip", "lnorm", "lrn", "matmul", "prelu"}
    | {"reduction", "resampling", "rnn", "sdpa", "self", "shuffle", "sum", "zeropad"}
)
# Options on how benchdnn itself runs and reports, and attributes that leave the result as it is.
_IGNORED = re.compile(
    r"allow-enum-tags-only|allow-unimpl|attr-deterministic|attr-same-pd-check|attr-scratchpad|buffer-prefix|canonical"
    r"|check-ref-impl|cold-cache|cpu-isa-hints|ctx-(init|exe)|def-scales|engine|execution-mode|fast-ref(-gpu)?"
    r"|fix-times-per-prb|(global-)?(skip-)?impl|max-ms-per-prb|mem-check|memory-kind|mode(-modifier)?|num-streams"
    r"|perf-template|repeats-per-prb|scratchpad|start|stream-kind|summary|verbose|-v[0-9]+"
)


@dataclass
class BatchFile:
    """Words and nested files, each with the number of its line. A file that is included twice is held once."""

    path: Path
    entries: list[tuple[int, str | BatchFile]] = field(default_factory=list)
    size: int = 0  # in words, with every nested file written out
    depth: int = 1

    def words(self) -> Iterator[tuple[str, str]]:
        """Yield each word in turn, with its file and line."""
        for number, entry in self.entries:
            yield from entry.words() if isinstance(entry, BatchFile) else [(entry, f"{self.path}:{number}")]


class Loader:
    """Reads a list, and the files that it includes with `--batch=`."""

    def __init__(self) -> None:
        self._open: list[str] = []
        self._loaded: dict[str, BatchFile] = {}
        self._folders: dict[Path, None] = {}  # where nested files are looked for

    def load(self, path: Path) -> BatchFile:
        identity = os.path.realpath(path)
        check(identity not in self._open, f"{path} includes itself")
        known = self._loaded.get(identity)
        depth = len(self._open) + (known.depth if known else 1)
        check(depth <= MAX_DEPTH, f"{path} is nested {depth} files deep; expected at most {MAX_DEPTH}")
        if known:
            return known
        content = decoded(read_bytes(path), path, "replace")  # a comment may be in any encoding
        file = self._loaded[identity] = BatchFile(path)
        self._open.append(identity)
        self._folders[path.parent] = None
        for number, line in _joined_lines(content.replace("\ufeff", "")):  # `cat` leaves marks between files
            try:
                for word in _words(line):
                    self._add(file, number, word)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{path}:{number}: {error}") from None
        self._open.pop()
        return file

    def _add(self, file: BatchFile, number: int, word: str) -> None:
        nested = None
        if word.startswith("--batch="):
            name = word.removeprefix("--batch=")
            paths = (folder / name for folder in (file.path.parent, *self._folders, Path()))
            nested = self.load(next(filter(os.path.isfile, paths), file.path.parent / name))
            file.size, file.depth = file.size + nested.size, max(file.depth, nested.depth + 1)
        file.entries.append((number, nested or word))
        file.size += 1
        check(file.size <= MAX_WORDS, f"with its nested files it has {file.size} words; expected at most {MAX_WORDS}")


def _joined_lines(content: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its continuations, and the number of the first."""
    first, parts = 1, []
    for number, line in enumerate([*map(str.strip, _LINE_END.split(content)), ""], start=1):
        if line.endswith("\\") and "#" not in line:
            trimmed = line[:-1].rstrip()
            parts.append(trimmed if trimmed.endswith((",", "+", "=")) else line[:-1])  # a list of values goes on
        else:
            yield first, "".join([*parts, line])
            first, parts = number + 1, []


def _words(line: str) -> Iterator[str]:
    for word in _WORD.findall(line):
        if word.startswith("#"):
            break
        if len(word) > MAX_WORD_LENGTH:
            raise InvalidArgumentError(f"{show(word)} has {len(word)} characters; expected at most {MAX_WORD_LENGTH}")
        if "\ufffd" in word or "\0" in word:
            raise InvalidArgumentError(f"{show(word)} holds bytes that are not text; save the file as UTF-8")
        try:
            yield from filter(None, shlex.split(word)) if _QUOTING.search(word) else [word]
        except ValueError as error:
            raise InvalidArgumentError(f"{show(word)}: {str(error).lower()}") from None


def read_layers(source: str) -> list[Layer]:
    """Return the convolution layers of a file, of a built-in list such as `resnet50`, or of one problem."""
    problems = read_problems(source)
    layers = [problem for problem in problems if isinstance(problem, Layer)]
    check(len(layers) == len(problems), f"{source!r} holds other problems than convolutions; use read_problems")
    return layers


def read_problems(source: str, options: Options = _NO_OPTIONS) -> list[ListedProblem]:
    """Return the problems of any kind in a file, a built-in list or a text. All must be ones that primdesc has."""
    batch = read_source(source, options)
    for error in batch.errors:
        raise InvalidArgumentError(error)
    for skip in batch.skipped:
        raise InvalidArgumentError(f"{skip.where or skip.problem}: {skip.reason}")
    return list(dict.fromkeys(job.problem for job in batch.jobs))


def read_source(source: str, options: Options = _NO_OPTIONS) -> Batch:
    """Return the jobs of a file, of a built-in list, or of one problem. `options` are in force at the start."""
    path = Path(source)
    if found := path if os.path.isfile(path) else BUILT_IN.get(source.removesuffix(".txt")):
        return read_list(found, options)
    check(
        _LOOKS_LIKE_A_PROBLEM.match(source),
        f"{source!r} is not a file, a problem such as mb8ic64ih56oc64kh3ph1, or one of {', '.join(BUILT_IN)}",
    )
    _check_size([(source, source, options)])
    batch = Batch()
    batch.add(source, options)
    return batch


def read_list(path: Path, options: Options = _NO_OPTIONS) -> Batch:
    """Return the jobs of a file: problems and options between white space, with `#` comments and `\\` continuation.

    A word that cannot be read costs only the problems that depend on it, and is an error here if that is all of them.
    """
    if os.path.isfile(path) and logs.is_log(path):
        return logs.read_log(path)
    file = Loader().load(path)
    initial = {**_implied_driver(path), **options}
    _check_size(_with_options(file, initial, Batch()))
    batch = Batch()
    for text, where, in_force in _with_options(file, initial, batch):
        if _UNREADABLE in in_force:
            batch.skipped.append(Skip(where, text, f"it follows {show(in_force[_UNREADABLE])}, which cannot be read"))
            continue
        try:
            batch.add(text, in_force, where)
        except InvalidArgumentError as error:
            _note_error(batch, text, where, error)
    if batch.errors and not batch.jobs:
        raise InvalidArgumentError(batch.errors[0])
    check(batch.jobs or batch.skipped, f"{path}: it holds no problems")
    return batch


def _implied_driver(path: Path) -> Options:
    """Return the driver that a name such as inputs/<driver>/test_<driver>_ci implies, as benchdnn's files have."""
    named = re.match(r"(?:test|harness)_([a-z]+)_", path.name)
    folder = path.resolve().parent
    driver = folder.name if folder.parent.name == "inputs" else named and named[1]
    return {DRIVER: driver} if driver and driver in {*drivers(), *_FOREIGN_DRIVERS} else {}


def _with_options(file: BatchFile, initial: Options, batch: Batch) -> Iterator[tuple[str, str, Options]]:
    """Yield each problem with its file and line and the options in force, and note the options' effects in `batch`.

    As in benchdnn, what a nested file sets stays after it.
    """
    options = initial
    for word, where in file.words():
        if not word.startswith("-"):
            yield word, where, options
        elif word == "--reset":
            options = with_driver(initial, driver_of(options))
        else:
            try:
                options = _with_option(options, word, batch)
            except InvalidArgumentError as error:
                options = {**options, _UNREADABLE: word}
                _note_error(batch, word, where, error)


def with_driver(options: Options, driver: str) -> Options:
    """Return `options` as they are after a word such as `--pool`. Each driver has algorithms of its own."""
    is_same = driver == driver_of(options)
    return {key: text for key, text in options.items() if key != "alg" or is_same} | {DRIVER: driver}


def _with_option(options: Options, word: str, batch: Batch) -> Options:
    name, equals, value = word.removeprefix("--").partition("=")
    if not equals and name in {*drivers(), *_FOREIGN_DRIVERS}:
        return with_driver(options, name)
    operation = drivers().get(driver_of(options))
    if operation is None or _IGNORED.fullmatch(name):
        return options
    if name not in ("match", "cfg", *UNSUPPORTED) and not any(name in options_of(each) for each in drivers().values()):
        taken = ", ".join(f"--{each}=" for each in options_of(operation))
        raise InvalidArgumentError(f"{word!r} is no option; --{operation.driver} takes {taken}")
    check(equals, f"{word!r} has no value; expected --{name}=VALUE, with no space")
    batch.is_mixed |= name not in ("match", "mb", *operation.problem_options)
    if name == "cfg":  # the older form of --dt, as in u8s8f32
        types = re.sub(r"_(wino|full|no_limits)", "", value)
        name, value = "dt", re.sub(r"(?<=[0-9])(?=b?f[0-9]|[su][0-9])", ":", types)
    replaced = ("sdt", "ddt") if name == "dt" else ()
    return {key: text for key, text in options.items() if key not in replaced} | {name: value}


def _note_error(batch: Batch, word: str, where: str, error: InvalidArgumentError) -> None:
    batch.errors.append(f"{where}: {error}")
    batch.skipped.append(Skip(where, word, str(error)))


def _check_size(problems: Iterable[tuple[str, str, Options]]) -> None:
    """Refuse a source that has too many jobs. Counting them is far quicker than making them."""
    total, each, counted = 0, 0, None
    for _, where, options in problems:
        if options is not counted:
            each, counted = math.prod(map(len, values_of(options).values())), options
        total += each
        if total > MAX_JOBS:
            cause = f"options multiply into {total} runs or more"
            raise InvalidArgumentError(f"{where}: {cause}; expected at most {MAX_JOBS}")
