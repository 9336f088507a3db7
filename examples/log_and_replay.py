"""Log the primitives that a program runs, then time and check those very problems.

From a shell, for any program:

    PRIMDESC_VERBOSE=1 python program.py > run.log
    primdesc bench --log run.log --check
"""

import contextlib
import importlib
import tempfile
from pathlib import Path

import numpy as np

import primdesc as dnn
from primdesc import cli, functional


def program(engine: dnn.Engine) -> None:
    """Stands for yours."""
    xp = importlib.import_module("cupy") if engine.kind == "gpu" else np
    x, weight = xp.ones((2, 8, 20, 20), "float32"), xp.ones((8, 8, 3, 3), "float32")
    for _ in range(3):
        x = functional.conv(x, weight, padding=1, activation="relu")
    functional.softmax(functional.max_pool(x, 2), dim=1)


def main(engine: dnn.Engine) -> None:
    """Do both in this process."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.log")
        with log.open("w") as file, contextlib.redirect_stdout(file):
            level = dnn.set_verbose(1)
            program(engine)
            dnn.set_verbose(level)
        print(log.read_text())
        cli.main(["bench", "--log", str(log), "--check", "--no-peer", "--engine", engine.kind])


if __name__ == "__main__":
    main(dnn.Engine())
