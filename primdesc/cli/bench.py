"""Time primitives and whole networks beside cuDNN or PyTorch and the floor, and check their results."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

import primdesc as dnn
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.bench import plot
from primdesc.bench.descriptors import Section, schedule
from primdesc.bench.jobs import Skip
from primdesc.bench.networks.result import NetworkResult
from primdesc.bench.report import Report, Result, check_replaceable, failure_of, merge, title
from primdesc.bench.runner import Runner
from primdesc.bench.table import Table, preamble, skips, summary
from primdesc.cli import networks
from primdesc.cli.bench_options import add_arguments, batches, values
from primdesc.core.compiling import compiling

__all__ = ["add_arguments", "run"]

_SHARE_SPENT_SAVING = 0.05  # the report is written whole, which in a run of thousands of problems takes long


def run(options: Namespace) -> int:
    """Measure or merge. The status is 1 if a problem fails, or its result is wrong or varies between runs.

    Otherwise it is 2 if a list has a line that cannot be read. The rest of that list has then run.
    """
    if options.plot:
        plot.check_can_draw(options.plot)
    if options.json:
        sources = [*options.problems, *options.network, *(path for path, _ in options.batch), *options.log]
        is_source = os.path.realpath(options.json) in map(os.path.realpath, filter(os.path.isfile, sources))
        check(not is_source, f"--json is {options.json}, which the problems are read from; expected another file")
        check_replaceable(options.json)
    errors: list[str] = []
    if options.merge:
        report = _merge(options)
    elif networks.named_in(options):
        report = _measure_networks(options)
    else:
        report, errors = _measure(options)
    if report.skipped:
        print(skips(report.skipped))
    if options.plot:
        plot.save(report, options.plot)
    if errors:
        print(f"primdesc bench: {errors[0]}" + f" (and {len(errors) - 1} more)" * (len(errors) > 1), file=sys.stderr)
    has_failed = report.failures or any(result.is_wrong or not result.repeatable for result in report.results)
    return 1 if has_failed or any(each.has_failed for each in report.networks) else 2 if errors else 0


def _measure(options: Namespace) -> tuple[Report, list[str]]:
    """Return the report, and the errors of the lines that could not be read."""
    check(not (options.tune and options.impl), "--tune times every implementation, so it takes no --impl")
    engine = dnn.Engine(options.engine)
    sources = batches(options, engine)
    impls = [None if impl == "default" else impl for impl in values(options.impl or "default")]
    sections = schedule(engine, sources, impls)
    refused = [skip for section in sections for _, skip in section.skipped]
    skipped = [skip for batch in sources.values() for skip in batch.skipped] + refused
    if not any(section.contests for section in sections):
        if len(skipped) > 1:
            print(skips(skipped))
        last = skipped[-1] if skipped else Skip("", "--match", "it leaves no problem")
        raise InvalidArgumentError(f"every problem is refused; {last.where or last.problem}: {last.reason}")
    with compiling(desc for section in sections for desc in section.descriptors()):
        runner = Runner(engine, options.peer, options.check)  # importing PyTorch takes seconds too
    runner.report.skipped = skipped
    print(preamble(runner.report), flush=True)
    next_save = _save(runner.report, options.json)
    steps = (step for section in sections for step in _measure_section(runner, section, impls, options))
    total = sum(len(section.contests) for section in sections)
    try:
        with tqdm(total=total, unit="problem", leave=False, disable=None) as bar:  # only on a terminal
            for _ in steps:
                bar.update()
                if time.monotonic() >= next_save:
                    next_save = _save(runner.report, options.json)
    finally:  # an interrupted run keeps its results
        _save(runner.report, options.json)
    return runner.report, list(dict.fromkeys(error for batch in sources.values() for error in batch.errors))


def _measure_networks(options: Namespace) -> Report:
    parser = ArgumentParser()
    add_arguments(parser)
    report = Report(system={**dnn.Engine(options.engine).info, "primdesc": dnn.__version__}, rates=[], results=[])
    for result in networks.measure(options, parser.parse_args([]), report):
        _say(preamble(report), quiet=bool(report.networks))
        _show_network(result, options.quiet)
        report.networks.append(result)
        _save(report, options.json)
    return report


def _show_network(result: NetworkResult, quiet: bool) -> None:
    _say("", *(result.summary() if quiet else [result]))


def _save(report: Report, path: Path | None) -> float:
    """Write the report if there is a path, and return the time at which to do so again."""
    start = time.monotonic()
    if path:
        report.save(path)
    return start + (time.monotonic() - start) / _SHARE_SPENT_SAVING


def _say(*lines: object, quiet: bool = False) -> None:
    if not quiet:
        tqdm.write("\n".join(map(str, lines)), file=sys.stdout)  # above the bar
        sys.stdout.flush()


def _measure_section(runner: Runner, section: Section, impls: list[str | None], options: Namespace) -> Iterator[None]:
    """Print a table and its summaries, and yield after each problem."""
    contests, results = section.contests, []
    count = f" ({len(contests)} problems)" * (len(contests) > 1)
    _say("", title(section.source, section.settings, section.is_mixed) + count, quiet=options.quiet)
    peer = next(filter(None, map(runner.peer_name, contests)), None)
    logged = any(contest.job.logged_us for contest in contests)
    table = Table((contest.job.problem.label for contest in contests), peer, options.peer == "compiled", logged)
    if contests:
        _say(runner.rates(contests[0].job), table.heading(), quiet=options.quiet)
    for contest in contests:
        try:
            for result in runner.run(section, contest):
                results.append(result)
                _say(table.row(result), quiet=options.quiet)
        except (dnn.Error, MemoryError) as error:  # the other problems are still worth their time
            failure = failure_of(section.source, contest.job.settings, contest.job.problem.label, error)
            runner.report.failures.append(failure)
            _say(f"FAILED {failure}")
        yield
    for impl in impls:
        heading = title(section.source, replace(section.settings, impl=impl), section.is_mixed)
        refused = [skip.problem for refuser, skip in section.skipped if refuser == impl and not section.is_mixed]
        _summarise(heading, [result for result in results if result.settings.impl == impl], refused)


def _summarise(heading: str, results: Sequence[Result], refused: Sequence[str] = ()) -> None:
    lines = [*summary(results)] if results else []
    if refused:
        lines.append(f"Skipped, as refused: {', '.join(refused)}")
    _say(f"Summary of {heading}", *(f"  {line}" for line in lines))


def _merge(options: Namespace) -> Report:
    has_problems = options.problems or options.batch or options.log or options.network
    check(not has_problems, "--merge runs nothing, so it takes no problems")
    check(not (options.match or options.skip or options.dense), "--merge shows every result, so it takes no selection")
    report = merge(options.merge)
    print(preamble(report), *report.rates, *(f"FAILED {failure}" for failure in report.failures), sep="\n")
    for heading, results in report.groups().items():
        peer = next((result.peer for result in results if result.peer), None)
        columns = any(r.compiled_us for r in results), any(r.logged_us for r in results)
        table = Table((result.name for result in results), peer, *columns)
        _say("", heading, table.heading(), *map(table.row, results), quiet=options.quiet)
        _summarise(heading, results)
    for network in report.networks:
        _show_network(network, options.quiet)
    _save(report, options.json)
    return report
