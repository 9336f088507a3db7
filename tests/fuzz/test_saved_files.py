"""A file gives the same result however an editor, a shell or a launcher has saved it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import primdesc as dnn
from primdesc.bench.lists import read_list
from primdesc.bench.logs import read_log
from primdesc.bench.report import Report
from primdesc.core import tuning_file
from tests.fuzz import seeds
from tests.fuzz.parsers import CPU, SOFTMAX

LIST = b"\n--reset --conv\n".join(seeds.BATCHES[:5] + seeds.BATCHES[6:]).decode()
LOG = b"".join(seeds.LOGS).decode()


def jobs(batch):
    assert batch.jobs
    return [job._replace(where="") for job in batch.jobs]


def nested(path):
    path.with_name("outer").write_text(f"--batch={path.name}")
    return jobs(read_list(path.with_name("outer")))


def indented(compact):
    return json.dumps(json.loads(compact), indent=2)


def tuned(path):
    """The winners that the file holds once one more has been stored."""
    with mock.patch.dict(os.environ, PRIMDESC_TUNING_FILE=str(path)):
        tuning_file.store(CPU.backend, SOFTMAX.resolved.problem, "cpu:numpy", 1.0)
    return json.loads(path.read_text())["devices"]


READERS = {
    "list": (LIST, lambda path: jobs(read_list(path))),
    "nested list": (LIST, nested),
    "log": (LOG, lambda path: jobs(read_log(path))),
    "log as a list": (LOG, lambda path: jobs(read_list(path))),
    "descriptor": (indented(seeds.DESCRIPTORS[5]), lambda path: dnn.MemoryDesc.model_validate_json(path.read_bytes())),
    "attr": (indented(seeds.ATTRS[1]), lambda path: dnn.Attr.model_validate_json(path.read_bytes())),
    "tuning": (indented(seeds.TUNING_FILES[0]), tuned),
    "report": (indented(seeds.REPORTS[0]), Report.load),
}
WAYS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "CRLF twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "tabs and trailing spaces": lambda text: text.replace("\n", " \t\n\t").encode(),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", "\n\n").replace("\\\n\n", "\\\n") + "\n \n").encode(),
}


def assert_same(path, reader, saved):
    clean, read = READERS[reader]
    path.write_text(clean)
    expected = read(path)
    path.write_bytes(saved)
    assert read(path) == expected


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("reader", READERS)
def test_every_reader_takes_every_way(tmp_path, reader, way):
    assert_same(tmp_path / "file", reader, WAYS[way](READERS[reader][0]))


PARTICULAR = {
    "a comment in Windows-1252": ("list", b"# caf\xe9\n" + LIST.encode()),
    "no-break spaces from a web page": ("list", LIST.replace(" --", "\xa0--").encode()),
    "files with marks, joined by cat": ("list", LIST.replace("\n--reset", "\n\ufeff--reset").encode()),
    "colours": ("log", LOG.replace("\n", "\x1b[0m\n\x1b[32m").encode()),
    "a progress bar": ("log", LOG.replace("\n", "\n 45%|████  | 9/20, loss=0.3\r 50%|███").encode()),
    "binary output": ("log", LOG.encode().replace(b"\n", b"\n\xff\xfe\x00\x93")),
    "zeros from log rotation": ("log", bytes(200_000) + LOG.partition("0.3\n")[2].encode()),
    "line breaks lost between threads": ("log", LOG.replace("\n", "").encode()),
    "decimal commas": (
        "log",
        LOG.replace("0.25\n", "0,25\n").replace("901.5", "901,5").replace("2.5e", "2,5e").encode(),
    ),
}


@pytest.mark.parametrize("way", PARTICULAR)
def test_lists_and_logs_take_their_own(tmp_path, way):
    assert_same(tmp_path / "file", *PARTICULAR[way])


def test_json_that_was_read_as_text_may_keep_its_mark():
    assert dnn.Attr.model_validate_json("\ufeff" + dnn.Attr(fpmath="tf32").model_dump_json()).fpmath == "tf32"


@pytest.mark.parametrize("way", WAYS)
def test_a_blank_tuning_file_is_an_empty_one(tmp_path, way):
    (tmp_path / "file").write_bytes(WAYS[way]("\n"))
    assert tuned(tmp_path / "file") == tuned(tmp_path / "missing")


def test_a_log_in_utf_16_can_be_piped():
    program = "from pathlib import Path; from primdesc.bench.logs import *; print(len(read_log(Path('-')).jobs))"
    root = Path(__file__).parents[2]
    assert int(subprocess.check_output([sys.executable, "-c", program], input=WAYS["PowerShell"](LOG), cwd=root)) == 4
