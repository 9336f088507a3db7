"""The time of `import primdesc` beyond NumPy and pydantic, each in a new process, and what it loads.

python -m benchmarks.import_time
"""

import os
import statistics
import subprocess
import sys
import tempfile

RUNS = 9
PROGRAM = """
import sys, time
import numpy
from pydantic import BaseModel, Field

start = time.perf_counter()
import primdesc
print(time.perf_counter() - start, *(name for name in ("ml_dtypes", "cupy", "cuda", "torch") if name in sys.modules))
if sys.platform == "linux" and "libcuda" in open("/proc/self/maps").read():
    print("libcuda")
"""


def main() -> None:
    """Print the median."""
    with tempfile.TemporaryDirectory() as folder:  # the first run compiles the bytecode, as an installer does
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", PROGRAM]
        _, *runs = (subprocess.check_output(command, env=environment, text=True).split() for _ in range(RUNS + 1))
    seconds, loaded = statistics.median(float(run[0]) for run in runs), ", ".join(runs[0][1:])
    print(f"import primdesc: {seconds:.3f} s; it loads {loaded or 'no ml_dtypes, CuPy, PyTorch or CUDA driver'}")


if __name__ == "__main__":
    main()
