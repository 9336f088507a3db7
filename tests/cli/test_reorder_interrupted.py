"""A full disk or a signal during `primdesc reorder` leaves the input and an earlier output whole."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from primdesc.base.disk import replacing
from primdesc.cli import main

resource = pytest.importorskip("resource")

# Sends itself the signal once a part of the result is written.
INTERRUPTED = """
import os, sys
from primdesc.cli import main, reorder

def interrupted(pieces, bar):
    for piece in pieces:
        yield piece[:5000]
        os.kill(os.getpid(), int(sys.argv[1]))
        yield piece[5000:]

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


def interrupted(name, arguments, disposition=signal.SIG_DFL):
    """Give the status of the command, which starts with that disposition of the signal."""
    number, environment = signal.Signals[name], {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    line = [sys.executable, "-c", INTERRUPTED, f"{number:d}", *arguments]
    prepare = None if name == "SIGKILL" else lambda: signal.signal(number, disposition)
    return subprocess.run(line, env=environment, preexec_fn=prepare, check=False).returncode


@pytest.mark.parametrize(("name", "output"), [("SIGINT", "out.npz"), ("SIGHUP", "out.npy"), ("SIGKILL", "in.npy")])
def test_a_signal(name, output):
    arguments, number = command(output), signal.Signals[name]
    before = files()
    assert interrupted(name, arguments) == (-number if name == "SIGKILL" else 128 + number)
    left = files()
    assert {name: left.pop(name) for name in before} == before
    assert [Path(name).suffix for name in left] == [".partial"] * (name == "SIGKILL")  # which allows no last act


def test_a_signal_that_is_ignored_stays_so():
    assert interrupted("SIGHUP", command("out.npy"), signal.SIG_IGN) == 0
    np.testing.assert_array_equal(np.load("out.npy"), np.load("in.npy").T)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGVTALRM", "SIGRTMIN"])
def test_every_terminating_signal_cleans_up_and_gets_its_default_back(name):
    number, before = getattr(signal, name, signal.SIGTERM), files()
    earlier = signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit) as leaving, replacing(Path("in.npy")):
            assert callable(signal.getsignal(number))  # or it would end the tests
            signal.raise_signal(number)
        assert (leaving.value.code, signal.getsignal(number), files()) == (128 + number, signal.SIG_DFL, before)
    finally:
        signal.signal(number, earlier)


def test_resizing_the_terminal_changes_nothing():
    with replacing(Path("out")) as file:
        signal.raise_signal(signal.SIGWINCH)
        file.write(b"whole")
    assert Path("out").read_bytes() == b"whole"
