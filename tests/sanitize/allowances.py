"""All that the sanitizer is kept from reporting, and why. No kernel is left out of any tool."""

# `cuda.bindings` asks the driver for functions of later releases, and expects the errors. Any failure of a call that
# we make is an exception, and fails the run.
MEMCHECK_OPTIONS = ["--report-api-errors=no"]

PIECE_BYTES = 16
_READ_IN_PIECES = {  # by kernel, the members of its params
    "pooling/tiles.cu": ("input", "workspace"),
    "pooling/whole.cu": ("src",),
}


def read_in_pieces(plan):
    """Return the arguments that are allocated and filled to whole, aligned pieces of 16 bytes.

    These kernels read a piece whole if they need any of it, and ignore the rest. The piece lies in one page, so the
    read cannot fault, and clipping it would cost instructions in every copy. A read of one byte more is reported.
    """
    members = (member for launch in plan.launches for member in launch.params.values())
    staged = {member.argument for member in members if member.argument and "Reach::staged" in member.ctype}  # by a map
    return staged | {
        launch.params[member].argument
        for launch in plan.launches
        for member in _READ_IN_PIECES.get(launch.path, ())
        if member in launch.params and not (member == "workspace" and not launch.config["backward"])
    }


def written_unseen(plan):
    """Return the arguments that are filled beforehand, because initcheck does not see what TMA stores.

    `primdesc verify` shows that they are written: it starts them as NaN.
    """
    return {member.argument for launch in plan.launches for member in launch.params.values() if member.tensor_map}
