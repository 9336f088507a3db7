"""Problem lists: those that come with primdesc, the user's own, and benchdnn's batch files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.bench import logs
from primdesc.bench.batch_files import BatchFile, load
from primdesc.bench.jobs import Batch, check_job_count, count_jobs
from primdesc.bench.options import DRIVER, UNREADABLE, driver_of, is_driver, is_setting, with_option
from primdesc.cases.layers import Layer
from primdesc.cases.options import Options
from primdesc.cases.shapes import ListedProblem
from primdesc.ops.registry import operations

BUILT_IN = {path.stem: path for each in operations().values() for path in sorted(each.folder.glob("lists/*.txt"))}

_LOOKS_LIKE_A_PROBLEM = re.compile(r"([a-z]{1,2}[0-9]+_?){2}|[0-9]+(x|n|$)")
_NO_OPTIONS: Options = {}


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
    batch = Batch()
    batch.add(source, options)
    return batch


def read_list(path: Path, options: Options = _NO_OPTIONS) -> Batch:
    """Return the jobs of a file: problems and options between white space, with `#` comments and `\\` continuation.

    A word that cannot be read costs only the problems that depend on it, and is an error here if that is all of them.
    """
    if os.path.isfile(path) and logs.is_log(path):
        return logs.read_log(path)
    file = load(path)
    initial = {**_implied_driver(path), **options}
    _check_size(file, initial)
    batch = Batch()
    for text, where, in_force in _with_options(file, initial, batch):
        try:
            batch.add(text, in_force, where)
        except InvalidArgumentError as error:
            batch.add_error(text, where, error)
    if batch.errors and not batch.jobs:
        raise InvalidArgumentError(batch.errors[0])
    check(batch.jobs or batch.skipped, f"{path}: it holds no problems")
    return batch


def _implied_driver(path: Path) -> Options:
    """Return the driver that a name such as inputs/<driver>/test_<driver>_ci implies, as benchdnn's files have."""
    named = re.match(r"(?:test|harness)_([a-z]+)_", path.name)
    folder = path.resolve().parent
    driver = folder.name if folder.parent.name == "inputs" else named and named[1]
    return {DRIVER: driver} if driver and is_driver(driver) else {}


def _with_options(file: BatchFile, initial: Options, batch: Batch) -> Iterator[tuple[str, str, Options]]:
    """Yield each problem with its file and line and the options in force, and note the options' effects in `batch`.

    As in benchdnn, what a nested file sets stays after it.
    """
    options = initial
    for word, where in file.words():
        if not word.startswith("-"):
            yield word, where, options
        elif word == "--reset":
            options = with_option(initial, f"--{driver_of(options)}")
        else:
            try:
                options = with_option(options, word)
                batch.is_mixed |= is_setting(word, driver_of(options))
            except InvalidArgumentError as error:
                options = {**options, UNREADABLE: word}
                batch.add_error(word, where, error)


def _check_size(file: BatchFile, initial: Options) -> None:
    """Refuse a list that has too many jobs. Counting them is far quicker than making them."""
    total, each, counted = 0, 0, None
    for _, where, options in _with_options(file, initial, Batch()):
        if options is not counted:
            each, counted = count_jobs(options), options
        total += each
        check_job_count(total, f"{where}: ")
