"""The JSON file of tuned winners. Unlike the kernel cache it holds hours of work, so it is never discarded.

Readers take no lock, because the file is only ever replaced whole. Writers take turns through a lock file beside it.
A key whose text changes orphans the winners stored under it, so each is spelled out here and none is left to `repr`.
"""

import contextlib
import functools
import json
import logging
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, StrictStr, ValidationError

from primdesc.base.disk import decoded, read_bytes, replacing
from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import joined, show
from primdesc.cuda.jit import cache
from primdesc.ir.backend import Backend
from primdesc.ir.expression import Expression
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor

FORMAT, VERSION = "primdesc tuning", 1

_log = logging.getLogger(__name__)


class _Winner(BaseModel):
    variant: StrictStr


class _Version1(BaseModel):
    """The fields that must be there, in the order in which their faults are reported. Any others are kept."""

    format: Literal["primdesc tuning"]
    version: Literal[1]
    devices: dict[str, dict[str, _Winner]]  # by `device_key`, then by `problem_key`


def path() -> Path:
    """Return `PRIMDESC_TUNING_FILE`, or `tuning.json` in the folder of the kernel cache."""
    return Path(_spelled_path())


def _spelled_path() -> str:
    """Return `path()` as text. Every descriptor looks for the file, and making a `Path` takes longer than that."""
    get = os.environ.get
    return get("PRIMDESC_TUNING_FILE") or _in_cache(get("PRIMDESC_CACHE_DIR"), get("XDG_CACHE_HOME"), get("HOME"))


@functools.lru_cache(maxsize=1)
def _in_cache(*_variables: str | None) -> str:
    """Return the default path, which stays the same while the variables that place the kernel cache do."""
    return os.path.join(cache.directory(), "tuning.json")


def winner(backend: Backend, problem: Problem) -> str | None:
    """Return the stored variant, if any. It costs one `stat` unless the file has changed, and never fails."""
    try:
        status = os.stat(_spelled_path())
    except OSError:
        return None
    devices = _usable_devices(path(), (status.st_ino, status.st_mtime_ns, status.st_size))
    entries = devices.get(device_key(backend.info))
    entry = entries.get(problem_key(problem)) if entries else None
    return str(entry["variant"]) if entry else None


def check_usable() -> None:
    """Refuse, before any time is spent, a file to which `store` could add nothing."""
    with _locked() as file:
        _read(file)


def store(backend: Backend, problem: Problem, variant: str, microseconds: float) -> None:
    """Add or replace one winner, and keep all else, whichever process wrote it."""
    with _locked() as file:
        content = _read(file)
        entries = content["devices"].setdefault(device_key(backend.info), {})
        entries[problem_key(problem)] = {"variant": variant, "microseconds": round(microseconds, 2)}
        with replacing(file, catches_signals=False) as new:
            new.write(json.dumps(content, indent=2).encode() + b"\n")
    _usable_devices.cache_clear()


@functools.lru_cache(maxsize=1)
def _usable_devices(file: Path, stamp: object) -> Mapping[str, Mapping[str, Any]]:
    try:
        return dict(_read(file)["devices"])
    except (InvalidArgumentError, OSError) as error:
        _log.warning("No tuned kernels are used: %s", error)
        return {}


def _read(file: Path) -> dict[str, Any]:
    """Return the checked content. A file that is missing or blank has no entries."""
    raw = read_bytes(file) if _exists(file) else b""
    if not decoded(raw, file, "replace").strip():
        return {"format": FORMAT, "version": VERSION, "devices": {}}
    try:
        content: dict[str, Any] = json.loads(raw)
        _Version1.model_validate(content)
    except ValidationError as failure:
        first = failure.errors()[0]
        if first["loc"] in ((), ("format",)):
            raise _unusable(file, f'holds something else: it lacks "format": "{FORMAT}"') from None
        if first["loc"] == ("version",):
            raise _unusable(file, f"has version {show(content.get('version'))}, and only {VERSION} is read") from None
        raise _unusable(file, f"is damaged at {show(first['loc'])}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise _unusable(file, f"is not valid JSON ({error})") from None
    return content


def _exists(file: Path) -> bool:
    try:
        mode = file.stat().st_mode
    except FileNotFoundError:
        return False
    if not stat.S_ISREG(mode):
        raise _unusable(file, "is not a regular file")
    return True


@contextlib.contextmanager
def _locked() -> Iterator[Path]:
    """Lock the file behind any links, and yield its path. The system drops the lock if its process dies."""
    from filelock import FileLock  # slow to import, and only tuning needs it

    file = Path(os.path.realpath(path()))
    try:
        if _exists(file) and not os.access(file, os.W_OK):
            raise _unusable(file, "is read-only")
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock"):
            yield file
    except OSError as error:
        raise _unusable(file, f"cannot be updated ({error.strerror})") from None


def _unusable(file: Path, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the tuning file {file} {cause}. It is left as it is; move it away, or set PRIMDESC_TUNING_FILE to another"
    )


def device_key(info: Mapping[str, str]) -> str:
    """Return the device's name, and its number of SMs, which tells the slices of one card apart."""
    return f"{info['name']}, {info['SMs']} SMs" if "SMs" in info else info["name"]


def problem_key(problem: Problem) -> str:
    """Write all that a kernel's speed may depend on. The numbers in post-ops are left out."""
    head, tensors = problem.tuning_key
    return "; ".join([head, *(_tensor(tensor) for tensor in tensors if tensor), *_operations(problem.expression)])


def _tensor(tensor: Tensor) -> str:
    blocks = "".join(f" block={block.axis}:{block.size}:{block.stride}" for block in tensor.blocks)
    return f"{tensor.name} {tensor.dtype} {joined(tensor.dims, 'x')} strides={joined(tensor.strides)}{blocks}"


def _operations(expression: Expression) -> Iterator[str]:
    """Name each operation with the tensors that it loads or stores, and with any values that are not the last one."""
    loads = {number: node.tensor for number, node in enumerate(expression.nodes, start=1) if node.op == "load"}
    last = 0
    for number, node in enumerate(expression.nodes, start=1):
        if number not in loads:
            tensors = (tensor for tensor in (*map(loads.get, node.arguments), node.tensor) if tensor)
            values = tuple(value for value in node.arguments if value not in loads)
            yield " ".join([node.op, *map(_tensor, tensors), *[f"of={joined(values)}"] * (values != (last,))])
            last = number
