"""Whether this process can use CUDA, which does not survive a fork."""

from primdesc.base.errors import DeviceError

is_forked = False  # whether this process was forked after CUDA had started


def check_process() -> None:
    """Refuse to go on in a forked child, where CUDA fails with errors that do not say why."""
    if is_forked:
        raise DeviceError(
            "the GPU cannot be used in a process that was forked after CUDA had started; "
            "use the 'spawn' start method, as in multiprocessing.get_context('spawn')"
        )


def note_fork() -> None:
    global is_forked
    is_forked = True
