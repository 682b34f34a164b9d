"""The filter's program for each architecture, of which a machine can run only one."""

import errno
import re
import struct
from pathlib import Path

import pytest

from swe_flywheel.infra.sandbox.inside.seccomp import ABSENT, OTHERS, REFUSED, filter_program

ALLOWED, EPERM, ENOSYS = 0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS
MACHINES = {
    "x86_64": (0, 0xC000003E, "x86_64-linux-gnu/asm/unistd_64.h"),
    "aarch64": (1, 0xC00000B7, "asm-generic/unistd.h"),
}


def answer(machine, architecture, number, *arguments):
    """Interprets the few instructions of classic BPF that the filter uses."""
    data = struct.pack("<II8x6Q", number, architecture, *arguments, *[0] * (6 - len(arguments)))
    steps = filter_program(machine, (0x06, 0, 0, ALLOWED), ())
    at = value = 0
    while steps[at][0] != 0x06:
        code, if_true, if_false, operand = steps[at]
        holds = {0x15: value == operand, 0x25: value > operand, 0x45: value & operand}.get(code)
        if code == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        elif code == 0x54:
            value &= operand
        at += 1 + (if_true if holds else if_false)
    return steps[at][3]


@pytest.mark.parametrize("machine", MACHINES)
def test_the_numbers_are_those_of_the_kernels_headers(machine):
    column, _, name = MACHINES[machine]
    if not (header := Path("/usr/include", name)).exists():
        pytest.skip("the kernel's headers are not installed")
    definitions = re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", header.read_text())
    known = {name: int(number) for name, number in definitions}
    ours = {name: numbers[column] for name, numbers in (REFUSED | ABSENT | OTHERS).items()}
    assert ours == {name: known.get(name) for name in ours}


@pytest.mark.parametrize("machine", MACHINES)
def test_only_the_listed_calls_and_other_architectures_are_refused(machine):
    column, architecture, _ = MACHINES[machine]
    expected = {numbers[column]: EPERM for numbers in REFUSED.values()} | {n[column]: ENOSYS for n in ABSENT.values()}
    for number in set(range(451)) - {numbers[column] for numbers in OTHERS.values()}:
        assert answer(machine, architecture, number) == expected.get(number, ALLOWED)
    clone, socket = (OTHERS[name][column] for name in ("clone", "socket"))
    flags = {17: ALLOWED, 0x3D0F00: ALLOWED, 0x10000011: EPERM, 0x10900: EPERM}
    assert {flag: answer(machine, architecture, clone, flag) for flag in flags} == flags
    families = [family for family in range(48) if answer(machine, architecture, socket, family) == ALLOWED]
    assert families == [1, 2, 10, 16]
    assert answer(machine, 0x40000003, 1) == answer(machine, architecture, 0x40000001) == ENOSYS
