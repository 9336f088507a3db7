"""The options of `primdesc bench`, under benchdnn's names where it has them, and the jobs that they ask for."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.bench.jobs import AS_WRITTEN, DRIVER, OWN_DEFAULTS, Batch, matches, options_of, pattern
from primdesc.bench.lists import BUILT_IN, read_list, read_source, with_driver
from primdesc.bench.logs import read_log
from primdesc.cases.options import Options
from primdesc.cases.settings import DIRECTIONS, Settings
from primdesc.cases.shapes import Layer, ListedProblem
from primdesc.cli import networks
from primdesc.ops.registry import drivers

# The options of every driver that a list may set too, with the name of their value and their help.
_COMMON = {
    "dir": ("DIR", f"the direction: {', '.join(DIRECTIONS)} (default: FWD_I)"),
    "dt": ("TYPES", "a type, src:dst or src:weights:dst, as in u8:s8:u8 (default: f16 on a GPU, f32 on the CPU)"),
    "attr-fpmath": ("MODE", "strict (default) or tf32, for products in f32"),
    "attr-scales": ("SPEC", "as in src:common+wei:per_oc"),
    "attr-zero-points": ("SPEC", "as in src:common+dst:per_dim_1"),
    "attr-post-ops": ("SPEC", "as in sum:0.5+add:f32:per_oc+relu"),
}


def _drivers_options() -> dict[str, str]:
    """Return the help of each option that only some drivers have: what it means to each of them."""
    meanings: dict[str, dict[str, list[str]]] = {}
    for driver, operation in drivers().items():
        for name, option in options_of(operation).items():
            if option.help:
                text = f"{option.help} (default: {option.own_default or option.default})"
                meanings.setdefault(name, {}).setdefault(text, []).append(driver)
    return {name: "; ".join(f"{', '.join(each[text])}: {text}" for text in each) for name, each in meanings.items()}


class _BatchFile(argparse.Action):
    """The action of `--batch`. It notes the driver that was named before it, as in `--pool --batch=a`."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        namespace.batch = [*namespace.batch, (Path(value), namespace.driver)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("problems").add_argument
    lists = ", ".join(BUILT_IN)
    add("problems", nargs="*", metavar="PROBLEMS", help=f"a file, a problem such as mb8ic64ih56oc64kh3ph1, or {lists}")
    add("--batch", action=_BatchFile, default=[], metavar="FILE", help="a benchdnn batch file, with its defaults")
    add("--log", "--replay", action="append", default=[], type=Path, metavar="FILE", help="a verbose log; - is stdin")
    for driver in drivers():
        add(f"--{driver}", dest=DRIVER, action="store_const", const=driver, help=f"read them as {driver} problems")
    add("--match", metavar="REGEX", help="run only those whose name or problem matches")
    add("--skip", metavar="REGEX", help="leave out those whose name or problem matches")
    add("--dense", action="store_true", help="leave out grouped convolutions")

    group = parser.add_argument_group("whole networks", "Of the other settings they take --mb and --dt.")
    group.add_argument("--network", action="append", default=[], metavar="NAME", help=networks.NETWORK_HELP)
    networks.add_arguments(group)

    add = parser.add_argument_group("settings", "Values between commas multiply into all combinations.").add_argument
    add("--mb", default="0", metavar="N", help="replace each problem's batch size; 0 keeps it")
    for name, (value, text) in _COMMON.items():
        add(f"--{name}", dest=name, metavar=value, help=text)
    for name, text in _drivers_options().items():
        add(f"--{name}", dest=name, metavar=name.rpartition("-")[2].upper(), help=text)
    add("--sdt", metavar="TYPE", help="the type of src, instead of --dt")
    add("--ddt", metavar="TYPE", help="the type of dst (default: that of src)")
    add("--inplace", nargs="?", const="true", metavar="BOOL", help="run in place, where the operation can")
    add("--impl", metavar="NAME", help="force an implementation, or `default`; problems that it refuses are skipped")
    add("--fused", action="store_true", help="add bias, residual and ReLU to a forward convolution")

    add = parser.add_argument_group("the run").add_argument
    add("--engine", choices=["cpu", "gpu"], help="default: the GPU where one is usable")
    add("--check", action="store_true", help="check every result against a NumPy reference, which needs no PyTorch")
    for option, role, text in [
        ("--no-peer", "none", "leave PyTorch out: faster, and without --check results are not checked"),
        ("--check-only", "judge", "check results against PyTorch, but do not time it"),
        ("--compile", "compiled", "time torch.compile as well, which takes seconds for each problem"),
    ]:
        add(option, dest="peer", action="store_const", const=role, default="eager", help=text)
    add("--tune", action="store_true", help="tune each problem, store the winner, and time it beside the default")
    add("--quiet", action="store_true", help="print only the summaries")
    add("--json", type=Path, metavar="FILE", help="write the results there, as they come")
    add("--plot", type=Path, metavar="FILE", help="draw each problem beside its peer and its floor: .png, .svg or .pdf")
    add("--merge", nargs="+", type=Path, metavar="JSON", help="run nothing; show earlier runs as one")


def values(text: str) -> list[str]:
    return list(dict.fromkeys(text.split(",")))


def batches(options: argparse.Namespace, engine: dnn.Engine) -> dict[str, Batch]:
    """Return the selected jobs of each source at each batch size, by the title of their summary."""
    check(  # argparse takes the next word as its value
        re.fullmatch(r"(true|false|,)*", options.inplace or "", re.IGNORECASE),
        f"--inplace is {options.inplace!r}; expected true or false: before a problem, write --inplace=true",
    )
    for direction in values(options.dir or "FWD_I"):
        Settings(direction=direction.upper())  # which checks it, even where no problem takes a direction
    has_problems = options.problems or options.batch or options.log
    check(has_problems, f"no problems are given; try a built-in list: {', '.join(BUILT_IN)}")
    check(re.fullmatch(r"\d{1,18}(,\d{1,18})*", options.mb), f"--mb is {options.mb}; expected batch sizes, or 0")
    match, skip = pattern(options.match, "--match"), pattern(options.skip, "--skip")
    own_type = "f16" if engine.kind == "gpu" else "f32"
    own = {"dir": "FWD_I", "dt": own_type, OWN_DEFAULTS: "", **_given(options, own_type)}
    benchdnn = {AS_WRITTEN: "", **_given(options, "f32")}
    check(
        options.problems or options.batch or not benchdnn.keys() - {AS_WRITTEN},
        "a log states its own settings; expected none but --mb, --impl and --fused",
    )

    sources = {source: read_source(source, own) for source in options.problems}
    for path, driver in options.batch:
        title = str(path) if str(path) not in sources else f"{path} --{driver}"
        sources[title] = read_list(path, with_driver(benchdnn, driver) if driver else benchdnn)
    sources |= {str(path): read_log(path) for path in options.log}

    def keeps(problem: ListedProblem) -> bool:
        if options.dense and isinstance(problem, Layer) and problem.groups > 1:
            return False
        return (match is None or matches(problem, match)) and not (skip and matches(problem, skip))

    problems = [job.problem for batch in sources.values() for job in batch.jobs]
    check(not problems or any(map(keeps, problems)), f"the selection matches none of the {len(problems)} problems")
    _check_used(benchdnn, problems)

    def selected(batch: Batch, size: int) -> Batch:
        jobs = [
            job._replace(
                problem=job.problem.with_batch(size) if size else job.problem,
                settings=replace(job.settings, fused=options.fused, tuned=options.tune),
                logged_us=None if size else job.logged_us,
            )
            for job in batch.jobs
            if keeps(job.problem)
        ]
        return replace(batch, jobs=jobs)

    return {
        source + f" at batch {size}" * bool(size): selected(batch, size)
        for source, batch in sources.items()
        for size in map(int, values(options.mb))
    }


def _check_used(given: Options, problems: Sequence[ListedProblem]) -> None:
    """Refuse an option that was meant to shape the problems, and that none of them has."""
    of_problems = {name for operation in drivers().values() for name in operation.problem_options} - {"alg"}
    shaping = [name for name in _drivers_options() if name in of_problems or name.endswith("tag")]
    used = {name for driver in {problem.driver for problem in problems} for name in options_of(drivers()[driver])}
    taken = ", ".join(f"--{name}" for name in shaping if name in used)
    for name in shaping:
        is_idle = problems and name in given and name not in used
        check(not is_idle, f"--{name} applies to none of the problems; they take {taken}")


def _given(options: argparse.Namespace, default_type: str) -> Options:
    """Return the options that are in force at the start of a list."""
    names = DRIVER, "inplace", *_COMMON, *_drivers_options()
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    check(not (options.dt and options.sdt), "both --dt and --sdt are given; expected only one")
    if options.sdt or options.ddt:
        types = values(options.dt or options.sdt or default_type)
        types = [f"{src}:{dst}" for src in types for dst in values(options.ddt)] if options.ddt else types
        given["dt"] = ",".join(types)
    return given
