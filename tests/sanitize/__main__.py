"""Run compute-sanitizer's four tools over every kernel. The status is 1 for any report."""

import argparse
import collections
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import primdesc as dnn
from primdesc.cuda.jit.precompile import precompile
from primdesc.verify.campaign import gpu_target
from primdesc.verify.series import all_series, families
from primdesc.verify.workers import Workers
from tests.sanitize import allowances
from tests.sanitize.picks import never_launched, picks_of

TOOLS = {
    "racecheck": [],  # the slowest, so the first
    "memcheck": ["--padding=256", "--destroy-on-device-error=kernel", *allowances.MEMCHECK_OPTIONS],
    "initcheck": [],
    "synccheck": ["--num-cuda-barriers=128"],  # a block has two for each of up to 32 stages, and one for each warp
}
_SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d+) ")
_PATIENCE_SECONDS = 600


def find_sanitizer():
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    return found or sys.exit(f"compute-sanitizer is not on PATH, nor in {toolkit}; it comes with the CUDA toolkit")


def verdict(status, log, is_canary):
    """Return what is wrong with a run, or None. A canary is a planted fault, which shows that the tool is at work."""
    counts = _SUMMARY.findall(log)
    if not counts:
        return f"it ended with status {status} and no summary"
    reports = max(map(int, counts))
    if is_canary:
        return None if reports and re.search(r"\b(at|in) .*canary", log) else "it did not report the planted fault"
    return f"{reports} reports" if reports else f"it ended with status {status}" if status else None


def sanitize(sanitizer, tool, what, log):
    """Run one tool on one file of picks, or on the canary. Print the outcome, and return whether it is good."""
    command = [sanitizer, f"--tool={tool}", "--error-exitcode=1", "--show-backtrace=device", *TOOLS[tool]]
    command += ["--print-limit=1000", "--max-connections=256"]
    command += [sys.executable, "-m", "tests.sanitize.launch", str(what), tool]
    start = time.perf_counter()
    with log.open("w") as output:
        try:
            status = subprocess.run(command, stdout=output, stderr=output, timeout=_PATIENCE_SECONDS).returncode
            fault = verdict(status, log.read_text(errors="replace"), what == "canary")
        except subprocess.TimeoutExpired:
            fault = f"it did not end in {_PATIENCE_SECONDS} s"
    outcome = f"FAILED: {fault}; see {log}" if fault else "reports its planted fault" if what == "canary" else "clean"
    sys.stdout.write(f"{tool:<10} {Path(what).name:<14} {time.perf_counter() - start:4.0f} s  {outcome}\n")
    sys.stdout.flush()
    return fault is None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.sanitize", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of `primdesc verify` (default: 0)")
    parser.add_argument("--only", nargs="+", choices=families(), metavar="OPERATION", help="these operations alone")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 16), help="processes at a time")
    parser.add_argument("--logs", type=Path, default=Path("build/sanitize"), help="default: build/sanitize")
    options = parser.parse_args()
    try:
        target = gpu_target(0)
    except dnn.DeviceError as error:
        sys.exit(f"nothing was checked, as {error}")
    sanitizer = find_sanitizer()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

    with Workers(options.jobs, _PATIENCE_SECONDS) as workers:
        chosen = all_series(options.seed, options.only)
        surveys = [workers.gather(picks_of, target.planner, series) for series in chosen]
        picks = [pick for done in surveys for pick in done.result()]
    kernels = {kernel: None for pick in picks for kernel in pick.execution.loads}
    missed = [] if options.only else never_launched(picks)
    print(f"{len(picks)} executions of {len(kernels)} kernels on {target.name}", flush=True)
    precompile(kernels, target.planner().backend.device.arch)

    by_family = collections.defaultdict(list)
    for pick in picks:
        by_family[pick.family].append(pick)
    options.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        for family, its_picks in by_family.items():
            Path(folder, family).write_bytes(pickle.dumps(its_picks))
        runs = [
            pool.submit(sanitize, sanitizer, tool, what, options.logs / f"{tool}-{Path(what).name}.log")
            for tool in TOOLS
            for what in ("canary", *(Path(folder, family) for family in by_family))
        ]
        failed = sum(not run.result() for run in runs)
    if missed:
        print(f"FAILED: no problem of this seed launches {', '.join(missed)} on this GPU")
    print(f"{failed} of {len(runs)} runs FAILED" if failed else f"all {len(runs)} runs passed")
    return 1 if failed or missed else 0


if __name__ == "__main__":
    sys.exit(main())
