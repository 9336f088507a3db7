"""A whole run. Every core plans and compiles, and a few processes execute each series as its kernels become ready."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from tqdm import tqdm

import primdesc as dnn
from primdesc.cases.draw import Recipe
from primdesc.cuda.plan.plan import Kernel
from primdesc.engine.planning import planning_engine
from primdesc.verify.arena import faults
from primdesc.verify.report import Failure, Report
from primdesc.verify.series import case_of, shrink
from primdesc.verify.survey import Planned, planned
from primdesc.verify.workers import WorkerFailed, Workers

_MAX_EXECUTORS = 5  # each has a CUDA context, of some hundreds of megabytes
_PATIENCE_SECONDS = 120  # for one answer, which may have to compile
_MAX_SHRUNK = 4


class Target(NamedTuple):
    """A device under test. Only `engine` may start CUDA, which takes device memory in each process."""

    name: str
    engine: Callable[[], dnn.Engine]
    planner: Callable[[], dnn.Engine]  # has the same plans
    compile: Callable[[Kernel], object]  # into a cache that `engine` reads


def gpu_target(index: int) -> Target:
    """Return the target of a GPU, or raise `DeviceError` where that is not usable."""
    engine = dnn.Engine("gpu", index)
    from primdesc.cuda.jit.compiler import cubin_of  # NVRTC is there only with a GPU

    device: Any = engine.backend.device
    return Target(
        f"{engine.info['name']} ({engine.info['architecture']})",
        functools.partial(dnn.Engine, "gpu", index),
        functools.partial(planning_engine, device),
        functools.partial(cubin_of, arch=device.arch),
    )


class Campaign:
    """A run on a target. Each implementation's first failure is printed at once, and again when it is shrunk."""

    def __init__(self, target: Target, report: Report, cores: int, shrink_seconds: float) -> None:
        self._target, self._report, self._cores, self._shrink_seconds = target, report, cores, shrink_seconds
        self._firsts: dict[tuple[str, str, str], int] = {}  # of each kind of failure, its index in the report
        self._lock = threading.Lock()

    def run(self, plan: Callable[[Workers], Sequence[Sequence[Planned]]]) -> None:
        """Fill in the report. `plan` gives the series, and may use the workers to do so."""
        start = time.perf_counter()
        try:
            with (
                Workers(min(self._cores, _MAX_EXECUTORS), _PATIENCE_SECONDS) as self._executors,
                Workers(self._cores, _PATIENCE_SECONDS) as builders,
            ):
                self._run(plan(builders), builders)
            self._report.is_complete = True
        finally:
            self._report.seconds = time.perf_counter() - start

    def _run(self, all_series: Sequence[Sequence[Planned]], builders: Workers) -> None:
        problems = [each for series in all_series for each in series]
        kernels = dict.fromkeys(kernel for each in problems for kernel in each.kernels)
        builds = {kernel: builders.gather(_compile, self._target, kernel) for kernel in kernels}
        self._report.problems, self._report.kernels = len(problems), len(builds)
        total = sum(len(each.executions) for each in problems)
        print(f"{total} executions on {self._target.name} need {len(builds)} kernels", file=sys.stderr)

        bar = functools.partial(tqdm, unit="", leave=False, disable=None)  # only on a terminal
        with bar(desc="kernels", total=len(builds)) as compiled, bar(desc="executions", total=total) as self._progress:
            for build in builds.values():
                build.add_done_callback(lambda _: compiled.update())
            for done in [self._executors.submit(self._run_series, series, builds) for series in all_series]:
                done.result()
        for done in [self._executors.submit(self._shrink, i) for i in list(self._firsts.values())[:_MAX_SHRUNK]]:
            done.result()

    def _run_series(self, series: Sequence[Planned], builds: dict[Kernel, Future[Any]]) -> None:
        crashed: set[str] = set()  # a crash costs a new process, so an implementation gets one in a series
        for each in series:
            for kernel in each.kernels:
                builds[kernel].exception()  # only waits: a failure to compile comes again, and is reported, on use
            if each.error:
                self._fail(Failure(each.recipe, None, each.error), "")
            left = {execution.variant: execution for execution in each.executions}
            while variants := [name for name, execution in left.items() if execution.implementation not in crashed]:
                for variant, fault, is_crash in self._outcomes(each.recipe, variants):
                    execution = left.pop(variant)
                    with self._lock:
                        self._report.count(execution, fault)
                    if fault:
                        self._fail(Failure(each.recipe, variant, fault), execution.implementation)
                    if is_crash:
                        crashed.add(execution.implementation)
            with self._lock:
                for execution in left.values():
                    self._report.rows[execution.key].not_run += 1
                self._progress.update(len(each.executions))

    def _outcomes(self, recipe: Recipe, variants: Sequence[str]) -> list[tuple[str, str | None, bool]]:
        """Return (variant, fault, whether it was a crash) for each of them, up to the first crash."""
        outcomes: list[tuple[str, str | None, bool]] = []
        try:
            for fault in self._executors.results(faults, self._target.engine, case_of(recipe), variants):
                outcomes.append((variants[len(outcomes)], fault, False))
        except WorkerFailed as crash:
            outcomes.append((variants[min(len(outcomes), len(variants) - 1)], str(crash), True))
        return outcomes

    def _fail(self, failure: Failure, implementation: str) -> None:
        with self._lock:
            kind = failure.recipe.primitive, failure.recipe.direction, implementation
            if kind not in self._firsts:
                self._firsts[kind] = len(self._report.failures)
                _say(str(failure))
            self._report.failures.append(failure)

    def _shrink(self, index: int) -> None:
        recipe, variant, fault = self._report.failures[index]

        def fault_of(candidate: Recipe) -> str | None:
            found = planned(self._target.planner(), candidate)
            if variant is None:
                return found.error
            has_it = any(execution.variant == variant for execution in found.executions)
            return self._outcomes(candidate, [variant])[0][1] if has_it else None

        smallest, its_fault = shrink(recipe, fault, fault_of, self._shrink_seconds)
        if smallest != recipe:
            self._report.failures[index] = Failure(smallest, variant, its_fault)
            _say(f"Shrunk: {self._report.failures[index]}")


def _compile(target: Target, kernel: Kernel) -> Iterator[None]:
    target.compile(kernel)
    yield


def _say(text: str) -> None:
    tqdm.write(text)
    sys.stdout.flush()
