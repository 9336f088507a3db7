"""Files that are slow to make, which all the processes of one run of the tests share."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

_VARIABLE = "PRIMDESC_TEST_BUILDS"


def folder():
    """The first process to ask makes it, and removes it at exit, so nothing stale is ever read. Children inherit it."""
    if _VARIABLE not in os.environ:
        os.environ[_VARIABLE] = tempfile.mkdtemp(prefix="primdesc-builds-")
        atexit.register(shutil.rmtree, os.environ[_VARIABLE], ignore_errors=True)
    return Path(os.environ[_VARIABLE])


def made_once(path, write):
    """Return `path`. Unless some process has made that file already, `write(draft)` gives it its content."""
    path.parent.mkdir(exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            draft = path.with_name(f"draft-{path.name}")
            write(draft)
            draft.replace(path)
    return path
