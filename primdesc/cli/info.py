"""Show the engines, the versions and the kernel cache."""

import argparse
import platform
from collections.abc import Mapping
from importlib import metadata

import primdesc as dnn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing, as this command has no options."""


def run(options: argparse.Namespace) -> int:
    """Print a section for each topic. A GPU that is not usable is news, not a failure."""
    versions = {name: metadata.version(name) for name in ("numpy", "pydantic", "ml_dtypes")}
    _section(f"primdesc {dnn.__version__}", {"Python": platform.python_version(), **versions})
    _section("Engine cpu", dnn.Engine("cpu").info)
    for index in range(max(dnn.Engine.count("gpu"), 1)):
        try:
            _section(f"Engine gpu {index}", dnn.Engine("gpu", index).info)
        except dnn.DeviceError as error:
            print(f"Engine gpu\n  {error}")
    cache = dnn.kernel_cache_info()
    directory = f"{cache.directory} (PRIMDESC_CACHE_DIR sets it)"
    _section("Kernel cache", {"directory": directory, "kernels": f"{cache.entries}, {cache.nbytes / 1e6:.1f} MB"})
    return 0


def _section(title: str, facts: Mapping[str, str]) -> None:
    print(title)
    for key, value in facts.items():
        print(f"  {key:<12}  {value}")
