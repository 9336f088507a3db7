"""Small changes to a valid input. Each takes a random source, the input, and all the seeds, to borrow from."""

import functools
import io
import json
import random
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Mutation = Callable[[random.Random, bytes, Sequence[bytes]], bytes]

_INTEGERS = [0, 1, 2, 3, 4, 7, 12, 13, 33, 64, 255, 4096, 10**6, 10**12, -1, -2, 10**30, 10**400]
_INTEGERS += [2**bits + step for bits in (16, 31, 32, 63, 64) for step in (-1, 0)]
_NUMBERS = [str(number).encode() for number in _INTEGERS]
_NUMBERS += [b"9" * 5000, b"007", b"1.5", b"1e999", b"1e-320", b"nan", b"inf", "²".encode(), "٣".encode()]
_ODD_TEXTS = [*"\0\t\n\r \"'\\#,:;+-_=*.()[]{}%$x\x1b\x85\xa0é\u2028\ufeffİ", "\r\n", "\\\n", "a" * 5000, "(" * 3000]
_ODD_BYTES = [*(text.encode() for text in _ODD_TEXTS), b"\xff", b"\xff\xfe", b"\xe9", b"\xed\xa0\x80"]
_ODD_VALUES = [None, True, False, "", "\ud800", [], {}, [[]], 0.5, 1e-320, 1e308, float("inf"), float("nan"), [1] * 70]
_TOKEN = re.compile(rb"[0-9]+|[A-Za-z_]+|.", re.S)
_WORD = re.compile(rb"[^\s,:+=]+|.", re.S)


def text(rng: random.Random, data: bytes, seeds: Sequence[bytes]) -> bytes:
    """Change a number, or replace, add, drop, repeat or swap words."""
    pattern = rng.choice([_TOKEN, _WORD])
    tokens = pattern.findall(data) or [b""]
    at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
    numbers = [index for index, token in enumerate(tokens) if token.isdigit()]
    match rng.randrange(12):
        case 0 | 1 | 2 if numbers:
            tokens[rng.choice(numbers)] = rng.choice(_NUMBERS)
        case 3 | 4 if numbers:
            tokens[rng.choice(numbers)] = b"%d" % rng.randrange(10)
        case 5:
            tokens.insert(at, rng.choice(_ODD_BYTES))
        case 6:
            del tokens[at : at + rng.choice([1, 1, 2, 5, len(tokens)])]
        case 7:
            tokens[at:at] = tokens[at : at + rng.randint(1, 4)] * rng.choice([1, 1, 2, 40])
        case 8:
            tokens[at], tokens[other] = tokens[other], tokens[at]
        case _:
            borrowed = _tokens(pattern, rng.choice(seeds))
            start = rng.randrange(len(borrowed))
            tokens[at : at + rng.randint(0, 1)] = borrowed[start : start + rng.choice([1, 1, 1, 2, 6])]
    return b"".join(tokens)


@functools.lru_cache(maxsize=100)
def _tokens(pattern: re.Pattern[bytes], seed: bytes) -> list[bytes]:
    return pattern.findall(seed)


def binary(rng: random.Random, data: bytes, _: Sequence[bytes]) -> bytes:
    """Flip a bit, overwrite an integer, or cut or repeat a run."""
    at, width = rng.randrange(len(data) + 1), rng.choice([1, 2, 4, 8])
    match rng.randrange(6):
        case 0 | 1 if at < len(data):
            return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        case 2:
            return data[:at] + data[at + rng.choice([width, len(data)]) :]
        case 3:
            return data[: at + width] + data[at:]
        case _:
            return data[:at] + (rng.choice(_INTEGERS) % 256**width).to_bytes(width, "little") + data[at + width :]


def structure(rng: random.Random, data: bytes, seeds: Sequence[bytes]) -> bytes:
    """Change one value of a JSON document, so that it stays JSON. Now and then, change its text."""
    try:
        root = [json.loads(data)]
    except (ValueError, RecursionError):
        return text(rng, data, seeds)
    holder, key = rng.choice(list(_places(root)))
    value = holder[key]
    match rng.randrange(10):
        case 0:
            return text(rng, data, seeds)
        case 1 if holder is not root:
            del holder[key]
        case 2:
            holder[key] = rng.choice(_ODD_VALUES)
        case 3 if isinstance(holder, dict):
            holder[_changed(rng, key, seeds)] = holder.pop(key)
        case 4 | 5 | 6 | 7 if isinstance(value, str):
            holder[key] = _changed(rng, value, seeds)
        case 4 | 5 | 6 | 7 if isinstance(value, int | float):
            holder[key] = rng.choice([rng.choice(_INTEGERS), rng.randrange(10)])
        case _:
            name, borrowed = rng.choice(_parts(rng.choice(seeds)))
            holder[name if isinstance(holder, dict) and isinstance(name, str) else key] = borrowed
    return json.dumps(root[0]).encode()


def _changed(rng: random.Random, string: str, seeds: Sequence[bytes]) -> str:
    return text(rng, string.encode(errors="replace"), seeds).decode(errors="replace")


@functools.cache
def _parts(seed: bytes) -> list[tuple[Any, Any]]:
    return [(key, holder[key]) for holder, key in _places([json.loads(seed)])]


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], (dict, list)):
            yield from _places(holder[key])


def header(start: int, width: int, inner: Mutation) -> Mutation:
    """Return a mutation of a header that follows its length, `width` bytes at `start`, and mostly keeps that true."""

    def parts(data: bytes) -> tuple[bytes, bytes]:
        end = start + width + int.from_bytes(data[start : start + width], "little")
        return data[start + width : end], data[end:]

    def mutate(rng: random.Random, data: bytes, seeds: Sequence[bytes]) -> bytes:
        if rng.random() < 0.2:
            return binary(rng, data, seeds)
        old, rest = parts(data)
        new = inner(rng, old, [parts(seed)[0] for seed in seeds])
        return data[:start] + (len(new) % 256**width).to_bytes(width, "little") + new + rest

    return mutate


npy = header(8, 2, text)


def npz(rng: random.Random, data: bytes, seeds: Sequence[bytes]) -> bytes:
    """Damage the archive, or make a sound one with a changed member, name or compression."""
    if rng.random() < 0.6:
        return binary(rng, data, seeds)
    with zipfile.ZipFile(io.BytesIO(rng.choice(seeds))) as old:
        members = {name: old.read(name) for name in old.namelist()}
    name = rng.choice(list(members))
    if rng.random() < 0.3:
        members[_changed(rng, name, [other.encode() for other in members])[:1000] or name] = members.pop(name)
    else:
        members[name] = npy(rng, members[name], list(members.values()))
    file, methods = (
        io.BytesIO(),
        [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED] * 20 + [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA],
    )
    with zipfile.ZipFile(file, "w") as new:
        for name, content in members.items():
            new.writestr(zipfile.ZipInfo(name), content, rng.choice(methods))
    return file.getvalue()
