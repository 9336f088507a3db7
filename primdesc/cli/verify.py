"""Check every GPU implementation and tiling against the CPU engine, on random problems."""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path

import primdesc as dnn
from primdesc.base.disk import writing_errors
from primdesc.base.errors import check
from primdesc.base.values import as_int, show
from primdesc.verify import campaign, survey
from primdesc.verify.report import Report
from primdesc.verify.series import Series, all_series, families, read_recipe
from primdesc.verify.survey import Surveys
from primdesc.verify.workers import Workers

_MAX_DEFAULT_JOBS = 32
_MAX_EXECUTIONS = 10**6  # all of their plans are held at once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=0, help="each seed draws other types, layouts and post-ops (default: 0)")
    add("--only", choices=families(), action="append", help="this operation alone; it may be repeated")
    add("--without", choices=families(), nargs="+", default=(), metavar="OPERATION", help="all operations but these")
    add("--executions", type=int, default=0, metavar="N", help="run at least this many, on more sizes of each kind")
    add("--replay", metavar="PROBLEM", help="run one problem, as a failure prints it")
    add("--impl", help="run only this implementation or tiling, such as cuda:halo")
    add("--gpu", type=int, default=0, metavar="INDEX", help="which GPU (default: 0)")
    add("--jobs", type=int, metavar="N", help="processes that plan and compile (default: one for each core)")
    add("--shrink", type=int, default=30, metavar="SECONDS", help="the time for shrinking a failure (default: 30)")
    add("--json", type=Path, metavar="FILE", help="write the counts of each tiling, and every failure, there")


def run(options: argparse.Namespace) -> int:
    """Run it. The status is 1 for any failure, for an implementation that never ran, and where there is no GPU."""
    jobs = min(os.cpu_count() or 1, _MAX_DEFAULT_JOBS) if options.jobs is None else as_int(options.jobs, "--jobs", 1)
    shrink_seconds = as_int(options.shrink, "--shrink", low=0)
    replayed = None if options.replay is None else read_recipe(options.replay)
    check(not (replayed and options.only), "both --replay and --only are given; expected only one")
    executions = as_int(options.executions, "--executions", 0, _MAX_EXECUTIONS)
    check(not (replayed and (options.without or executions)), "--replay runs one problem; expected no other choice")
    selected = [family for family in options.only or families() if family not in options.without]
    check(selected, "--without leaves no operation; expected at least one")
    try:
        gpu = campaign.gpu_target(options.gpu)
    except dnn.DeviceError as error:
        raise dnn.DeviceError(f"nothing was checked, as this compares a GPU with the CPU, and {error}") from None
    report = Report(gpu.name, None if replayed else options.seed)
    if options.json:
        _check_writable(options.json)

    def plan(workers: Workers) -> Surveys:
        if replayed:
            return _selected([[survey.planned(gpu.planner(), replayed)]], options.impl)

        def surveyed(drawn: Sequence[Series]) -> Surveys:
            surveys = [workers.gather(survey.covering, gpu.planner, series) for series in drawn]
            return _selected([done.result() for done in surveys], options.impl)

        chosen = survey.at_least(executions, surveyed, all_series(options.seed, selected))
        expected = survey.implementations_on(gpu.planner(), selected)
        if options.impl:  # a tiling belongs to the operations in which it was found, and a whole implementation to all
            found = {execution.key for series in chosen for each in series for execution in each.executions}
            expected = [names for names in expected if names in found or names[1] == options.impl]
        report.expect(expected)
        return chosen

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the workers fill the cores as they are
        os.environ.setdefault(name, "1")
    try:
        campaign.Campaign(gpu, report, jobs, 0 if replayed else shrink_seconds).run(plan)
    finally:  # Ctrl-C keeps what was found
        if report.problems:
            print(report.table())
            if options.json:
                with writing_errors(options.json):
                    options.json.write_text(json.dumps(report.as_json(), indent=2) + "\n", encoding="utf-8")
    return 1 if report.failures or report.left_out else 0


def _selected(all_series: Surveys, impl: str | None) -> Surveys:
    if impl is None:
        return all_series
    chosen = [[each.only(impl) for each in series] for series in all_series]
    chosen = [[each for each in series if each.executions or each.error] for series in chosen]
    names = ", ".join(sorted({e.implementation for series in all_series for each in series for e in each.executions}))
    check(any(chosen), f"--impl is {show(impl)}, which runs none of this; expected {names} or a tiling of one")
    return chosen


def _check_writable(path: Path) -> None:
    """Refuse a bad path before the work, and leave no empty file."""
    is_new = not os.path.lexists(path)
    with writing_errors(path):
        path.open("a").close()
        if is_new:
            path.unlink()
