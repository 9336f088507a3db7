"""Feeding a parser, and telling a refusal from a fault."""

import contextlib
import io
import logging
import os
import random
import signal
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from unittest import mock

import primdesc as dnn
from tests.fuzz.parsers import Parser

HANG_SECONDS = 5  # of this process's own CPU time, so that a busy machine fails nothing
_LONGEST_MESSAGE = 1500
_POOL_SIZE, _LARGEST_POOLED = 200, 4000


class Hang(BaseException):
    """The alarm for a hang, which no parser can catch."""


@dataclass
class Outcome:
    accepted: int = 0
    slowest_seconds: float = 0
    faults: dict[str, bytes] = field(default_factory=dict)  # the shortest input for each place that failed


def fuzz(parser: Parser, count: int, seed: int = 0) -> Outcome:
    """Try `count` mutants. Those that are accepted are mutated further, which leads far from the seeds."""
    rng, outcome, pool = random.Random(seed), Outcome(), []
    with _surroundings():
        for data in parser.seeds:
            assert _accepts(parser, data), data
        for _ in range(count):
            data = rng.choice(pool if pool and rng.random() < 0.5 else parser.seeds)
            for _ in range(rng.choice([1, 1, 1, 2, 3])):
                data = parser.mutate(rng, data, parser.seeds)
            start = time.process_time()
            try:
                if _accepts(parser, data):
                    outcome.accepted += 1
                    slot = rng.randrange(_POOL_SIZE)
                    pool[slot : slot + 1] = [data] * (len(data) <= _LARGEST_POOLED)
            except (Exception, Hang) as fault:
                frames = traceback.extract_tb(fault.__traceback__)
                ours = [frame for frame in frames if "/primdesc/" in frame.filename] or frames
                place = f"{type(fault).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
                outcome.faults[place] = min(outcome.faults.get(place, data), data, key=len)
            outcome.slowest_seconds = max(outcome.slowest_seconds, time.process_time() - start)
    return outcome


def _accepts(parser: Parser, data: bytes) -> bool:
    """A refusal must be one short line, as the command prints it. Anything else is raised again."""
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
            parser.read(data)
    except dnn.Error as refusal:
        if len(str(refusal).splitlines()) != 1 or len(str(refusal)) > _LONGEST_MESSAGE:
            raise
        return False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return True


@contextlib.contextmanager
def _surroundings() -> Iterator[None]:
    """Give an empty folder that is the cache too, no fsync, warnings as faults, and an alarm for hangs."""

    def hang(*_: object) -> None:
        raise Hang

    before = signal.signal(signal.SIGPROF, hang)
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            mock.patch.dict(os.environ, PRIMDESC_CACHE_DIR=folder, PRIMDESC_TUNING_FILE=""),
            mock.patch("os.fsync", lambda _: None),
            mock.patch.object(logging.getLogger("primdesc.core.tuning_file"), "disabled", True),
            warnings.catch_warnings(action="error"),
        ):
            yield
    finally:
        signal.signal(signal.SIGPROF, before)
