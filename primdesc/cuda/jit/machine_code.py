"""Just enough of a cubin's machine code (SASS) to see what may run before `griddepcontrol.wait`.

The source cannot promise that nothing does: ptxas moves a read-only load (`__ldg`) above the wait where that suits it.
From sm_90 to sm_120 an instruction is 128 bits, whose lowest 9 name the operation. The numbers here are those that
`nvdisasm -hex` shows, and tests/cuda/jit/test_kernel_order.py holds them to the compiler in use.
"""

import functools
import struct

from primdesc.cuda.plan.device import DeviceInfo

_FIRST_DRIVER_THAT_CAPTURES_OVERLAP = 12030
_INSTRUCTION_BYTES = 16
_WAIT, _BRANCH, _EXIT = 0x02E, 0x147, 0x14D  # ACQBULK, BRA and EXIT
_ALWAYS = 7  # the predicate of an instruction that has none
_FORBIDDEN = {
    "LDG": [0x181],
    "STG": [0x186],
    "LD": [0x180],  # of a generic address, which may be global
    "ST": [0x185],
    "ATOM": [0x18A, 0x18B, 0x1A2],
    "ATOMG": [0x1A3, 0x1A8, 0x1A9],
    "REDG": [0x18E, 0x1A6],
    "LDGSTS": [0x1AE],  # cp.async
    "UTMALDG": [0x1B4],
    "UTMASTG": [0x1B5],
    "UTMAREDG": [0x1B6],
    "UBLKCP": [0x1BA],
    "UBLKRED": [0x1BB],
    "CALL": [0x143, 0x144],  # where these two lead is not followed
    "BRX": [0x149, 0x158],
    "EXIT": [_EXIT],  # a kernel that ended without the wait would let the next one overtake its predecessor
}
_NAMES = {operation: name for name, operations in _FORBIDDEN.items() for operation in operations}


@functools.lru_cache(maxsize=1024)
def can_overlap(device: DeviceInfo, driver_version: int, cubin: bytes, entry: str) -> bool:
    """Tell whether a kernel may start early, in a graph too. Its machine code must not touch memory too soon."""
    has_support = device.sm >= 90 and driver_version >= _FIRST_DRIVER_THAT_CAPTURES_OVERLAP
    return has_support and not accesses_before_the_wait(cubin, entry)


def accesses_before_the_wait(cubin: bytes, entry: str) -> list[str]:
    """Name the instructions that may touch global memory, or exit, on some path that has not yet waited."""
    code, unread = _section(cubin, f".text.{entry}"), [0]
    found: set[str] = set()
    seen: set[int] = set()
    while unread:
        at = unread.pop()
        if at in seen:
            continue
        if not 0 <= at < len(code):  # as with an encoding that is not known here
            return sorted({*found, "EXIT"})
        seen.add(at)
        word, following = int.from_bytes(code[at : at + _INSTRUCTION_BYTES], "little"), at + _INSTRUCTION_BYTES
        operation, is_conditional = word & 0x1FF, word >> 12 & 0xF != _ALWAYS
        if operation in _NAMES:
            found.add(_NAMES[operation])
        if operation == _BRANCH:  # which may have a second condition, so both ways are taken
            unread.append(following + _branch_bytes(word))
        if is_conditional or operation not in (_WAIT, _EXIT):
            unread.append(following)
    return sorted(found)


def _branch_bytes(word: int) -> int:
    """Return a branch's distance, which is a signed number of 4-byte steps in bits 16 to 23 and 34 to 81."""
    steps = (word >> 16 & 0xFF) | (word >> 34 & 2**48 - 1) << 8
    return 4 * (steps - (steps >> 55 << 56))


def _section(elf: bytes, name: str) -> bytes:
    table, entry_bytes, count, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    sections = [struct.unpack_from("<I20xQQ", elf, table + i * entry_bytes) for i in range(count)]
    names = sections[names_index][1]
    wanted = f"{name}\0".encode()
    return next((elf[at : at + size] for i, at, size in sections if elf.startswith(wanted, names + i)), b"")
