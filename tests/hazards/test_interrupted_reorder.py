"""A full disk or a signal during `primdesc reorder` leaves the input and an earlier output whole."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from primdesc.cli import main

resource = pytest.importorskip("resource")

# Sends itself the signal once a part of the result is written.
INTERRUPTED = """
import os, sys
from primdesc.cli import main, reorder

def interrupted(pieces, bar):
    yield next(iter(pieces))[:5000]
    os.kill(os.getpid(), int(sys.argv[1]))

reorder._counting = interrupted
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.arange(10_000, dtype=np.float32).reshape(100, 100))


def command(output):
    if output != "in.npy":
        Path(output).write_bytes(b"an earlier output")
    return ["reorder", "in.npy", output, "--from=ab", "--to=ba"]


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("room", [0, 20_000, 40_050], ids="{} bytes".format)
@pytest.mark.parametrize("output", ["out.npy", "out.npz", "out.safetensors", "in.npy"])
def test_a_full_disk(capsys, output, room):
    arguments, limits = command(output), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = files()
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = main(arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, capsys.readouterr().err) == (1, f"primdesc reorder: cannot write {output}: File too large\n")
    assert files() == before


@pytest.mark.parametrize(("name", "output"), [("SIGINT", "out.npz"), ("SIGTERM", "out.npy"), ("SIGKILL", "in.npy")])
def test_a_signal(name, output):
    arguments, number = command(output), signal.Signals[name]
    before, environment = files(), {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}

    done = subprocess.run([sys.executable, "-c", INTERRUPTED, f"{number:d}", *arguments], env=environment, check=False)

    assert done.returncode == (-number if name == "SIGKILL" else 128 + number)
    left = files()
    assert {name: left.pop(name) for name in before} == before
    assert [Path(name).suffix for name in left] == [".partial"] * (name == "SIGKILL")  # which allows no last act
