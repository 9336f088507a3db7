"""The `primdesc` command. Each subcommand is a module with `add_arguments(parser)` and `run(options)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

import primdesc as dnn
from primdesc.cli import bench, explain, info, reorder, run, verify

_COMMANDS = {"bench": bench, "explain": explain, "info": info, "reorder": reorder, "run": run, "verify": verify}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0 for success, 1 for a failure, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # it may not be able to encode the name of a file or a layer
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="primdesc", description="oneDNN's descriptors and primitives for Python.")
    parser.add_argument("--version", action="version", version=f"primdesc {dnn.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(argv)
    try:
        status = int(_COMMANDS[options.command].run(options))
        sys.stdout.flush()
    except (dnn.Error, MemoryError) as error:
        print(f"primdesc {options.command}: {error}", file=sys.stderr)
        return 2 if isinstance(error, dnn.InvalidArgumentError) else 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # as under `| head`
            print(f"primdesc {options.command}: {error}", file=sys.stderr)
        _flush_or_drop_output()
        return 1
    return status


def _flush_or_drop_output() -> None:
    """Flush the output or drop it: Python flushes once more at exit, and would report the same failure again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
