"""The words of a list, and of the files that it includes with `--batch=`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from primdesc.base import text
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show

MAX_DEPTH = 64
MAX_WORDS = 10_000_000
MAX_WORD_LENGTH = 2**16

# A comment, or a word as a shell quotes it. shlex alone would take quadratic time over a long one.
_WORD = re.compile(r"""#.*|(?:[^\s#"'\\]|\\.?|"(?:[^"\\]|\\.)*+"?|'[^']*+'?)++""")
_QUOTING = re.compile(r"""["'\\]""")
_LINE_END = re.compile(r"\r{0,2}\n|\r")  # two, where CRLF was converted to CRLF once more


@dataclass
class BatchFile:
    """Words and nested files, each with the number of its line. A file that is included twice is held once."""

    path: Path
    entries: list[tuple[int, str | BatchFile]] = field(default_factory=list)
    size: int = 0  # in words, with every nested file written out
    depth: int = 1

    def words(self) -> Iterator[tuple[str, str]]:
        """Yield each word in turn, with its file and line."""
        for number, entry in self.entries:
            yield from entry.words() if isinstance(entry, BatchFile) else [(entry, f"{self.path}:{number}")]


def load(path: Path) -> BatchFile:
    """Return the file, with all that it includes."""
    return _Loader().load(path)


class _Loader:
    def __init__(self) -> None:
        self._open: list[str] = []
        self._loaded: dict[str, BatchFile] = {}
        self._folders: dict[Path, None] = {}  # where nested files are looked for

    def load(self, path: Path) -> BatchFile:
        identity = os.path.realpath(path)
        check(identity not in self._open, f"{path} includes itself")
        known = self._loaded.get(identity)
        depth = len(self._open) + (known.depth if known else 1)
        check(depth <= MAX_DEPTH, f"{path} is nested {depth} files deep; expected at most {MAX_DEPTH}")
        if known:
            return known
        content = text.decoded(text.read_bytes(path), path, "replace")  # a comment may be in any encoding
        file = self._loaded[identity] = BatchFile(path)
        self._open.append(identity)
        self._folders[path.parent] = None
        for number, line in _joined_lines(content.replace("\ufeff", "")):  # `cat` leaves marks between files
            try:
                for word in _words(line):
                    self._add(file, number, word)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{path}:{number}: {error}") from None
        self._open.pop()
        return file

    def _add(self, file: BatchFile, number: int, word: str) -> None:
        nested = None
        if word.startswith("--batch="):
            name = word.removeprefix("--batch=")
            paths = (folder / name for folder in (file.path.parent, *self._folders, Path()))
            nested = self.load(next(filter(os.path.isfile, paths), file.path.parent / name))
            file.size, file.depth = file.size + nested.size, max(file.depth, nested.depth + 1)
        file.entries.append((number, nested or word))
        file.size += 1
        check(file.size <= MAX_WORDS, f"with its nested files it has {file.size} words; expected at most {MAX_WORDS}")


def _joined_lines(content: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its continuations, and the number of the first."""
    first, parts = 1, []
    for number, line in enumerate([*map(str.strip, _LINE_END.split(content)), ""], start=1):
        if line.endswith("\\") and "#" not in line:
            trimmed = line[:-1].rstrip()
            parts.append(trimmed if trimmed.endswith((",", "+", "=")) else line[:-1])  # a list of values goes on
        else:
            yield first, "".join([*parts, line])
            first, parts = number + 1, []


def _words(line: str) -> Iterator[str]:
    for word in _WORD.findall(line):
        if word.startswith("#"):
            break
        if len(word) > MAX_WORD_LENGTH:
            raise InvalidArgumentError(f"{show(word)} has {len(word)} characters; expected at most {MAX_WORD_LENGTH}")
        if "\ufffd" in word or "\0" in word:
            raise InvalidArgumentError(f"{show(word)} holds bytes that are not text; save the file as UTF-8")
        try:
            yield from filter(None, shlex.split(word)) if _QUOTING.search(word) else [word]
        except ValueError as error:
            raise InvalidArgumentError(f"{show(word)}: {str(error).lower()}") from None
