"""Verbose logs, oneDNN's and ours. Each line becomes benchdnn's options and problem, or is counted as skipped."""

import collections
import contextlib
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import webencodings

from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check, check_implemented
from primdesc.bench.jobs import AS_WRITTEN, DRIVER, Batch, Skip
from primdesc.cases.options import LoggedTensor, Options
from primdesc.ops.registry import operations

MAX_LINE = 2**16

# Launchers put a prefix before a line. The version, a timestamp and the component are optional. oneDNN's numbers
# have a decimal comma where the program's locale has one.
_START = re.compile(r"(?:onednn|dnnl|mkldnn|primdesc)_verbose,")
_LINE = re.compile(_START.pattern + r"(?:v[0-9]+,)?(?:[0-9.]+,){0,2}(?:primitive,)?(.*)")
_TIME = re.compile(r"[0-9]+([.,][0-9]*)?(e[-+]?[0-9]+)?")
# src:f32:a:blocked:abcd::f0, or in older logs src_f32:a:blocked:abcd:f0.
_TENSOR = re.compile(
    r"(?P<name>[a-z_]+?[0-9]*)[:_](?P<dtype>undef|b?f[0-9]\w*|[su][0-9]+|e8m0|bool):(?P<flags>\w*):(?P<kind>\w*):(?P<tag>\w*):"
    r"(?:(?P<strides>[0-9x]*):)?(?P<extra>.*)"
)
_DIRECTIONS = {
    "forward_training": "FWD_D",
    "forward_inference": "FWD_I",
    "backward_data": "BWD_D",
    "backward": "BWD_D",
    "backward_weights": "BWD_W",
    "undef": "FWD_I",
}
_EXECUTION = "an execution"
_CREATION = "a creation, not an execution"
_NOT_VERBOSE = "not a verbose line"
_SNIFFED_PIECES = 32  # of MAX_LINE bytes


@dataclass
class _Lines:
    """The lines of a log that say the same."""

    where: str  # the file and the line of the first
    text: str
    count: int = 0
    milliseconds: list[float] = field(default_factory=list)


def is_log(path: Path) -> bool:
    """Return whether the file has a verbose line near its start, outside a list's comments."""
    with contextlib.suppress(OSError):
        start = "".join(itertools.islice(_text_pieces(path), _SNIFFED_PIECES))
        return any(_LINE.search(line.partition("#")[0]) for line in start.splitlines())
    return False


def read_log(path: Path) -> Batch:
    """Return a job for each distinct execution, or in a log with none for each creation. `-` is standard input."""
    try:
        groups = _grouped(path)
    except OSError as error:
        raise InvalidArgumentError(f"{path}: {error.strerror}") from None
    check(
        groups.keys() - {_NOT_VERBOSE},
        f"{path}: it holds no line that starts with onednn_verbose or primdesc_verbose; expected the output of a "
        "program under ONEDNN_VERBOSE=1 or PRIMDESC_VERBOSE=1",
    )
    batch, replayed = Batch(is_mixed=True), groups.pop(_EXECUTION, None) or groups.pop(_CREATION, {})
    for reason, group in groups.items():
        first, count = next(iter(group.values())), sum(lines.count for lines in group.values())
        batch.skipped.append(Skip(first.where, first.text, reason, count))
    for fields, lines in replayed.items():
        _add(batch, fields, lines)
    return batch


def _text_pieces(path: Path) -> Iterator[str]:
    """Yield the text of a file or a pipe. A program's own output lies between the lines, in any encoding."""
    with open(0 if str(path) == "-" else path, "rb", closefd=str(path) != "-") as file:
        pieces, _ = webencodings.iter_decode(iter(lambda: file.read(MAX_LINE), b""), "utf-8", "replace")
        yield from map(io.IncrementalNewlineDecoder(None, translate=True).decode, pieces)


def _lines(path: Path) -> Iterator[str]:
    """Yield each line, or the end of a very long one: a verbose line may follow a dump that has no line break."""
    rest = ""
    for piece in _text_pieces(path):
        *lines, rest = (rest[-MAX_LINE:] + piece).split("\n")
        yield from lines
    yield rest


def _grouped(path: Path) -> dict[str, dict[tuple[str, ...], _Lines]]:
    """Return the lines by their `_sort`, and executions and creations then by their fields."""
    groups: dict[str, dict[tuple[str, ...], _Lines]] = collections.defaultdict(dict)
    for number, whole in enumerate(_lines(path), start=1):
        # Where a line break was lost between threads, each verbose line counts.
        bounds = [0, *[match.start() for match in _START.finditer(whole)][1:], len(whole)]
        for line in filter(None, (whole[start:end].strip() for start, end in itertools.pairwise(bounds))):
            match = _LINE.search(line)
            operation, *fields = match[1].split(",") if match else [""]
            sort = _sort(operation, fields) if match else _NOT_VERBOSE
            # The key leaves out the engine and the implementation.
            key = tuple(map(str.strip, (fields[1], *fields[3:8]))) if sort in (_EXECUTION, _CREATION) else ()
            lines = groups[sort].setdefault(key, _Lines(f"{path}:{number}", line[:200]))
            lines.count += 1
            if sort == _EXECUTION and (time := _TIME.match(",".join(fields[8:10]).lstrip())):
                lines.milliseconds.append(float(time[0].replace(",", ".")))
    return groups


def _sort(operation: str, fields: list[str]) -> str:
    """Return what a verbose line is, in the words that say why it is skipped."""
    if "info" in (operation, *fields[:1]):
        return "a header"
    if operation in ("graph", "ukernel", "common"):
        return f"a line of oneDNN's {operation} component"
    if not re.fullmatch(r"exec|create(:(cache_\w+|\w+_cache_hit|from_cache_blob))?", operation):
        return f"a line of kind {operation[:40]!r}, which states no problem to run"
    if len(fields) <= 8:  # only the time shows that the problem before it is whole
        return "cut short, wrapped, or in a format older than oneDNN 1.1's"
    return _EXECUTION if operation == "exec" else _CREATION


def _add(batch: Batch, fields: tuple[str, ...], lines: _Lines) -> None:
    single, text, where = Batch(), fields[-1], lines.where
    try:
        options = _options(*fields[:-1])
        check(text, "its problem is empty")
        single.add(f"{text}n*{lines.count}", options, where)
    except (InvalidArgumentError, UnimplementedError) as refusal:
        single.skipped.append(Skip(where, text, str(refusal).replace(f"n*{lines.count}", "")))
    times = [time * 1e3 for time in lines.milliseconds if 1e-9 < time < 1e9]  # captured work is logged with 0
    logged = statistics.median(times) if times else None
    batch.jobs += [job._replace(logged_us=logged) for job in single.jobs]
    batch.skipped += [Skip(where, text, skip.reason, lines.count) for skip in single.skipped]


def _options(primitive: str, prop_kind: str, tensors: str, attributes: str, auxiliary: str) -> Options:
    name = primitive.removesuffix("_v2")
    found = [operation for kind, operation in operations().items() if name == kind or name in operation.logged_aliases]
    check_implemented(found, f"primdesc has no {primitive} primitive")
    check(prop_kind in _DIRECTIONS, f"prop_kind is {prop_kind!r}; expected one of {', '.join(_DIRECTIONS)}")
    details = {key: value for key, _, value in (word.partition(":") for word in auxiliary.split())}
    options = {DRIVER: found[0].driver, AS_WRITTEN: "", "dir": _DIRECTIONS[prop_kind], **_attributes(attributes)}
    labelled = _tensors(tensors)
    if mask := re.search(r"\bbia[:_]\S*_mask([0-9]+)", tensors):  # the axes of dst that a matmul's bias has
        details["bia_mask"] = mask[1]
    if count := sum(bool(re.fullmatch(r"src_[0-9]+", label)) for label in labelled):
        details.setdefault("scales", "x".join("1" * count))  # oneDNN does not log those of a sum
    if count > 1 and "attr-scales" in options:
        options["attr-scales"] = re.sub(r"\bsrc([01]?):", lambda m: f"src_{m[1] or 0}:", options["attr-scales"])
    return {**options, **found[0].logged_options(labelled, details), **found[0].logged_aliases.get(name, {})}


def _tensors(text: str) -> dict[str, LoggedTensor]:
    """Return the tensors by label. oneDNN labels every source `src`, so those are also `src_0` and so on."""
    found = collections.defaultdict(list)
    for word in text.split():
        match = _TENSOR.fullmatch(word)
        if match is None:
            raise InvalidArgumentError(f"cannot read the tensor {word!r}; expected one like src:f32::blocked:abcd::f0")
        if match["dtype"] == "undef":
            continue
        # Weights in a form of oneDNN's own were chosen by it, even in the logs that do not say so.
        is_private = match["kind"] != "blocked" or not re.fullmatch(r"(f0)?(_mask[0-9]+)?", match["extra"])
        is_chosen = "a" in match["flags"] or (is_private and match["name"] == "wei")
        if not is_chosen:
            check_implemented(not is_private, "it packs a tensor in a form of oneDNN's own, as with compensation")
            is_blocked = any(map(str.isdigit, match["tag"]))
            check_implemented(not (is_blocked and match["strides"]), "it has a view of a blocked layout")
        found[match["name"]].append(LoggedTensor(match["dtype"], match["strides"] or match["tag"], is_chosen))
    numbered = {f"src_{index}": each for index, each in enumerate(found.get("src", ()))}
    return {name: same[-1] for name, same in found.items()} | numbered


def _attributes(text: str) -> dict[str, str]:
    older = re.search(r"post_ops:'([^']*)'", text)
    options = {"attr-post-ops": older[1].strip(";").replace(";", "+")} if older else {}
    for word in re.split(r"[ ;]+", text.replace(older[0], "") if older else text):
        name, _, value = word.partition(":")
        if name in ("attr-scales", "attr-zero-points", "attr-post-ops", "attr-fpmath"):
            options[name] = value
        elif name in ("attr-acc-mode", "attr-acc"):
            options["attr-acc-mode"] = value
        else:
            is_harmless = name in ("", "attr-scratchpad", "scratchpad_mode", "attr-deterministic")
            check_implemented(is_harmless, f"primdesc has nothing like the attribute {name}")
    return options
