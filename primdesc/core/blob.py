"""The cache blob: a primitive's compiled kernels, sealed to its problem and device."""

import hashlib
import struct
from collections.abc import Mapping

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show

_FAMILY = b"primdesc blob "
_MAGIC = _FAMILY + b"1\n"
_ENTRY = struct.Struct("<64sQ")  # cache key, size of the binary that follows
_DIGEST_BYTES = 32


def pack(blob_id: bytes, binaries: Mapping[str, bytes]) -> bytes:
    """Return a blob: the magic, the id, the entries, and a SHA-256 of them all."""
    entries = (_ENTRY.pack(key.encode("latin-1"), len(binary)) + binary for key, binary in binaries.items())
    body = b"".join([_MAGIC, blob_id, *entries])
    return body + hashlib.sha256(body).digest()


def unpack(blob: object, blob_id: bytes) -> dict[str, bytes]:
    """Return the binaries by cache key. A blob that is empty, damaged or made for something else is invalid."""
    if not isinstance(blob, bytes | bytearray | memoryview):
        raise InvalidArgumentError(f"cache_blob is {show(blob)}; expected bytes")
    whole = bytes(blob)
    body, first_line = whole[:-_DIGEST_BYTES], whole[: len(_MAGIC)]
    check(
        _MAGIC.startswith(first_line) or not whole.startswith(_FAMILY),
        f"cache_blob starts with {first_line!r}, and this release reads only version 1; leave it out to compile anew",
    )
    check(
        body.startswith(_MAGIC) and hashlib.sha256(body).digest() == whole[-_DIGEST_BYTES:],
        f"cache_blob has {len(whole)} bytes and is empty, damaged or not ours; expected a Primitive's .cache_blob",
    )
    check(body.startswith(_MAGIC + blob_id), "cache_blob was made for another problem, implementation or device")
    binaries, at = {}, len(_MAGIC + blob_id)
    while at + _ENTRY.size <= len(body):
        key, size = _ENTRY.unpack_from(body, at)
        at += _ENTRY.size + size
        binaries[key.decode("latin-1")] = body[at - size : at]
    check(at == len(body), f"cache_blob is damaged: its entries take {at} of {len(body)} bytes")
    return binaries
