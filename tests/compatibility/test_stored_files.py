"""Files that earlier releases wrote still open, and those of later ones are refused and kept.

Never rewrite a file of tests/samples: add another. The tests of tuning and of `primdesc reorder` open theirs.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench import Settings
from primdesc.bench.jobs import Skip
from primdesc.bench.report import Report
from primdesc.cases.settings import Attributes
from primdesc.cli import main
from tests.common import SOFTMAX, f32, invalid
from tests.fuzz.seeds import SAMPLES, TENSORS, safetensors

DESCRIPTORS = [
    dnn.MemoryDesc(),
    dnn.MemoryDesc((2, 3), "bf16", "any"),
    f32(2, 19, 4, 5, tag="nChw8c"),
    dnn.MemoryDesc((5, 5, 1), "f8_e4m3", "4owIO2o4i"),
    f32(4, 6).submemory((2, 3), (1, 2)),
    dnn.MemoryDesc((2, 19, 4), "s8", "nCw8c").submemory((1, 11, 2), (1, 8, 1)),
    dnn.MemoryDesc((8, 8, 3), "f16", "4iwIO4o").submemory((4, 8, 2), (4, 0, 1)),
    dnn.MemoryDesc((3, 4), "u16", strides=(0, 1)),
]
POST_OPS = [dnn.Sum(0.5, 1, "s8"), dnn.Eltwise("clip", 0, np.inf), dnn.Binary("add", DESCRIPTORS[2]), dnn.Prelu(2)]
ATTR = dnn.Attr({"weights": 1, "src": 0}, {"dst": 2}, POST_OPS, "tf32", "user")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_descriptors_are_read_and_written_as_in_version_1():
    lines = (SAMPLES / "descriptors_v1.jsonl").read_text().splitlines()
    assert [dnn.MemoryDesc.model_validate_json(line) for line in lines] == DESCRIPTORS
    assert [desc.model_dump_json() for desc in DESCRIPTORS] == lines
    assert pickle.loads((SAMPLES / "descriptors_v1.pickle").read_bytes()) == DESCRIPTORS


def test_attributes_with_either_spelling_of_infinity():
    lines = (SAMPLES / "attrs_v1.jsonl").read_text().splitlines()
    assert [dnn.Attr.model_validate_json(line) for line in lines] == [dnn.Attr(), ATTR, ATTR]
    assert ATTR.model_dump_json() == lines[-1]


def test_a_reordered_npy():
    sample = SAMPLES / "OIhw2i4o.npy"
    assert main(["reorder", str(sample), "back.npy", "--from=OIhw2i4o", "--to=oihw", "--dims=5x3x2x2"]) == 0
    np.testing.assert_array_equal(np.load("back.npy"), np.arange(1, 61, dtype="f2").reshape(5, 3, 2, 2), strict=True)
    assert main(["reorder", "back.npy", "again.npy", "--from=oihw", "--to=OIhw2i4o"]) == 0
    np.testing.assert_array_equal(np.load("again.npy"), np.load(sample), strict=True)


@pytest.mark.parametrize("name", ["record_version_1.npy", "record_version_1.npz"])
def test_the_record_in_numpys_files(name):
    assert main(["reorder", str(SAMPLES / name), "back.npy", "--to=oihw"]) == 0
    np.testing.assert_array_equal(np.load("back.npy"), np.arange(1, 61, dtype="f2").reshape(5, 3, 2, 2), strict=True)


@pytest.mark.parametrize("name", ["record_version_1.npy", "record_version_1.npz"])
def test_a_later_record_in_numpys_files_is_refused_and_kept(capsys, name):
    later = (SAMPLES / name).read_bytes().replace(b'primdesc {"version":1', b'primdesc {"version":2')
    Path(name).write_bytes(later)
    assert main(["reorder", str(SAMPLES / name), name, "--to=oihw"]) == 2
    assert main(["reorder", name, "back.npy", "--to=oihw"]) == 2
    assert (capsys.readouterr().err.count("has version 2"), Path(name).read_bytes()) == (2, later)


def test_a_report_of_format_2():
    assert main(["bench", "--merge", str(SAMPLES / "bench_v2.json"), "--json=merged"]) == 0
    report = Report.load(Path("merged"))
    assert [(result.name, result.count, round(result.time_us), result.settings) for result in report.results] == [
        ("stem", 2, 446, Settings("f32")),
        ("quantised", 1, 566, Settings("u8:s8:u8", attributes=Attributes(post_ops="sum:0.5+relu"))),
        ("logits abx axis 1", 1, 209, Settings("f32", tag="")),
    ]
    assert report.skipped == [Skip("layers.txt:2", "g2ic4oc4iw9kw3nquantised", "primdesc has no Winograd")]
    assert (report.system["primdesc"], [rates.arithmetic for rates in report.rates]) == ("0.1.0", ["f32", "8-bit", ""])


def test_later_attributes_and_blobs_are_refused(cpu):
    with invalid("Attr version is 2", "reads version 1"):
        dnn.Attr.model_validate_json('{"version": 2, "rounding": "stochastic"}')
    desc = SOFTMAX.desc(cpu)
    with invalid("primdesc blob 2", "only version 1"):
        dnn.Primitive(desc, dnn.Primitive(desc).cache_blob.replace(b"blob 1", b"blob 2"))


LATER_REPORT = json.dumps({"format": 3, "runs": []}).encode()
LATER_RECORD = safetensors({"__metadata__": {"primdesc": '{"version": 2}'}, **TENSORS}, bytes(32))


@pytest.mark.parametrize(
    ("line", "content", "cause"),
    [
        ("bench --merge later", LATER_REPORT, "has format 3"),
        ("bench --merge report --json later", LATER_REPORT, "has format 3"),
        ("bench ic4oc4iw5kw3 --json later", LATER_REPORT, "has format 3"),
        ("reorder later.safetensors later.safetensors --from ab --to ba", LATER_RECORD, "has version 2"),
        ("reorder array later.safetensors --from OIhw2i4o --to oihw", LATER_RECORD, "has version 2"),
    ],
    ids=["merged", "merged into", "measured into", "reordered in place", "reordered into"],
)
def test_a_later_file_is_refused_and_kept(capsys, line, content, cause):
    shutil.copy(SAMPLES / "bench_v2.json", "report")
    shutil.copy(SAMPLES / "OIhw2i4o.npy", "array")
    later = Path("later" if line.startswith("bench") else "later.safetensors")
    later.write_bytes(content)
    assert main(line.split()) == 2
    assert cause in capsys.readouterr().err
    assert later.read_bytes() == content
