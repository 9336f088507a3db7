"""The built-in networks through our backend, beside `torch.compile`, in one run of a few minutes.

    python -m benchmarks.time_networks --out DIR [NETWORK[:BATCH]...] [--no-peer] [--kernels]

Each network and batch has a process. They compile side by side, tune on the GPU one at a time, and once all are ready
take turns to be timed. A compilation that would overrun `--seconds` is given up. DIR gets, as the results come:

    report.json   which `primdesc bench --merge DIR/report.json --plot FILE` prints and draws
    summary.txt   what is printed
    kernels.txt   with --kernels, each network's partitions with their times
    log.txt       how long each step took, and the traceback of each failure
"""

import argparse
import contextlib
import gc
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import statistics
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

import primdesc as dnn
from primdesc.base.tables import table_line
from primdesc.bench.networks.result import (
    CHANNELS_FIRST,
    DEFAULT,
    EAGER,
    GRAPHED,
    OURS,
    PEER,
    Contender,
    NetworkResult,
)
from primdesc.bench.networks.sizes import NETWORKS
from primdesc.bench.networks.sources import Source, torch_device
from primdesc.bench.networks.timing import time_networks
from primdesc.bench.report import Report

AT_BATCH_1 = [name for name, size in NETWORKS.items() if size.batch > 4 and not name.startswith("vit")]
TURN_SECONDS, KERNELS_SECONDS, START_SECONDS = 2, 2, 15  # set aside for each turn, each table, and benchmarks.networks
WARM_UP_SECONDS = 10  # between the end of compiling and the first turn
TINY_SIZES = {"unet3d": 32, "vae_decoder": 4, "vit_small_patch16_224": 224}  # of an image, which is otherwise 32

# By its heading, each ratio: the field, the contender above, and the one below.
RATIOS = {
    "peer/ours": ("time_us", PEER, OURS),
    "default/ours": ("time_us", DEFAULT, OURS),
    "nchw/ours": ("time_us", CHANNELS_FIRST, OURS),
    "clock: r-o/ours": ("clock_us", GRAPHED, OURS),
    "error/eager's": ("error", OURS, EAGER),
    "memory/peer's": ("peak_bytes", OURS, PEER),
}
FIGURES = {"ours us": ("time_us", OURS), "peer us": ("time_us", PEER), "our clock": ("clock_us", OURS)}
FORMATS = ["<26", *(f">{max(len(heading), 9)}" for heading in (*FIGURES, *RATIOS))]

log = logging.getLogger("primdesc.bench.time_networks")


class Job(NamedTuple):
    """A network at a batch size. 0 is its large batch."""

    name: str
    batch: int = 0

    def __str__(self) -> str:
        return self.name + f":{self.batch}" * bool(self.batch)

    def source(self, options: argparse.Namespace) -> Source:
        if not options.tiny:
            return Source(self.name, options.dt, self.batch)
        channels, *image = NETWORKS.get(self.name, NETWORKS["resnet50"]).shape
        dims = self.batch or 2, channels, *[TINY_SIZES.get(self.name, 32)] * len(image)
        return Source(self.name, options.dt, shapes={"": dims})

    def contenders(self, options: argparse.Namespace) -> list[str]:
        """Return those that are timed, the most wanted first."""
        others = [GRAPHED] * options.peer if self.batch == 1 else [DEFAULT, CHANNELS_FIRST] * options.variants
        return [OURS, *[PEER] * options.peer, *others, *[EAGER] * options.peer]


class OutOfTime(BaseException):
    """The time for compiling is over. No compiler catches this, as it would an `Exception`."""


@contextlib.contextmanager
def until(deadline: float) -> Iterator[None]:
    """Raise `OutOfTime` in the block once the deadline has passed."""

    def expire(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 1e-3), 2)  # again, should a finalizer swallow it
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def work(job: Job, options: argparse.Namespace, cores: list[int], deadline: float, parent: Any) -> None:
    """Prepare one job, say so, wait for its turn, and send its results: the contenders, and then with the kernels."""
    output = os.open(options.out / "log.txt", os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1), os.dup2(output, 2)
    logging.basicConfig(format=f"%(relativeCreated)6d ms {job}: %(message)s")
    logging.getLogger("primdesc.bench").setLevel(logging.INFO)
    os.sched_setaffinity(0, cores)  # or each process would start a compiler for every core
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), str(max(len(cores) // 2, 1))))
    from primdesc.bench.networks.contest import Contest

    engine, source, names = dnn.Engine(options.engine), job.source(options), job.contenders(options)
    model, x = source.model(torch_device(engine))
    contest = Contest(engine, model, x, tunes=options.peer, strict=True)
    card, cold = filelock.FileLock(options.out / "card.lock"), []
    log.info("built")

    def warm_up(timeout: float) -> None:
        """Warm up what is compiled, unless another process is tuning for longer than this."""
        with contextlib.suppress(filelock.Timeout), card.acquire(timeout) if options.peer else contextlib.nullcontext():
            while cold:
                contest.warm_up(cold[0])
                log.info("warmed up %s", cold.pop(0))

    for name in dict.fromkeys([EAGER, *names]):
        try:
            with until(deadline):
                contest.compile(name)
            cold.append(name)
            log.info("compiled %s", name)
        except OutOfTime:
            contest.fail(name, "it was not compiled in time")
        gc.freeze()  # or each later collection would walk all that the compilers keep
        if name != EAGER:  # by then, no process is still running the model in f32
            warm_up(0)
    warm_up(-1)
    loaded = None
    if options.kernels:
        with failures_logged(), until(deadline + WARM_UP_SECONDS):
            loaded = source.from_model(model, x, engine)
    parent.send(contest.versions)

    os.sched_setaffinity(0, parent.recv())
    contest.measure(*names)
    result = NetworkResult(name=source.title_for(x), contenders=contest.results)
    parent.send(result)
    log.info("timed")
    if loaded:
        with failures_logged():
            parent.send(time_networks(loaded).model_copy(update={"contenders": result.contenders}))
        log.info("timed the kernels")
    parent.send(None)
    parent.poll(None)  # ending would disturb the GPU during the next turn


@contextlib.contextmanager
def failures_logged() -> Iterator[None]:
    """Log a failure of the block, and go on."""
    try:
        yield
    except (Exception, OutOfTime):
        log.exception("the kernels are not timed")


class Record:
    """The results so far, which are on the disk at every moment."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.results, self.system = folder, dict[Job, NetworkResult](), {"primdesc": dnn.__version__}
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("summary.txt", "log.txt"):
            (folder / name).write_text("")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with (self.folder / "summary.txt").open("a") as file:
            print(text, file=file)

    def add(self, job: Job, result: NetworkResult) -> None:
        if job not in self.results:
            figures = (field_of(result, *each) for each in FIGURES.values())
            cells = [*(cell(each, ",.1f") for each in figures), *(cell(ratio_of(result, each)) for each in RATIOS)]
            self.say(table_line([job, *cells], FORMATS) + "  WRONG" * result.is_wrong)
            for name, each in result.contenders.items():
                if each.failure:
                    self.say(f"    FAILED {name}: {each.failure[:200]}")
        self.results[job] = result
        results = list(self.results.values())
        Report(system=self.system, rates=[], results=[], networks=results).save(self.folder / "report.json")
        if result.partitions:
            tables = (f"# {each.name}\n\n{each}\n" for each in results if each.partitions)
            (self.folder / "kernels.txt").write_text("\n".join(tables))

    def summarise(self) -> None:
        groups = {
            "convolutional": lambda job: not job.batch and not job.name.startswith("vit"),
            "batch 1": lambda job: job.batch == 1,
        }
        for title, belongs in groups.items():
            results = [result for job, result in self.results.items() if belongs(job)]
            columns = [[ratio for each in results if (ratio := ratio_of(each, heading))] for heading in RATIOS]
            for word, summary in {"geomean": statistics.geometric_mean, "least": min, "most": max}.items():
                cells = [cell(summary(ratios) if ratios else None) for ratios in columns]
                if any(columns):
                    self.say(table_line([f"{title}: {word}", *[""] * len(FIGURES), *cells], FORMATS))


def field_of(result: NetworkResult, field: str, name: str) -> float | None:
    return getattr(result.contenders.get(name), field, None)


def ratio_of(result: NetworkResult, heading: str) -> float | None:
    field, *names = RATIOS[heading]
    above, below = (field_of(result, field, name) for name in names)
    return above / below if above and below else None


def cell(number: float | None, form: str = ".2f") -> str:
    return "-" if number is None else format(number, form)


def run(jobs: list[Job], options: argparse.Namespace, record: Record, end: float) -> None:
    """Start a process for each job, and give them their turns. What is left at the time `end` is stopped."""
    turns = len(jobs) * (TURN_SECONDS + KERNELS_SECONDS * options.kernels)
    cores, context = sorted(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # about the locks of the processes that are stopped
    deadline = end - turns - WARM_UP_SECONDS
    share, processes = max(2 * min(len(cores), 16) // len(jobs), 2), {}
    for number, job in enumerate(jobs):
        own = list({cores[(number * len(cores) // len(jobs) + step) % len(cores)] for step in range(share)})
        ours, theirs = context.Pipe()
        processes[ours] = job, context.Process(target=work, args=(job, options, own, deadline, theirs))
        processes[ours][1].start()
        theirs.close()

    def received(pipe: Any) -> Any:
        """Return a process's next message, or None once it has ended or the time is over."""
        with contextlib.suppress(EOFError, OSError):
            return pipe.recv() if pipe.poll(max(end - time.time(), 0)) else None
        return None

    try:
        waiting = list(processes)
        while waiting and time.time() < end:
            for pipe in waiting:  # until all are ready, or the time for that is over
                pipe.poll(max(end - turns - time.time(), 0))
            ready = multiprocessing.connection.wait(waiting, max(end - time.time(), 0))
            for pipe in filter(ready.__contains__, list(waiting)):
                waiting.remove(pipe)
                if versions := received(pipe):
                    record.system |= versions
                    if not all(each.poll() for each in waiting):
                        record.say("The next is timed while others are still at work, which may slow it.")
                    with filelock.FileLock(options.out / "card.lock", max(end - time.time(), 0)):
                        pipe.send(cores)
                        while result := received(pipe):
                            record.add(processes[pipe][0], result)
    finally:
        for job, process in processes.values():
            if job not in record.results:
                cause = "it ran out of time" if process.is_alive() else f"it ended with status {process.exitcode}"
                failure = Contender(failure=f"{cause}; see log.txt")
                record.add(job, NetworkResult(name=str(job), contenders={OURS: failure}))
            process.kill()
        for _, process in processes.values():
            process.join()


def job_of(text: str) -> Job:
    name, _, batch = text.partition(":")
    return Job(name, int(batch or 0))


def main() -> None:
    """Run all jobs, and then benchmarks.networks."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("jobs", nargs="*", type=job_of, metavar="NETWORK[:BATCH]", help="any of timm's; default: the whole table")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--no-peer", dest="peer", action="store_false", help="time only our backend")
    add("--frozen-only", dest="variants", action="store_false", help="leave out default options and channels first")
    add("--kernels", action="store_true", help="also time each network kernel by kernel")
    add("--no-start", dest="start", action="store_false", help="leave out the times to a first result, and the host's")
    add("--seconds", type=float, default=235, help="the time for the whole run (default: 235)")
    add("--engine", choices=["cpu", "gpu"], help="default: the GPU where one is usable")
    add("--dt", choices=["f16", "bf16", "f32"], help="default: f16 on a GPU, f32 on the CPU")
    add("--tiny", action="store_true", help="use tiny inputs, to try the script on a CPU")
    options = parser.parse_args()
    start, engine, record = time.time(), dnn.Engine(options.engine), Record(options.out)
    options.dt = options.dt or ("f16" if engine.kind == "gpu" else "f32")
    jobs = list(dict.fromkeys(options.jobs)) or [*map(Job, NETWORKS), *(Job(name, 1) for name in AT_BATCH_1)]
    record.system |= engine.info
    record.say(f"{engine.info['name']}, {options.dt}. The peer is torch.compile, and r-o its mode reduce-overhead.")
    record.say(table_line(["", *FIGURES, *RATIOS], FORMATS))
    with contextlib.suppress(filelock.Timeout):
        run(jobs, options, record, start + options.seconds - START_SECONDS * options.start)
    record.summarise()
    if options.start:
        try:
            from benchmarks.networks import measured  # the example's imports may be missing

            for line in measured(options.engine, *(1, 32) * options.tiny):
                record.say(line)
        except Exception:
            record.say(traceback.format_exc())
    record.say(f"{', '.join(f'{key} {value}' for key, value in record.system.items())}; {time.time() - start:.0f} s")


if __name__ == "__main__":
    main()
