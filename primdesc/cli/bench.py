"""Time primitives beside cuDNN or PyTorch and the floor, and check their results."""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

import primdesc as dnn
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.bench import plot
from primdesc.bench.jobs import Skip
from primdesc.bench.report import Report, Result, check_replaceable, failure_of, merge, title
from primdesc.bench.runner import Runner
from primdesc.bench.schedule import Section, schedule
from primdesc.bench.table import Table, preamble, skips, summary
from primdesc.cli.bench_options import add_arguments, batches, values
from primdesc.core.timing import compiling

__all__ = ["add_arguments", "run"]

_SHARE_SPENT_SAVING = 0.05  # the report is written whole, which in a run of thousands of problems takes long


def run(options: argparse.Namespace) -> int:
    """Measure or merge. The status is 1 if a problem fails, or its result is wrong or varies between runs.

    Otherwise it is 2 if a list has a line that cannot be read. The rest of that list has then run.
    """
    if options.plot:
        plot.check_can_draw(options.plot)
    if options.json:
        _check_json(options)
    report, errors = (_merge(options), []) if options.merge else _measure(options)
    if report.skipped:
        print(skips(report.skipped))
    if options.plot and report.results:
        plot.save(report, options.plot)
    if errors:
        print(f"primdesc bench: {errors[0]}" + f" (and {len(errors) - 1} more)" * (len(errors) > 1), file=sys.stderr)
    has_failed = report.failures or any(result.is_wrong or not result.repeatable for result in report.results)
    return 1 if has_failed else 2 if errors else 0


def _check_json(options: argparse.Namespace) -> None:
    sources = [*options.problems, *(path for path, _ in options.batch), *options.log]
    check(
        os.path.realpath(options.json) not in map(os.path.realpath, filter(os.path.isfile, sources)),
        f"--json is {options.json}, which the problems are read from; expected another file",
    )
    check_replaceable(options.json)


def _measure(options: argparse.Namespace) -> tuple[Report, list[str]]:
    """Return the report, and the errors of the lines that could not be read."""
    check(not (options.tune and options.impl), "--tune times every implementation, so it takes no --impl")
    engine = dnn.Engine(options.engine)
    sources = batches(options, engine)
    impls = [None if impl == "default" else impl for impl in values(options.impl or "default")]
    sections = schedule(engine, sources, impls)
    refused = [skip for section in sections for _, skip in section.skipped]
    skipped = [skip for batch in sources.values() for skip in batch.skipped] + refused
    if not any(section.contests for section in sections):
        _give_up(skipped)
    with compiling(desc for section in sections for desc in section.descriptors()):
        runner = Runner(engine, options.peer, options.check)  # importing PyTorch takes seconds too
    runner.report.skipped = skipped
    print(preamble(runner.report), flush=True)
    with _Progress(runner.report, options, sum(len(section.contests) for section in sections)) as progress:
        for section in sections:
            results = _measure_section(runner, section, options, progress)
            for impl in impls:
                labels = [skip.problem for refuser, skip in section.skipped if refuser == impl and not section.is_mixed]
                heading = title(section.source, replace(section.settings, impl=impl), section.is_mixed)
                progress.say(_summary(heading, [result for result in results if result.settings.impl == impl], labels))
    return runner.report, list(dict.fromkeys(error for batch in sources.values() for error in batch.errors))


def _give_up(skipped: Sequence[Skip]) -> None:
    if len(skipped) > 1:
        print(skips(skipped))
    last = skipped[-1] if skipped else Skip("", "--match", "it leaves no problem")
    raise InvalidArgumentError(f"every problem is refused; {last.where or last.problem}: {last.reason}")


class _Progress:
    """A bar on a terminal, the lines above it, and the JSON file, which an interrupted run leaves up to date."""

    def __init__(self, report: Report, options: argparse.Namespace, total: int) -> None:
        self._report, self._path, self._next_save = report, options.json, 0.0
        self._save()
        self._bar = tqdm(total=total, unit="problem", leave=False, disable=None)

    def say(self, *lines: object) -> None:
        self._bar.write("\n".join(map(str, lines)), file=sys.stdout)
        sys.stdout.flush()

    def advance(self) -> None:
        self._bar.update()
        if time.monotonic() >= self._next_save:
            self._save()

    def _save(self) -> None:
        if self._path:
            start = time.monotonic()
            self._report.save(self._path)
            self._next_save = start + (time.monotonic() - start) / _SHARE_SPENT_SAVING

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._save()


def _measure_section(
    runner: Runner, section: Section, options: argparse.Namespace, progress: _Progress
) -> list[Result]:
    def show(*lines: object) -> None:
        if not options.quiet:
            progress.say(*lines)

    contests, results = section.contests, []
    count = f" ({len(contests)} problems)" * (len(contests) > 1)
    show("", title(section.source, section.settings, section.is_mixed) + count)
    if not contests:
        return []
    peer = next(filter(None, map(runner.peer_name, contests)), None)
    logged = any(contest.job.logged_us for contest in contests)
    table = Table((contest.job.problem.label for contest in contests), peer, options.peer == "compiled", logged)
    show(runner.rates(contests[0].job), table.heading())
    for contest in contests:
        try:
            for result in runner.run(section.source, contest):
                results.append(result)
                show(table.row(result))
        except (dnn.Error, MemoryError) as error:  # the other problems are still worth their time
            failure = failure_of(section.source, contest.job.settings, contest.job.problem.label, error)
            runner.report.failures.append(failure)
            progress.say(f"FAILED {failure}")
        progress.advance()
    return results


def _summary(heading: str, results: Sequence[Result], skipped: Sequence[str] = ()) -> str:
    lines = summary(results).splitlines() if results else []
    if skipped:
        lines.append(f"Skipped, as refused: {', '.join(skipped)}")
    return "\n  ".join([f"Summary of {heading}", *lines])


def _merge(options: argparse.Namespace) -> Report:
    check(not (options.problems or options.batch or options.log), "--merge runs nothing, so it takes no problems")
    check(not (options.match or options.skip or options.dense), "--merge shows every result, so it takes no selection")
    report = merge(options.merge)
    print(preamble(report), *report.rates, *(f"FAILED {failure}" for failure in report.failures), sep="\n")
    for heading, results in report.groups().items():
        if not options.quiet:
            peer = next((result.peer for result in results if result.peer), None)
            columns = any(r.compiled_us for r in results), any(r.logged_us for r in results)
            table = Table((result.name for result in results), peer, *columns)
            print("", heading, table.heading(), *map(table.row, results), sep="\n")
        print(_summary(heading, results))
    if options.json:
        report.save(options.json)
    return report
