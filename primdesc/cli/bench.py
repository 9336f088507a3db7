"""Time convolution, softmax, reorder and pooling beside cuDNN or PyTorch and the floor, and check their results."""

import argparse
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import primdesc as dnn
from primdesc.bench.layers import Layer
from primdesc.bench.lists import BUILT_IN, read_list, read_problems
from primdesc.bench.options import DRIVERS
from primdesc.bench.report import Report, Result, merge
from primdesc.bench.runner import Runner
from primdesc.bench.schedule import Section, schedule
from primdesc.bench.selection import Selection, with_batch
from primdesc.bench.settings import DIRECTIONS, Settings
from primdesc.bench.shapes import Problem
from primdesc.bench.table import Table, preamble, summary
from primdesc.errors import InvalidArgumentError, check
from primdesc.timing import compiling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options, under benchdnn's names where it has them."""
    add = parser.add_argument_group("problems").add_argument
    add(
        "problems",
        nargs="*",
        metavar="PROBLEMS",
        help=f"a file, a problem such as mb8ic64ih56oc64kh3ph1, or a built-in list: {', '.join(BUILT_IN)}",
    )
    add("--batch", action="append", default=[], type=Path, metavar="FILE", help="a file of problems")
    for driver in DRIVERS:
        add(f"--{driver}", dest="driver", action="store_const", const=driver, help=f"read them as {driver} problems")
    add("--match", metavar="REGEX", help="run only those whose name or problem matches")
    add("--skip", metavar="REGEX", help="leave out those whose name or problem matches")
    add("--dense", action="store_true", help="leave out grouped convolutions")

    add = parser.add_argument_group("settings", "Values between commas multiply into all combinations.").add_argument
    add("--mb", default="0", metavar="N", help="replace each problem's batch size; 0 keeps it")
    add("--dir", default="FWD_I", help=f"the direction: {', '.join(DIRECTIONS)} (default: FWD_I)")
    add("--dt", help="a type, src:dst or src:weights:dst, as in u8:s8:u8 (default: f16 on a GPU, f32 on the CPU)")
    add("--sdt", help="the type of src, instead of --dt")
    add("--ddt", help="the type of dst (default: that of src)")
    add("--attr-fpmath", default="strict", metavar="MODE", help="strict (default) or tf32, for f32 convolutions")
    add("--stag", metavar="TAG", help="the layout of src, and of a convolution's dst: nhwc, nchw, aBx16b, ...")
    add("--dtag", metavar="TAG", help="the layout of the dst of a softmax or reorder")
    add("--tag", help="the layout of a pooling (default: nchw)")
    add("--alg", help="SOFTMAX (default) or LOGSOFTMAX; max (default), avg_np or avg_p")
    add("--axis", help="that of a softmax (default: 1)")
    add("--remap", help="none (default), or reverse: a reorder reverses the spatial positions")
    add("--inplace", nargs="?", const="true", default="false", metavar="BOOL", help="run a softmax in place")
    add("--impl", metavar="NAME", help="force an implementation, or `default`; problems that it refuses are skipped")
    add("--fused", action="store_true", help="add bias, residual and ReLU to a forward convolution")

    add = parser.add_argument_group("the run").add_argument
    add("--engine", choices=["cpu", "gpu"], help="default: the GPU where one is usable")
    for option, role, text in [
        ("--no-peer", "none", "leave PyTorch out: faster, and results are not checked"),
        ("--check-only", "judge", "check results against PyTorch, but do not time it"),
        ("--compile", "compiled", "time torch.compile as well, which takes seconds for each problem"),
    ]:
        add(option, dest="peer", action="store_const", const=role, default="eager", help=text)
    add("--tune", action="store_true", help="tune each problem, store the winner, and time it beside the default")
    add("--quiet", action="store_true", help="print only the summaries")
    add("--json", type=Path, metavar="FILE", help="write the results there, after every problem")
    add("--merge", nargs="+", type=Path, metavar="JSON", help="run nothing; show earlier runs as one")


def run(options: argparse.Namespace) -> int:
    """Measure or merge. The status is 1 if a problem fails, or its result is wrong or varies between runs."""
    report = _merge(options) if options.merge else _measure(options)
    return int(bool(report.failures) or any(result.is_wrong or not result.repeatable for result in report.results))


def _values(text: str, option: str = "", choices: Sequence[str] = ()) -> list[str]:
    values = list(dict.fromkeys(text.split(",")))
    for value in values:
        check(not choices or value in choices, f"{option} is {value!r}; expected one of {', '.join(choices)}")
    return values


def _pattern(text: str | None, option: str) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise InvalidArgumentError(f"{option} is {text!r}; expected a regular expression ({error})") from None


def _lists(options: argparse.Namespace) -> dict[str, list[Problem]]:
    """The selected problems of each list at each batch size, by the title of their summary."""
    check(options.problems or options.batch, f"no problems are given; try a built-in list: {', '.join(BUILT_IN)}")
    check(re.fullmatch(r"\d{1,18}(,\d{1,18})*", options.mb), f"--mb is {options.mb}; expected batch sizes, or 0")
    selection = Selection(_pattern(options.match, "--match"), _pattern(options.skip, "--skip"), options.dense)
    names = {"driver", *itertools.chain(*DRIVERS.values())}
    initial = {name: getattr(options, name) for name in names if getattr(options, name)}
    lists = {source: read_problems(source, initial) for source in options.problems}
    lists |= {str(path): read_list(path, initial) for path in options.batch}
    problems = list(itertools.chain(*lists.values()))
    check(any(map(selection.keeps, problems)), f"the selection matches none of the {len(problems)} problems")
    if all(isinstance(problem, Layer) for problem in problems):
        unused = sorted(initial.keys() - {"driver", "stag"})
        check(not unused, f"--{' and --'.join(unused)}: not for convolutions, and the problems are no others")
    return {
        source + f" at batch {batch}" * bool(batch): [with_batch(p, batch) for p in listed if selection.keeps(p)]
        for source, listed in lists.items()
        for batch in map(int, _values(options.mb))
    }


def _combinations(options: argparse.Namespace, engine: dnn.Engine) -> list[Settings]:
    check(not (options.dt and options.sdt), "both --dt and --sdt are given; expected only one")
    dtypes = _values(options.dt or options.sdt or ("f16" if engine.kind == "gpu" else "f32"))
    if options.ddt:
        dtypes = [f"{src}:{dst}" for src in dtypes for dst in _values(options.ddt)]
    return [
        Settings(dtype, tag, options.fused, None, direction, fpmath, inplace == "true", options.tune)
        for dtype in dtypes
        for fpmath in _values(options.attr_fpmath, "--attr-fpmath", ("strict", "tf32"))
        for tag in _values(options.stag or "nhwc")
        for direction in _values(options.dir.upper())
        for inplace in _values(options.inplace, "--inplace", ("false", "true"))
    ]


def _measure(options: argparse.Namespace) -> Report:
    check(not (options.tune and options.impl), "--tune times every implementation, so it takes no --impl")
    lists, engine = _lists(options), dnn.Engine(options.engine)
    impls = [None if impl == "default" else impl for impl in _values(options.impl or "default")]
    sections = schedule(engine, lists, _combinations(options, engine), impls)
    if not any(section.trials for section in sections):
        _, label, reason = sections[0].skipped[0]
        raise InvalidArgumentError(f"every problem is refused; {label}: {reason}")
    with compiling(desc for section in sections for desc in section.descriptors()):
        runner = Runner(engine, options.peer)  # importing PyTorch takes seconds too
    print(preamble(runner.report), flush=True)
    for section in sections:
        results = _measure_section(runner, section, options)
        for impl in impls:
            skipped = [label for refuser, label, _ in section.skipped if refuser == impl]
            own = [result for result in results if result.settings.impl == impl]
            _print_summary(section.source, replace(section.settings, impl=impl), own, skipped)
    return runner.report


def _measure_section(runner: Runner, section: Section, options: argparse.Namespace) -> list[Result]:
    def show(*lines: object) -> None:
        if not options.quiet:
            print(*lines, sep="\n", flush=True)

    trials, results = section.trials, []
    show("", f"{section.source}: {section.settings}", *(f"Skipped {name}: {why}" for _, name, why in section.skipped))
    if not trials:
        return []
    table = Table((trial.problem.label for trial in trials), runner.peer_name(trials[0]), options.peer == "compiled")
    show(runner.rates(trials[0]), table.heading())
    for trial in trials:
        try:
            for result in runner.run(section.source, trial):
                results.append(result)
                show(table.row(result))
        except (dnn.DeviceError, dnn.OutOfMemoryError) as error:  # the other problems are still worth their time
            runner.report.failures.append(f"{section.source}: {section.settings}: {trial.problem.label}: {error}")
            print("FAILED", runner.report.failures[-1], flush=True)
        if options.json:
            runner.report.save(options.json)
    return results


def _print_summary(source: str, settings: Settings, results: Sequence[Result], skipped: Sequence[str] = ()) -> None:
    lines = summary(results).splitlines() if results else []
    if skipped:
        lines.append(f"Skipped, as refused: {', '.join(skipped)}")
    print(f"Summary of {source}: {settings}", *lines, sep="\n  ", flush=True)


def _merge(options: argparse.Namespace) -> Report:
    check(not options.problems and not options.batch, "--merge runs nothing, so it takes no problems")
    report = merge(options.merge)
    print(preamble(report), *report.rates, *(f"FAILED {failure}" for failure in report.failures), sep="\n")
    for source, settings in dict.fromkeys((result.source, result.settings) for result in report.results):
        results = [result for result in report.results if (result.source, result.settings) == (source, settings)]
        if not options.quiet:
            table = Table((r.name for r in results), results[0].peer, any(r.compiled_us for r in results))
            print("", f"{source}: {settings}", table.heading(), *map(table.row, results), sep="\n")
        _print_summary(source, settings, results)
    if options.json:
        report.save(options.json)
    return report
