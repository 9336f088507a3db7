"""A short run of the fuzzer, proof that it sees each kind of fault, and the smallest cases of what it has found."""

import json
import os
from pathlib import Path

import pytest

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.bench.report import Report
from primdesc.cli import main
from tests.fuzz import mutations, running, seeds
from tests.fuzz.parsers import PARSERS, Parser


@pytest.mark.parametrize("name", PARSERS)
def test_only_a_primdesc_error_comes_out(name):
    outcome = running.fuzz(PARSERS[name], 150)
    assert outcome.faults == {}
    assert name == "cache_entry" or 5 < outcome.accepted < 145  # its checksum stops every change


def refuse_at_length():
    raise dnn.DeviceError("two\nlines")


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (lambda: int("x"), "ValueError"),
        (refuse_at_length, "DeviceError"),
        (lambda: all(True for _ in iter(int, 1)), "Hang"),
    ],
)
def test_the_fuzzer_sees_a_planted_fault(monkeypatch, fault, name):
    def read(data):
        check(data, "it is empty")
        if data != b"1":
            fault()

    monkeypatch.setattr(running, "HANG_SECONDS", 0.02)
    faults = running.fuzz(Parser(read, [b"1"], mutations.text), 5).faults
    assert {place.split()[0] for place in faults} == {name}


def report_with(**changes):
    report = json.loads(seeds.REPORTS[0])
    report["results"][0] |= changes
    return json.dumps(report).encode()


CONV, DIGITS = b" ic4oc4iw5kw3", b"9" * 5000


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--batch", b"--attr-scales=src:" + DIGITS + CONV, "the policy is '999"),
        ("--batch", b"--strides=1x1x" + DIGITS + b"::" + CONV, "tag is '1"),
        ("--batch", b"--stag=1xx1" + CONV, "tag is '1"),
        ("--batch", b"--match=a{99999999999}" + CONV, "expected a regular expression"),
        ("--batch", b"--match=" + b"(" * 3000 + CONV, "expected a regular expression"),
        ("--batch", b"--batch=a\0b", "not text"),
        ("--batch", b"--batch=" + DIGITS, "too long"),
        ("--log", seeds.LOGS[0].replace(b"src0:0", b"src0:" + DIGITS), "the policy is '999"),
        ("--merge", report_with(scratchpad_bytes=10**400), "scratchpad_bytes"),
        ("--merge", report_with(count=10**400), "count"),
        ("--merge", report_with(floor_us=1e-320, time_us=1e9), "floor_us"),
        ("--merge", report_with(time_us=float("inf")), "time_us"),
        ("--merge", report_with(settings={"dtype": "s4"}), "input: primdesc has no type s4"),
        ("--merge", b'{"system": {"two\\nlines": 1}}', "two\\nlines"),
        ("--json=input", CONV, "which the problems are read from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_command_prints_one_short_line(tmp_path, monkeypatch, capsys, option, content, cause):
    monkeypatch.chdir(tmp_path)
    Path("input").write_bytes(content)
    assert main(["bench", "--engine=cpu", option, "input"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and len(line) < 1100
    assert Path("input").read_bytes() == content


def test_a_report_can_name_a_file_whose_name_is_not_utf_8(tmp_path):
    report = Report.load(seeds.SAMPLES / "bench_v2.json")
    report.results[0] = report.results[0].model_copy(update={"source": os.fsdecode(b"caf\xe9.txt")})
    report.save(tmp_path / "report")
    assert Report.load(tmp_path / "report").results[0].source == "caf?.txt"


def test_an_integer_too_long_to_print_is_described():
    with pytest.raises(dnn.InvalidArgumentError, match="tag is a number of 16610 bits"):
        dnn.MemoryDesc((1,), "f32", 10**5000)
